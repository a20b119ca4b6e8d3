"""Determines a study's estimands before it runs, from the shapes of its truths."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, NamedTuple

from simstudy.custom.batch import BatchRun
from simstudy.custom.config import CustomConfig, SimulatedTruth
from simstudy.custom.estimands import Estimand, list_positional_estimands, parse_truth
from simstudy.custom.functions import FunctionBindings
from simstudy.custom.plans import CellPlan, SeededCall, Truth, TruthCall, bind_generator
from simstudy.custom.truths import call_truth_once
from simstudy.engine.errors import UserCodeError
from simstudy.engine.hashing import compute_digest
from simstudy.engine.study import Design
from simstudy.usercode import FAILED, CallContext, CodeBundle, CodeReference, describe_types

# A truth that fails is tried for this many combinations of arguments, and this many replicates of each.
MAX_ATTEMPTS = 20

type Arguments = Mapping[str, Any]


class Shape(NamedTuple):
    """The estimands of one truth for one combination of arguments, or the reason why it has none."""

    estimands: tuple[Estimand, ...] = ()
    error: str = ""


class CellTruth(NamedTuple):
    """An estimand's truth for one combination of arguments."""

    estimand: Estimand
    elements: tuple[str, ...] | None
    fixed: Truth | TruthCall
    per_replicate: TruthCall | None
    # JSON data that changes when the value may.
    definition: Any
    skip_reason: str = ""


