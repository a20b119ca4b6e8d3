"""The records that describe a cell's calls to the workers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from simstudy.custom.estimands import Estimand
from simstudy.custom.functions import FunctionBindings, Invocation
from simstudy.engine.hashing import compute_digest
from simstudy.usercode import describe_types


@dataclass(frozen=True)
class SeededCall:
    """An invocation, and the key of its random stream."""

    invocation: Invocation
    key: str

    @property
    def identity(self) -> tuple[Any, ...]:
        """Equal for interchangeable calls. An array and the equal list have one key, but are two calls."""
        return self.invocation.reference, self.key, repr(describe_types(self.invocation.arguments))


def bind_generator(bindings: FunctionBindings, seed: int, arguments: Mapping[str, Any]) -> SeededCall:
    """Return the call of `generate`. Its key is the cell's data key."""
    invocation = bindings.bind_generator(arguments)
    return SeededCall(invocation, compute_digest(seed, invocation.definition))


class TruthCall(NamedTuple):
    """A truth function, with its name under the config's `truth` ("" if it has none)."""

    name: str
    call: SeededCall


@dataclass(frozen=True)
class CellPlan:
    """The calls that compute one cell's replicates."""

    generate: SeededCall
    steps: tuple[SeededCall, ...]
    # None if only the per-replicate truth is computed.
    estimator: SeededCall | None
    # Cells that differ in their estimand alone have equal labels here, and share one call.
    call_labels: tuple[Any, ...]
    estimand: Estimand
    # The elements of the estimand's vector in this cell, or None for a scalar.
    elements: tuple[str, ...] | None = None
    replicate_truth: TruthCall | None = None

    def list_calls(self) -> list[SeededCall]:
        truth = self.replicate_truth and self.replicate_truth.call
        return [call for call in (self.generate, *self.steps, self.estimator, truth) if call]

    def map_calls(self, transform: Callable[[SeededCall], SeededCall]) -> CellPlan:
        """Return a copy with `transform` applied to each call."""
        truth = self.replicate_truth
        return replace(
            self,
            generate=transform(self.generate),
            steps=tuple(map(transform, self.steps)),
            estimator=self.estimator and transform(self.estimator),
            replicate_truth=truth and TruthCall(truth.name, transform(truth.call)),
        )


class Truth(NamedTuple):
    """A true value with its Monte Carlo standard error. `note` says why a value is missing."""

    value: float = float("nan")
    mcse: float = 0.0
    note: str = ""


@dataclass(frozen=True)
class CellSpec:
    """What `prepare_cells` needs of one cell."""

    plan: CellPlan
    truth: Truth | TruthCall
    attributes: dict[str, Any]
