"""Detects results that depend on earlier calls in their process, such as through a cache that ignores `n`.

Repeating a call does not show such state, so a result is compared with that of freshly imported code.
"""

from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field
from time import perf_counter

from simstudy.engine.errors import UserCodeError
from simstudy.usercode.code import CodeBundle, CodeReference
from simstudy.usercode.code.fingerprint import DependencyGraph

# An import may load data or compile, so a process spends at most this on checks, besides the one in progress.
BASE_BUDGET_SECONDS = 1.0
BUDGET_FRACTION = 0.05


@dataclass
class HistoryCheck:
    """One process's checks. Only code that has changed its own state is imported again."""

    _checked_keys: set[Hashable] = field(default_factory=set)
    _stateful: set[CodeReference] = field(default_factory=set)
    _request_counts: dict[CodeReference, int] = field(default_factory=dict)
    _start_time: float | None = None
    _spent_seconds: float = 0.0

    def verify_result(
        self,
        code: CodeBundle,
        references: Collection[CodeReference],
        key: Hashable,
        is_reproduced: Callable[[CodeBundle], bool],
    ) -> None:
        """Check the result of some functions, once for each `key`.

        Parameters
        ----------
        code : CodeBundle
            The code that computed the result.
        references : collection of CodeReference
            The functions that were called.
        key : hashable
            Identifies their arguments.
        is_reproduced : callable
            Computes the result again with a fresh import of `code`, and returns whether it is the same.

        Raises
        ------
        UserCodeError
            If the result differs.
        """
        current_time = perf_counter()
        self._start_time = self._start_time or current_time
        budget = BASE_BUDGET_SECONDS + BUDGET_FRACTION * (current_time - self._start_time)
        if key in self._checked_keys or self._spent_seconds > budget:
            return
        if names := [str(reference) for reference in references if self._is_stateful(code, reference)]:
            fresh_code = _import_again(code, references)
            if fresh_code and not is_reproduced(fresh_code):
                raise UserCodeError(
                    f"the results of {', '.join(names)} depend on earlier calls: a fresh import of the code "
                    "gives different results for the same replicate. Key each cache by every argument that "
                    "its value depends on, and draw a cached design from its own generator, such as "
                    "`np.random.default_rng(1)`"
                )
            self._checked_keys.add(key)
        self._spent_seconds += perf_counter() - current_time

    def _is_stateful(self, code: CodeBundle, reference: CodeReference) -> bool:
        self._request_counts[reference] = count = self._request_counts.get(reference, 0) + 1
        # Fingerprinting costs more than a cheap batch, so it is repeated at doubling intervals.
        if reference not in self._stateful and count.bit_count() == 1 and _has_state_changed(code, reference):
            self._stateful.add(reference)
        return reference in self._stateful


def _has_state_changed(code: CodeBundle, reference: CodeReference) -> bool:
    loaded = code.loaded
    try:
        graph = loaded.workspace.run_in_context(
            DependencyGraph,
            reference.name,
            code.load_object(reference),
            loaded.workspace.strip_temporary_paths,
        )
    except Exception:
        return True  # The fingerprint succeeded on import.
    return graph.has_cached_results or graph.digests != loaded.dependencies[reference].digests


def _import_again(code: CodeBundle, references: Collection[CodeReference]) -> CodeBundle | None:
    """Return a freshly imported copy of `code`, or None if it cannot be imported twice in one process."""
    fresh_code = code.copy_unloaded()
    try:
        for reference in references:
            fresh_code.load_object(reference)
    except UserCodeError:
        return None
    return fresh_code
