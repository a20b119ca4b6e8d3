"""Watches a run's first results, to stop it before the store changes if a new estimator always fails."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from simstudy.engine.errors import UserCodeError
from simstudy.engine.incidents import IncidentGroup
from simstudy.engine.progress import ProgressReporter
from simstudy.engine.run.groups import CellGroup, get_estimator_name
from simstudy.engine.store.variables import ReplicateOutcome
from simstudy.engine.study import Cell
from simstudy.engine.worker import WorkItem, WorkResult

# An estimator is tried on this many replicates of each of this many groups.
MAX_REPLICATES = 20
MAX_GROUPS = 200


@dataclass
class _Trial:
    """The failures of an estimator that has not completed a replicate."""

    untried_groups: set[int] = field(default_factory=set)
    failure_count: int = 0
    has_only_code_errors: bool = True
    first_error: tuple[str, IncidentGroup] | None = None


class SmokeTest:
    """Tests the estimators of `groups` that are not among `cells_with_results`.

    Attributes
    ----------
    group_indices : list of int
        The groups to run until `is_finished`, starting with one for each estimator.
    """

    def __init__(
        self,
        groups: Sequence[CellGroup],
        cells_with_results: Iterable[Cell],
        progress: ProgressReporter,
    ) -> None:
        self._progress = progress
        validated = set(
            map(get_estimator_name, {cell.labels[-1]: cell for cell in cells_with_results}.values())
        )
        indices_by_estimator: dict[str, list[int]] = {}
        for group in groups:
            for name in set(map(get_estimator_name, group.cells)) - validated:
                indices_by_estimator.setdefault(name, []).append(group.index)
        self._trials = {
            name: _Trial({indices[int(offset)] for offset in np.linspace(0, len(indices) - 1, MAX_GROUPS)})
            for name, indices in indices_by_estimator.items()
        }
        self._unrepeated = set(self._trials)
        first_indices = sorted(indices[0] for indices in indices_by_estimator.values())
        sampled_indices = sorted({index for trial in self._trials.values() for index in trial.untried_groups})
        self.group_indices = list(dict.fromkeys([*first_indices, *sampled_indices]))

    @property
    def is_finished(self) -> bool:
        return not self._trials

    def require_repeat(self, group: CellGroup, job: WorkItem) -> WorkItem:
        """Have the first job of each new estimator run the determinism check."""
        if not self._unrepeated or job.start == job.stop:
            return job
        names = self._unrepeated & {get_estimator_name(group.cells[row]) for row in job.rows}
        self._unrepeated -= names
        return replace(job, is_repeat_required=bool(names))

    def record_result(self, group: CellGroup, result: WorkResult) -> None:
        """Raise `UserCodeError` once only mistakes in its code explain an estimator's failures everywhere."""
        if not self._trials:
            return
        for position, row in enumerate(result.rows):
            cell, outcomes = group.cells[row], result.values["outcome"][position]
            if (trial := self._trials.get(name := get_estimator_name(cell))) is None:
                continue
            if (outcomes != ReplicateOutcome.FAILED).any():
                del self._trials[name]
                continue
            errors = [item for item in result.incident_groups[position] if item.kind == "error"]
            trial.has_only_code_errors &= all(error.is_code_error for error in errors)
            trial.first_error = trial.first_error or (group.describe_row(row), errors[0])
        for name in self._trials.keys() & {get_estimator_name(group.cells[row]) for row in result.rows}:
            trial = self._trials[name]
            if not trial.failure_count and trial.first_error:
                cell_text, error = trial.first_error
                self._progress.log_message(
                    f"The first replicate failed at {cell_text}: {error.message}. Trying others."
                )
            trial.untried_groups.discard(group.index)
            trial.failure_count += result.stop - result.start
            if (
                trial.has_only_code_errors
                and trial.failure_count >= MAX_REPLICATES
                and not trial.untried_groups
            ):
                self._raise_failure([name])

    def record_crash(self, group: CellGroup) -> None:
        """Pass the estimators of `group`. The run itself attributes the crash."""
        for cell in group.cells:
            self._trials.pop(get_estimator_name(cell), None)

    def finish_trials(self) -> None:
        """Raise `UserCodeError` if an estimator has only failed. Call when nothing is left to try."""
        if failing := [name for name, trial in self._trials.items() if trial.first_error]:
            self._raise_failure(failing)
        self._trials.clear()

    def _raise_failure(self, names: Sequence[str]) -> None:
        first_error = self._trials[names[0]].first_error
        assert first_error is not None
        cell_text, error = first_error
        raise UserCodeError(
            f"{', '.join(names)} failed in every replicate of the pilot, so nothing was run. "
            f"At {cell_text}:\n{(error.traceback or error.message).rstrip()}"
        )
