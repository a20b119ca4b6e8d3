"""A custom study on a worker: it prepares cells, runs batches, and checks that they are reproducible."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from simstudy.custom.batch import BatchRun
from simstudy.custom.functions import Invocation
from simstudy.custom.history import HistoryCheck
from simstudy.custom.plans import CellPlan, CellSpec, SeededCall, Truth, TruthCall
from simstudy.custom.truths import TruthResult, compute_truth, select_truth
from simstudy.engine.errors import UserCodeError
from simstudy.engine.metrics.base import REPLICATE_TRUTH
from simstudy.engine.metrics.inference import STANDARD_OUTPUTS
from simstudy.engine.study import Cell, OutputBatch, PreparedCell
from simstudy.usercode import CallContext, CodeBundle
from simstudy.usercode.arguments import make_number_type_error
from simstudy.usercode.values import are_results_close

# A wrong shape in this many first calls stops the run. A rarer one only fails its replicate.
SHAPE_CHECK_CALLS = 5
_REPRODUCIBLE_OUTPUTS = frozenset({*STANDARD_OUTPUTS, REPLICATE_TRUTH})


@dataclass
class CustomSimulator:
    """The engine's `Simulator` for a custom study. `vectorized` is the block size, if there is one."""

    code: CodeBundle
    vectorized: int | None
    timeout: float | None
    # Names that an estimator's further outputs cannot have.
    used_names: frozenset[str]
    # Built-in metrics, against which the names of estimators' outputs are checked.
    metrics: Sequence[str] = ()
    runs_user_code: bool = True
    _truths: dict[Any, TruthResult] = field(default_factory=dict)
    _history_check: HistoryCheck = field(default_factory=HistoryCheck)

    @property
    def block_size(self) -> int:
        return self.vectorized or 1

    def prepare_cells(self, cells: Sequence[Cell]) -> list[PreparedCell]:
        prepared = []
        for cell in cells:
            spec: CellSpec = cell.spec
            truth, plan = self._get_truth(spec), spec.plan
            if cell.is_truth_only:
                plan = replace(plan, steps=(), estimator=None)
            attributes = {"truth": truth.value, "truth_mcse": truth.mcse, **spec.attributes}
            prepared.append(PreparedCell(attributes, plan, truth.note))
        return prepared

    def _get_truth(self, spec: CellSpec) -> Truth:
        if isinstance(spec.truth, Truth):
            return spec.truth
        key = (spec.truth.name, spec.truth.call.identity)
        if key not in self._truths:
            result = compute_truth(self.code, spec.truth)
            is_reproduced = partial(_is_truth_reproduced, spec.truth, result)
            references = [spec.truth.call.invocation.reference]
            self._history_check.verify_result(self.code, references, key, is_reproduced)
            self._truths[key] = result
        return select_truth(self._truths[key], spec.truth, spec.plan.estimand)

    def simulate_replicates(
        self, plans: Sequence[CellPlan], replicates: range, debug: bool = False
    ) -> OutputBatch:
        batch, shape_errors = self._run_batch(plans, replicates, debug)
        if 0 in replicates and not debug:
            if shape_errors:
                self._check_shapes([plans[row] for row in shape_errors])
            self._check_number_types(plans, batch)
        if replicates and not debug:
            self._verify_history(plans, replicates, batch)
        return batch

    def _check_shapes(self, plans: Sequence[CellPlan]) -> None:
        replicates = range(SHAPE_CHECK_CALLS * self.block_size)
        for message in self._run_batch(plans, replicates, check_determinism=False)[1].values():
            arguments = ", ".join(
                f"{key}={value}" for key, value in plans[0].generate.invocation.definition.items()
            )
            raise UserCodeError(f"{message} (at {arguments})" if arguments else message)

    def _check_number_types(self, plans: Sequence[CellPlan], batch: OutputBatch) -> None:
        """Raise `UserCodeError` if replicate 0 changes when an ambiguous argument is passed as a float.

        `np.full(n, 0)` silently truncates the values assigned to it; `np.full(n, 0.0)` does not.
        """
        for invocation, name, rows, float_plans in _iterate_float_variants(plans):
            float_batch, _ = self._run_batch(float_plans, range(1), check_determinism=False)
            failed = {incident.cell for incident in float_batch.incidents if incident.kind == "error"}
            outputs = float_batch.outputs.keys() & _REPRODUCIBLE_OUTPUTS
            for index, row in enumerate(rows):
                as_float = {output: float_batch.outputs[output][index, 0] for output in outputs}
                if np.isnan(as_float.get(REPLICATE_TRUTH, 0)):  # the truth fails for a float
                    del as_float[REPLICATE_TRUTH]
                as_int = {output: values[row, 0] for output, values in batch.outputs.items()}
                if index not in failed and not are_results_close(as_int, as_float):
                    raise make_number_type_error(invocation.reference, name, invocation.arguments[name])

    def _verify_history(self, plans: Sequence[CellPlan], replicates: range, batch: OutputBatch) -> None:
        """Compare the batch's last replicate with that of freshly imported code."""

        def is_reproduced(fresh_code: CodeBundle) -> bool:
            # In reverse, which also shows state that one estimator leaves for the next.
            recomputed, _ = replace(self, code=fresh_code)._run_batch(
                plans[::-1], replicates[-1:], check_determinism=False
            )
            names = batch.outputs.keys() & recomputed.outputs.keys() & _REPRODUCIBLE_OUTPUTS
            return all(
                are_results_close(batch.outputs[name][:, -1], recomputed.outputs[name][::-1, 0])
                for name in names
            )

        calls = {id(call): call for plan in plans for call in plan.list_calls()}.values()
        references = dict.fromkeys(call.invocation.reference for call in calls)
        # A batch of one call may be the process's first, which no check can tell from a fresh import.
        key = hash((*(call.key for call in calls), len(replicates) > self.block_size))
        self._history_check.verify_result(self.code, references, key, is_reproduced)

    def _run_batch(
        self,
        plans: Sequence[CellPlan],
        replicates: range,
        debug: bool = False,
        check_determinism: bool = True,
    ) -> tuple[OutputBatch, dict[int, str]]:
        """Return the batch, and `BatchRun.shape_errors`."""
        with CallContext(self.code, self.timeout, debug, in_blocks=bool(self.vectorized)) as context:
            run = BatchRun(context, plans, replicates, self.vectorized, self.used_names)
            run.call_functions(check_determinism)
        return run.build_batch(self.metrics), run.shape_errors


