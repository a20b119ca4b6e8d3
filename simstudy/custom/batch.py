"""Running one batch of replicates: `generate`, then the steps, the estimators and per-replicate truths.

The calls form a tree. Each is made once in a replicate, and receives a copy of its parent's result.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from simstudy.custom.estimands import TruthValues, parse_truth
from simstudy.custom.plans import CellPlan, SeededCall, TruthCall
from simstudy.custom.truths import adapt_data_parameter
from simstudy.custom.vectors import EstimandParser, ShapeMismatch
from simstudy.engine.errors import UserCodeError
from simstudy.engine.incidents import TRUTH_FAILURE_PREFIX
from simstudy.engine.metrics.base import REPLICATE_TRUTH
from simstudy.engine.metrics.output_names import find_misnamed_outputs
from simstudy.engine.outputs import OutputBatchBuilder
from simstudy.engine.study import Incident, OutputBatch
from simstudy.usercode import FAILED, BoundFunction, CallContext
from simstudy.usercode.returns import OutputColumns, OutputParser, select_reproducible_outputs
from simstudy.usercode.values import CopyError, copy_value

_FLOAT64 = np.dtype(float)


@dataclass(eq=False, slots=True)
class _Node:
    """One call in each replicate. `rows` are the cells that depend on it."""

    function: BoundFunction
    parent: _Node | None
    rows: list[int] = field(default_factory=list)
    # The result in the current replicate.
    value: Any = FAILED
    # A leaf's result in each call.
    results: list[Any] | None = None
    # Rewrites the call's incidents.
    describe: Callable[[Incident], Incident] | None = None

    def compute_again(self, unit: int) -> Any:
        """Return a new result, in place of one that cannot be copied."""
        if self.parent is None:
            return self.function.call_without_copy(unit)
        data = self.parent.compute_again(unit)
        return FAILED if data is FAILED else self.function.call_without_copy(unit, data)


class BatchRun:
    """Binds the calls of `plans` in `context`. The unit of one call is a replicate, or a block of them.

    Attributes
    ----------
    shape_errors : dict of int to str
        After `build_batch`: a message for each row whose vector was only returned with a wrong shape.
    """

    def __init__(
        self,
        context: CallContext,
        plans: Sequence[CellPlan],
        replicates: range,
        vectorized: int | None,
        used_names: Collection[str],
    ) -> None:
        self._context, self._plans, self._replicates = context, plans, replicates
        self._vectorized, self._block_size, self._used_names = vectorized, vectorized or 1, used_names
        self._units = range(replicates.start // self._block_size, -(-replicates.stop // self._block_size))
        offset = replicates.start % self._block_size
        # Blocks may extend past both ends of the batch.
        self._window = slice(offset, offset + len(replicates))
        self._nodes: dict[Any, _Node] = {}
        self._estimators: list[_Node] = []
        self._truths: list[_Node] = []
        self.shape_errors: dict[int, str] = {}
        rows_by_call: dict[Any, list[int]] = {}
        for row, plan in enumerate(plans):
            rows_by_call.setdefault(plan.call_labels, []).append(row)
        for rows in rows_by_call.values():
            self._add_calls(rows)

    def _add_calls(self, rows: list[int]) -> None:
        """Add the calls of rows that differ only in their estimand."""
        plan = self._plans[rows[0]]
        node = source = self._get_node(
            None, plan.generate.identity, rows, self._bind_generator, plan.generate
        )
        for step in plan.steps:
            node = self._get_node(node, ("step", step.identity), rows, self._bind_step, step)
        if plan.estimator:
            bind = partial(self._bind_estimator, rows)
            self._get_node(node, ("estimator", plan.call_labels), rows, bind, plan.estimator)
        rows_by_truth: dict[str, tuple[TruthCall, list[int]]] = {}
        for row in rows:
            if truth := self._plans[row].replicate_truth:
                rows_by_truth.setdefault(truth.name, (truth, []))[1].append(row)
        for (name, call), truth_rows in rows_by_truth.values():
            bind = partial(self._bind_truth, name)
            self._get_node(source, ("truth", name, call.identity), truth_rows, bind, call)

    def _get_node(
        self, parent: _Node | None, key: Any, rows: list[int], bind: Callable[..., _Node], call: SeededCall
    ) -> _Node:
        if (parent, key) not in self._nodes:
            self._nodes[parent, key] = bind(call, parent)
        node = self._nodes[parent, key]
        node.rows += rows
        return node

    def _bind_function(self, call: SeededCall, arguments: Any = None, **options: Any) -> BoundFunction:
        """Bind `call`. Its incidents are logged under its node's index, and later expanded to rows."""
        invocation = call.invocation
        return self._context.bind_function(
            invocation.reference,
            call.key,
            [len(self._nodes)],
            invocation.arguments | (arguments or {}),
            **options,
        )

    def _bind_generator(self, call: SeededCall, parent: None) -> _Node:
        arguments = {"replicates": self._vectorized} if self._vectorized else {}
        return _Node(self._bind_function(call, arguments, is_data_source=True), parent)

    def _bind_step(self, call: SeededCall, parent: _Node) -> _Node:
        def describe_incident(incident: Incident) -> Incident:
            message = f"in the step {call.invocation.reference.name}: {incident.message}"
            return replace(incident, message=message, shared_call=call.key)

        # A step's result may hold timings. The estimators' results show whether it is reproducible.
        return _Node(
            self._bind_function(call, select_reproducible=lambda _: None), parent, describe=describe_incident
        )

    def _bind_estimator(self, rows: list[int], call: SeededCall, parent: _Node) -> _Node:
        parser, plans = OutputParser(self._used_names, self._vectorized), [self._plans[row] for row in rows]
        if plans[0].estimand.label:
            estimand_parser = EstimandParser(parser, {plan.estimand.name: plan.elements for plan in plans})
            function = self._bind_function(
                call, convert=estimand_parser.parse_estimands, select_reproducible=_select_by_estimand
            )
        else:
            function = self._bind_function(
                call, convert=parser.parse_result, select_reproducible=select_reproducible_outputs
            )
        self._estimators.append(_Node(function, parent, results=[FAILED] * len(self._units)))
        return self._estimators[-1]

    def _bind_truth(self, name: str, call: SeededCall, parent: _Node) -> _Node:
        def describe_incident(incident: Incident) -> Incident:
            # Only a warning, so that no outcome depends on the truth, which may be changed later.
            message = TRUTH_FAILURE_PREFIX + incident.message
            return replace(incident, kind="warning", message=message, shared_call=call.key)

        function = self._bind_function(
            call,
            convert=partial(parse_truth, name, self._vectorized),
            function=adapt_data_parameter(self._context.code.load_object(call.invocation.reference)),
        )
        self._truths.append(
            _Node(function, parent, results=[FAILED] * len(self._units), describe=describe_incident)
        )
        return self._truths[-1]

    def call_functions(self, check_determinism: bool) -> None:
        """Make every call of the batch."""
        calls = [
            (node, node.parent, node.function.call_without_copy, node.results)
            for node in self._nodes.values()
        ]
        start = self._units.start
        for unit in self._context.iterate_replicates(self._units, check_determinism):
            for node, parent, call, results in calls:
                if parent is None:
                    node.value = call(unit)
                    continue
                if type(data := parent.value) is np.ndarray and data.dtype is _FLOAT64:
                    data = data.copy("K")  # as `copy_value` does, without the cost of a call
                elif data is not FAILED:
                    try:
                        data = copy_value(data)
                    except CopyError:
                        data = parent.compute_again(unit)
                if results is None:
                    node.value = FAILED if data is FAILED else call(unit, data)
                else:
                    results[unit - start] = FAILED if data is FAILED else call(unit, data)

    def list_truth_results(self) -> list[Any]:
        """Return the first per-replicate truth's `TruthValues`, or `FAILED`, for each call."""
        return self._truths[0].results or []

    def build_batch(self, metrics: Sequence[str]) -> OutputBatch:
        """Validate and collect the results. Output names are checked against the built-in `metrics`."""
        row_count, replicates = len(self._plans), self._replicates
        builder = OutputBatchBuilder(row_count, replicates)
        # Every batch has this output, even if no estimator returns it.
        builder["estimate"] = np.full((row_count, len(replicates)), np.nan)
        nodes = list(self._nodes.values())
        for incident in self._context.incidents:
            node = nodes[incident.cell]
            builder.incidents += self._expand_incident(incident, node.rows, node.describe)
        seconds = np.zeros(row_count)
        for node in self._estimators:
            seconds[node.rows] = (
                node.function.seconds * len(replicates) / (len(self._units) * self._block_size or 1)
            )
            rows_by_name: dict[str, list[int]] = {}
            for row in node.rows:
                rows_by_name.setdefault(self._plans[row].estimand.name, []).append(row)
            for rows in rows_by_name.values():
                self._add_results(builder, node, rows, metrics)
        for node in self._truths:
            self._add_truths(builder, node)
        return builder.build(seconds)

    def _expand_incident(
        self, incident: Incident, rows: Sequence[int], describe: Callable[[Incident], Incident] | None = None
    ) -> Iterator[Incident]:
        """Map a call's incident to rows and replicates. An error fails its block; a warning counts once."""
        start = incident.replicate * self._block_size
        affected = range(start, start + (self._block_size if incident.kind == "error" else 1))
        described = describe(incident) if describe else incident
        for replicate in filter(self._replicates.__contains__, affected):
            yield from (replace(described, cell=row, replicate=replicate) for row in rows)

    def _add_results(
        self, builder: OutputBatchBuilder, node: _Node, rows: list[int], metrics: Sequence[str]
    ) -> None:
        """Validate and store the results for one scalar estimand, or for elements of one vector."""
        plan, name = self._plans[rows[0]], node.function.reference.name
        if plan.estimand.label:
            key = plan.estimand.name
            results = [None if result is FAILED else result.get(key) for result in node.results or ()]
        else:
            results = [None if result is FAILED else result for result in node.results or ()]
        result_types = set(map(type, results))
        if result_types & {str, ShapeMismatch}:
            for unit, result in zip(self._units, results, strict=True):
                if isinstance(result, str):
                    builder.incidents += self._expand_incident(
                        Incident(0, unit, "error", f"{name} {result}"), rows
                    )
            if result_types - {type(None)} == {ShapeMismatch}:
                self.shape_errors |= dict.fromkeys(rows, f"{name} {next(filter(None, results))}")
        indices = {element: index for index, element in enumerate(plan.elements or [None])}
        columns = OutputColumns(
            results, self._block_size * len(indices) if plan.elements else self._vectorized
        )
        if misnamed := find_misnamed_outputs(columns.is_provided, metrics):
            raise UserCodeError("\n".join(f"{name} returns {output.format_message()}" for output in misnamed))
        selected = [indices[self._plans[row].estimand.element] for row in rows]

        def select_rows(flat: np.ndarray) -> np.ndarray:
            by_element = flat.reshape(-1, len(indices))[self._window].T
            return by_element if selected == list(range(len(indices))) else by_element[selected]

        for kind, message, mask in columns.validate_values():
            for row, row_mask in zip(rows, select_rows(mask), strict=True):
                builder.add_incidents(row, row_mask, kind, f"{name} {message}")
        for output, values in sorted(columns.values.items()):
            builder[output][rows] = select_rows(values)

    def _add_truths(self, builder: OutputBatchBuilder, node: _Node) -> None:
        """Store a per-replicate truth. A value that is absent or not finite becomes NaN, with a warning."""
        estimands = [self._plans[row].estimand for row in node.rows]
        results: list[TruthValues] = node.results or []
        values = np.full((len(node.rows), len(results), self._block_size), np.nan)
        units_by_layout: dict[Any, list[int]] = {}
        layout, units = None, list[int]()
        for unit, result in enumerate(results):
            if result is not FAILED:
                if result.estimands != layout:
                    layout = result.estimands
                    units = units_by_layout.setdefault(layout, [])
                units.append(unit)
        has_returned = np.zeros(values.shape[1:], bool)
        for units in units_by_layout.values():
            indices, has_returned[units] = results[units[0]].index_estimands(), True
            stacked = np.array([results[unit].values for unit in units]).reshape(
                len(units), -1, self._block_size
            )
            for position, estimand in enumerate(estimands):
                if estimand in indices:
                    values[position, units] = stacked[:, indices[estimand]]
        values = values.reshape(len(node.rows), -1)[:, self._window]
        is_missing = ~np.isfinite(values)
        builder[REPLICATE_TRUTH][node.rows] = np.where(is_missing, np.nan, values)
        is_missing &= has_returned.reshape(-1)[self._window]
        message = f"{TRUTH_FAILURE_PREFIX}{node.function.reference.name} returned no finite value"
        for position in np.flatnonzero(is_missing.any(axis=1)).tolist():
            builder.add_incidents(node.rows[position], is_missing[position], "warning", message)


def _select_by_estimand(results: dict[str, Any]) -> dict[str, Any]:
    return {estimand: select_reproducible_outputs(result) for estimand, result in results.items()}
