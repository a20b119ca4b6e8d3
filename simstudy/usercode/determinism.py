"""Detecting user code that cannot be reproduced, or that draws the same data in every replicate."""

from collections.abc import Callable
from typing import Any

import cloudpickle

from simstudy.engine.errors import UserCodeError
from simstudy.usercode.call import FAILED, BoundFunction
from simstudy.usercode.streams import get_generator_state
from simstudy.usercode.values import CopyError, are_results_close, copy_value

NONDETERMINISM_ADVICE = (
    "so the study could not be reproduced. It, or the code that made its data, keeps state between calls "
    "(a global, an attribute or a default argument that it changes), depends on an unreliable file or "
    "service, or draws random numbers that simstudy cannot seed (numba's, PyTorch's, `random.Random()`): "
    "take them from `rng`"
)

# Stands for a result that was not recorded or cannot be copied, and so cannot be compared.
_UNKNOWN: Any = object()
# A data source has a fixed seed if it uses one of these names and this many replicates are identical.
_SEEDING_NAMES = {
    "seed",
    "random_state",
    "default_rng",
    "RandomState",
    "Random",
    "Generator",
    "manual_seed",
    "rng",
}
_PROBE_COUNT = 20


class DeterminismCheck:
    """Compares two results of one function for the same replicate. See `CallContext.bind_function`."""

    def __init__(
        self, function: BoundFunction, is_data_source: bool, select_reproducible: Callable[[Any], Any] | None
    ) -> None:
        self._function, self._is_data_source = function, is_data_source
        self._select_reproducible = select_reproducible
        self._first_result: Any = _UNKNOWN
        self._inputs: tuple[Any, ...] | None = None

    def record_result(self, result: Any, inputs: tuple[Any, ...]) -> None:
        """Keep a copy of the first call's result."""
        self._first_result, self._inputs = self._copy_result(result), inputs

    def compare_result(self, result: Any, inputs: tuple[Any, ...]) -> None:
        """Raise `UserCodeError` unless `result` matches the recorded one."""
        first, second = self._first_result, self._copy_result(result)
        if first is _UNKNOWN:
            return
        reference, replicate = self._function.reference, self._function.stream.seed_sequence.replicate
        if (first is FAILED) != (second is FAILED):
            raise UserCodeError(
                f"{reference} failed in one call for replicate {replicate} and completed in another, "
                + NONDETERMINISM_ADVICE
            )
        has_other_outputs = self._select_reproducible and not _have_same_outputs(first, second)
        if has_other_outputs or not are_results_close(first, second):
            raise UserCodeError(
                f"{reference} gave two different results for replicate {replicate}, {NONDETERMINISM_ADVICE}"
            )

    def check_fixed_seed(self, replicate: int) -> None:
        """Raise `UserCodeError` for a data source that seeds itself, and so ignores the replicate."""
        used_names = self._function.dependencies.used_names
        if not self._is_data_source or self._inputs is None or _SEEDING_NAMES.isdisjoint(used_names):
            return
        probes = map(self._probe_replicate, range(replicate, replicate + _PROBE_COUNT))
        first = next(probes)
        if first is not None and all(probe == first for probe in probes):
            raise UserCodeError(
                f"{self._function.reference} sets a fixed seed, so every replicate would get the same data: "
                "remove that seed, since the study's `seed` already makes it reproducible"
            )

    def _copy_result(self, result: Any) -> Any:
        if result is FAILED:
            return FAILED
        try:
            return copy_value(self._select_reproducible(result) if self._select_reproducible else result)
        except CopyError:
            return _UNKNOWN

    def _probe_replicate(self, replicate: int) -> Any:
        """Return the pickled data and the changed generator states, or None if the call used its seeds."""
        function, seed_sequence = self._function, self._function.stream.seed_sequence
        seed_sequence.replicate = replicate
        function.seed_shared_generators()
        old_states = list(map(get_generator_state, function.shared_generators))
        data = function.make_unchecked_caller(())(replicate, *map(copy_value, self._inputs or ()))
        # A RandomState takes entropy even when it is given a seed.
        has_random_state = not function.dependencies.used_names.isdisjoint({"RandomState", "random_state"})
        is_unseeded = seed_sequence.entropy_call_count and not has_random_state
        if data is FAILED or function.stream.was_used or is_unseeded:
            return None
        new_states = map(get_generator_state, function.shared_generators)
        changed_states = [new for old, new in zip(old_states, new_states, strict=True) if new != old]
        try:
            return cloudpickle.dumps(data), changed_states
        except Exception:
            return None


def _have_same_outputs(first: Any, second: Any) -> bool:
    """Compare what `are_results_close` skips: which estimands and outputs two results have."""
    if isinstance(first, dict) and isinstance(second, dict):
        names = first.keys() | second.keys()
        return all(_have_same_outputs(first.get(name), second.get(name)) for name in names)
    # None is an absent output, and a string is an estimand's error.
    return all(isinstance(first, kind) == isinstance(second, kind) for kind in (dict, str, type(None)))