def _is_truth_reproduced(call: TruthCall, result: TruthResult, fresh_code: CodeBundle) -> bool:
    """Allow for simulation error, and for randomized quadrature whose result a correct cache has kept."""
    recomputed = compute_truth(fresh_code, call)
    if isinstance(result, str) or isinstance(recomputed, str):
        return isinstance(result, str) and isinstance(recomputed, str)
    return recomputed.keys() == result.keys() and all(
        np.isclose(recomputed[estimand].value, truth.value, 1e-3, 8 * truth.mcse, equal_nan=True)
        for estimand, truth in result.items()
    )


def _iterate_float_variants(
    plans: Sequence[CellPlan],
) -> Iterator[tuple[Invocation, str, list[int], list[CellPlan]]]:
    """Yield each ambiguous argument's invocation and name, its rows, and their plans with it as a float."""
    rows_by_call: dict[Any, tuple[SeededCall, list[int]]] = {}
    for row, plan in enumerate(plans):
        for call in plan.list_calls():
            if call.invocation.ambiguous_arguments:
                rows_by_call.setdefault(call.identity, (call, []))[1].append(row)
    for identity, (call, rows) in rows_by_call.items():
        for name in call.invocation.ambiguous_arguments:
            convert = partial(_convert_to_float, identity, name)
            yield call.invocation, name, rows, [plans[row].map_calls(convert) for row in rows]


def _convert_to_float(identity: Any, name: str, call: SeededCall) -> SeededCall:
    if call.identity != identity:
        return call
    return SeededCall(call.invocation.with_float_argument(name), call.key)