@dataclass
class TruthLayout:
    """The config's truths, each under its name: a key of `truth`, or "" if that is not a mapping."""

    config: CustomConfig
    code: CodeBundle
    bindings: FunctionBindings
    # The estimands of each truth over all combinations of arguments, once `discover_estimands` has run.
    _estimands: dict[str, tuple[Estimand, ...]] = field(default_factory=dict)
    _shapes: dict[Any, Shape] = field(default_factory=dict)

    @property
    def has_replicate_truths(self) -> bool:
        return any(map(self.bindings.is_per_replicate, self.config.truths))

    def discover_estimands(
        self, list_combinations: Callable[[], Iterable[Arguments]], stored: Design | None
    ) -> list[Estimand]:
        """Return every estimand. A function that `stored` shows to return a number is not called."""
        stored_labels = [] if stored is None else list(getattr(stored.axes.get("estimand"), "labels", [""]))
        for name, truth in self.config.truths.items():
            if name in self._estimands:
                continue
            if not isinstance(truth, CodeReference):
                self._estimands[name] = tuple(_parse_constant(name, truth))
            elif name in stored_labels and not self.bindings.is_per_replicate(name):
                self._estimands[name] = (Estimand(name),)
            else:
                self._estimands[name] = self._discover_function(name, list_combinations())
        return [estimand for estimands in self._estimands.values() for estimand in estimands]

    def _discover_function(self, name: str, combinations: Iterable[Arguments]) -> tuple[Estimand, ...]:
        shapes = (self._get_shape(name, arguments) for arguments in combinations)
        error, scalar = "", (Estimand(name),)
        for shape in islice(shapes, MAX_ATTEMPTS):
            if shape.estimands == scalar:
                return scalar
            if shape.estimands:
                all_shapes = chain([shape], shapes)
                estimands = tuple(dict.fromkeys(item for other in all_shapes for item in other.estimands))
                return scalar if estimands == list_positional_estimands(name, 1) else estimands
            error = error or shape.error
        if self.bindings.is_per_replicate(name):
            raise UserCodeError(
                f"the truth {self.config.truths[name]} has no value in any replicate that was tried, so "
                f"nothing was run:\n{error.rstrip()}"
            )
        return scalar

    def _bind_truth(self, name: str, arguments: Arguments) -> tuple[TruthCall, SeededCall | None]:
        """Return a truth function's call, and for a per-replicate one the call that generates its data."""
        invocation, seed = self.bindings.bind_truth(name, arguments), self.config.seed
        if not self.bindings.is_per_replicate(name):
            key = compute_digest("truth", seed, invocation.definition)
            return TruthCall(name, SeededCall(invocation, key)), None
        generate = bind_generator(self.bindings, seed, arguments)
        stream_name = self.code.get_stream_name(invocation.reference)
        key = compute_digest(generate.key, "truth", stream_name, invocation.definition)
        return TruthCall(name, SeededCall(invocation, key)), generate

    def _get_shape(self, name: str, arguments: Arguments) -> Shape:
        truth, generate = self._bind_truth(name, arguments)
        key = (name, truth.call.identity)
        if key not in self._shapes:
            if generate:
                self._shapes[key] = self._probe_replicates(truth, generate)
            else:
                values = call_truth_once(self.code, truth)
                self._shapes[key] = (
                    Shape(error=values) if isinstance(values, str) else Shape(values.estimands)
                )
        return self._shapes[key]

    def _probe_replicates(self, truth: TruthCall, generate: SeededCall) -> Shape:
        plan = CellPlan(generate, (), None, (), Estimand(truth.name), replicate_truth=truth)
        block_size, error = self.config.block_size, ""
        for unit in range(MAX_ATTEMPTS):
            start = unit * (block_size or 1)
            with CallContext(self.code, in_blocks=bool(block_size)) as context:
                run = BatchRun(context, [plan], range(start, start + 1), block_size, ())
                run.call_functions(check_determinism=False)
            if (values := run.list_truth_results()[0]) is not FAILED:
                return Shape(values.estimands)
            incident = next(incident for incident in context.incidents if incident.kind == "error")
            error = error or incident.traceback or incident.message
        return Shape(error=error)

    def get_definitions(self) -> dict[Estimand, Any]:
        """Return, for each estimand, JSON data that changes when the config's truth does."""
        definitions: dict[Any, Any] = {}
        for name, estimands in self._estimands.items():
            if isinstance(truth := self.config.truths[name], CodeReference):
                definitions |= dict.fromkeys(estimands, self._compute_function_digest(name, {}))
            else:
                definitions |= {key: value for key, (_, value) in _parse_constant(name, truth).items()}
        return definitions

    def _compute_function_digest(self, name: str, arguments: Arguments) -> str:
        invocation = self.bindings.bind_truth(name, arguments)
        code = self.code.compute_digests(invocation.reference), self.code.files
        extra: list[Any] = list(describe_types(invocation.arguments).items())
        if self.bindings.is_per_replicate(name):
            extra.append(self.code.get_stream_name(invocation.reference))
        return compute_digest(self.config.seed, code, invocation.definition, *extra)

    def resolve_truths(self, arguments: Arguments) -> dict[str, CellTruth]:
        """Return the truth of each estimand, by label, for one combination of arguments."""
        truths = {}
        for name, estimands in self._estimands.items():
            source, per_replicate = self.config.truths[name], None
            shape = Shape(estimands)
            if isinstance(source, CodeReference):
                call, generate = self._bind_truth(name, arguments)
                per_replicate = call if generate else None
                value = (Truth() if generate else call, self._compute_function_digest(name, arguments))
                values: Mapping[Estimand, Any] = dict.fromkeys(estimands, value)
                if estimands != (Estimand(name),):
                    shape = self._get_shape(name, arguments)
            else:
                values = _parse_constant(name, source)
            elements, present = _group_elements(shape.estimands), set(shape.estimands)
            reason = (
                shape.error.strip().splitlines()[-1] if shape.error else "the truth has no such estimand here"
            )
            for estimand in estimands:
                fixed, definition = values[estimand]
                skip_reason = "" if estimand in present else reason
                truths[estimand.label] = CellTruth(
                    estimand, elements.get(estimand.name), fixed, per_replicate, definition, skip_reason
                )
        return truths


def _group_elements(estimands: Iterable[Estimand]) -> dict[str, tuple[str, ...]]:
    elements: dict[str, list[str]] = {}
    for name, element in estimands:
        if element is not None:
            elements.setdefault(name, []).append(element)
    return {name: tuple(labels) for name, labels in elements.items()}


def _parse_constant(name: str, truth: Any) -> dict[Estimand, tuple[Truth, Any]]:
    """Return the value and the definition of each estimand of a truth that is written in the config."""
    if isinstance(truth, SimulatedTruth):
        return {Estimand(name): (Truth(truth.value, truth.mcse), [truth.value, truth.mcse])}
    if not isinstance(truth, list | dict):
        return {Estimand(name): (Truth() if truth is None else Truth(truth), truth)}
    estimands, values, _ = parse_truth(name, None, truth)
    return {
        estimand: (Truth(value), value) for estimand, value in zip(estimands, values.tolist(), strict=True)
    }
