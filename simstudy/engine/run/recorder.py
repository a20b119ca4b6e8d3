"""Records workers' results in the store, applies the stopping rule, and schedules flushes."""

import time
from collections.abc import Sequence

import numpy as np

from simstudy.engine.errors import UserCodeError
from simstudy.engine.run.groups import CellGroup
from simstudy.engine.run.journal import Journal
from simstudy.engine.run.stopping import evaluate_stopping_rule, get_next_checkpoint
from simstudy.engine.run.summaries import MetricUpdater, find_baseline_indices
from simstudy.engine.run.work_plan import WorkPlan
from simstudy.engine.store.study_store import StudyStore
from simstudy.engine.store.variables import MEAN_SECONDS, VariableSpec
from simstudy.engine.study import PreparedCell
from simstudy.engine.worker import WorkItem, WorkResult

FLUSH_SECONDS = 2
MAX_OUTPUTS = 200
# A cell is marked unrunnable once it has this many replicates, and all of them crashed their workers.
MAX_INITIAL_LOST_REPLICATES = 3


class ResultRecorder:
    """Turns the results of the work in `plan` into transitions of `store.cells`."""

    def __init__(self, store: StudyStore, plan: WorkPlan, journal: Journal) -> None:
        self.store, self.plan, self._journal = store, plan, journal
        # Results that arrived out of order, each with its time of arrival.
        self._unsaved_results: list[tuple[float, WorkResult]] = []
        self.metric_updater = MetricUpdater(store, plan.request.metrics)
        self._grown_cells: set[int] = set()
        self._next_flush = time.monotonic() + FLUSH_SECONDS

    def record_prepared_cells(self, group: CellGroup, prepared: Sequence[PreparedCell]) -> None:
        """Store the attributes and notes of the cells of `group`."""
        cells = group.cell_indices
        self.store.cells.record_preparation(
            cells, prepared, self.plan.settings_digests[cells], self.plan.request.environment_digest
        )

    def record_result(self, group: CellGroup, result: WorkResult) -> None:
        """Store the rows of `result` whose cells are still runnable."""
        table, row_cells = self.store.cells, group.cell_indices[list(result.rows)]
        is_runnable = table.runnable[row_cells]
        if not is_runnable.any():
            return
        self._declare_new_outputs(result)
        cells = row_cells[is_runnable]
        is_retry = table.attempted[cells[0]] > result.start
        table.record_replicates(
            cells,
            result.start,
            {name: values[is_runnable] for name, values in result.values.items()},
            {row_cells[row]: groups for row, groups in result.incident_groups.items() if is_runnable[row]},
            None if result.seconds is None else result.seconds[is_runnable],
        )
        if is_retry:
            return
        self._grown_cells.update(cells.tolist())
        lost_counts = table.lost[cells]
        if lost_counts.any():
            always_crashes = (lost_counts == table.attempted[cells]) & (
                lost_counts >= MAX_INITIAL_LOST_REPLICATES
            )
            table.mark_unrunnable(
                cells[always_crashes],
                "given up: every replicate killed its workers; `run --retry` tries again",
            )

    def track_unsaved_result(self, group: CellGroup, result: WorkResult) -> None:
        """Have `save_journal` save a new `result`, unless it has been committed by then."""
        if group.buffered_results and result.rows:
            self._unsaved_results.append((time.monotonic(), group.locate_rows(result)))

    def save_journal(self, interrupted_jobs: Sequence[WorkItem], is_final: bool) -> None:
        """Call after a flush. Unless `is_final`, recent results wait, since most are committed very soon."""
        attempted = self.store.cells.attempted
        latest = time.monotonic() - (0 if is_final else FLUSH_SECONDS / 2)
        unsaved = [
            (arrived_at, result)
            for arrived_at, result in self._unsaved_results
            if attempted[list(result.rows)].min() < result.stop
        ]
        self._unsaved_results = [entry for entry in unsaved if entry[0] > latest]
        self._journal.append_results(result for arrived_at, result in unsaved if arrived_at <= latest)
        self._journal.save_interrupted_jobs(interrupted_jobs)

    def finalize_group(self, group: CellGroup) -> bool:
        """Finish a group that has reached its limit and return True, or raise the limit and return False."""
        store, rule = self.store, self.plan.request.rule
        if rule:
            met = self._evaluate_group(group)
            if met is None:
                group.limit = get_next_checkpoint(rule, group.limit)
                return False
            store.cells.record_stopping_decision(
                group.cell_indices, self.plan.precision_digests[group.cell_indices], met
            )
        store.cells.mark_finished(group.cell_indices)
        self.metric_updater.update_metrics(group.cell_indices)
        return True

    def flush_if_due(self) -> bool:
        """Every `FLUSH_SECONDS`, update the metrics of the cells whose count has doubled, and flush.

        Return whether it was due.
        """
        if (now := time.monotonic()) < self._next_flush:
            return False
        cells = np.fromiter(self._grown_cells, dtype=int)
        self.metric_updater.update_metrics(
            cells[self.store.cells.attempted[cells] >= 2 * self.store.cells.summarised[cells]]
        )
        self._grown_cells.clear()
        flush_start = time.monotonic()
        self.store.flush()
        # On a slow disk, writing still takes at most a fifth of the time.
        self._next_flush = max(now + FLUSH_SECONDS, flush_start + 5 * (time.monotonic() - flush_start))
        return True

    def _evaluate_group(self, group: CellGroup) -> dict[int, bool] | None:
        """Return, by cell, whether the target is met; or None if the group must continue."""
        rule, met = self.plan.request.rule, {}
        assert rule is not None
        baseline_cells = set(find_baseline_indices(self.store, group.cell_indices).tolist())
        for cell, replicates in self.metric_updater.read_replicates(
            group.cell_indices[group.runnable], group.limit
        ):
            may_stop, met[cell] = evaluate_stopping_rule(
                rule, self.plan.request.metrics, replicates, cell in baseline_cells
            )
            if not may_stop and group.limit < rule.max:
                return None
        return met

    def _declare_new_outputs(self, result: WorkResult) -> None:
        store = self.store
        specs = {
            name: VariableSpec("float64", name, "output")
            for name in result.values
            if name not in store.chunks.arrays
        }
        output_count = len(specs) + len(store.chunks.outputs)
        if output_count > MAX_OUTPUTS:
            raise UserCodeError(
                f"the estimators return {output_count} differently named numbers, over the "
                f"limit of {MAX_OUTPUTS}"
            )
        if result.seconds is not None and "mean_seconds" not in store.arrays:
            specs["mean_seconds"] = MEAN_SECONDS
        if specs:
            store.add_variables(specs)
