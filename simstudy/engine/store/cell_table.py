"""The per-cell state of a store: typed read-only columns, and the transitions that change them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simstudy.engine.incidents import (
    IncidentGroup,
    merge_incident_groups,
    replace_lost_group,
    replace_truth_groups,
)
from simstudy.engine.metrics.base import REPLICATE_TRUTH
from simstudy.engine.store.chunks import ReplicateChunks
from simstudy.engine.store.tables import ALL_CELLS, CellSelector, TableBuffer
from simstudy.engine.store.variables import PENDING_TRUTH, SUMMARY_ROLES, TRUTH_DIGEST, ReplicateOutcome
from simstudy.engine.study import PreparedCell


class Column[Scalar: np.generic]:
    """A descriptor for the variable of the same name in `PROGRESS`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, table: CellTable, owner: type) -> NDArray[Scalar]:
        return table.get_column(self._name)


class CellTable:
    """The only writer of per-cell state. A cell is an index into the flattened grid.

    Columns are read-only views of shape (cell_count,); `variables.PROGRESS` describes them.

    **Invariants.** These hold on disk after every single file write, so also after a kill:

    1. A cell's first `attempted` replicates are stored, with their incidents. Anything beyond them is
       uncommitted, and recovery removes it and recounts `completed`, `failed` and `lost`.
    2. If `settings_digest` is set, the cell's attributes were computed from those settings.
    3. If a metric has a value, its standard error and basis variables are from the same evaluation.
    4. If `summarised` is positive, the metrics are computed from that many replicates.
    5. If `precision_digest` is set, the cell has finished under that stopping rule.
    6. Unless `TRUTH_DIGEST` is pending, the cell's per-replicate truths are those of that definition.

    Each is a claim about other files. A claim is written after those files and retracted before them
    (`variables.WriteStage`). The transition determines the order, never its caller:

    - *Progress* transitions add claims. They are buffered until `flush` or `StudyStore.commit`.
    - *Staged* transitions retract claims while a run is planned. They stay in memory until
      `StudyStore.commit`, so a forecast or a rejected run changes nothing on disk.
    - *Destructive* transitions are on disk when they return.
    """

    attempted = Column[np.int64]()
    completed = Column[np.int64]()
    failed = Column[np.int64]()
    lost = Column[np.int64]()
    requested = Column[np.int64]()
    owed = Column[np.int64]()
    summarised = Column[np.int64]()
    target_met = Column[np.bool_]()
    runnable = Column[np.bool_]()
    note = Column[Any]()
    study_note = Column[Any]()
    draw = Column[Any]()
    incidents = Column[Any]()
    settings_digest = Column[Any]()
    environment_digest = Column[Any]()
    precision_digest = Column[Any]()

    def __init__(self, tables: TableBuffer, chunks: ReplicateChunks) -> None:
        self._tables, self.chunks = tables, chunks
        self.has_buffered_progress = False

    def get_column(self, name: str) -> np.ndarray:
        """Return a read-only view of a column that the study defines: a cell attribute or a metric."""
        view = self._tables[name].view()
        view.setflags(write=False)
        return view

    def read_outcomes(self, cell: int) -> NDArray[np.int8]:
        """Return the `ReplicateOutcome` of each attempted replicate of `cell`."""
        return np.asarray(self.chunks.read("outcome", np.array([cell]), 0, self.attempted[cell])[0])

    def list_lost_replicates(self, cell: int) -> list[int]:
        """Return the indices of the replicates of `cell` that crashed their workers."""
        return list(np.flatnonzero(self.read_outcomes(cell) == ReplicateOutcome.LOST).tolist())

    # Progress transitions

    def record_preparation(
        self,
        cells: np.ndarray,
        prepared_cells: Sequence[PreparedCell],
        settings_digests: np.ndarray,
        environment_digest: str,
    ) -> None:
        """Replace the attributes and notes of `cells`. Only empty cells take `environment_digest`."""
        self.has_buffered_progress = True
        tables = self._tables
        tables.clear(tables.list_variables("fact"), cells)
        for cell, prepared in zip(cells, prepared_cells, strict=True):
            for name, value in prepared.cell_attributes.items():
                tables.assign(name, cell, value)
        tables.assign("study_note", cells, [prepared.note for prepared in prepared_cells])
        tables.assign("runnable", cells, [prepared.plan is not None for prepared in prepared_cells])
        tables.assign("settings_digest", cells, settings_digests)
        tables.assign("environment_digest", cells[self.attempted[cells] == 0], environment_digest)

    def record_replicates(
        self,
        cells: np.ndarray,
        start: int,
        values: Mapping[str, np.ndarray],
        incident_groups: Mapping[int, list[IncidentGroup]],
        seconds: np.ndarray | None,
    ) -> None:
        """Append replicates, or overwrite lost ones if `start` is below `attempted`.

        Parameters
        ----------
        cells : ndarray of shape (row_count,)
        start : int
            The index of the first replicate.
        values : mapping of str to ndarray of shape (row_count, replicate_count)
            "outcome", and the outputs.
        incident_groups : mapping of int to list of IncidentGroup
            The errors and warnings, by cell.
        seconds : ndarray of shape (row_count,), or None
            The estimators' total running time.
        """
        tables, outcomes = self._tables, values["outcome"]
        is_retry = bool(self.attempted[cells[0]] > start)
        if is_retry:  # `attempted` does not change, so it would not show that the metrics are stale
            self.flush()
            self.invalidate_metrics(cells)
            tables.write_invalidations()
        self.has_buffered_progress = True
        self.chunks.write(cells, start, values)
        for cell, groups in incident_groups.items():
            tables.assign("incidents", cell, merge_incident_groups(self.incidents[cell], groups, is_retry))
        if is_retry:
            self.recount_outcomes(cells)
        else:
            self._increment_counts(cells, outcomes, seconds)
        if is_retry or (outcomes == ReplicateOutcome.LOST.value).any():
            for cell in cells:
                lost_replicates = self.list_lost_replicates(cell)
                tables.assign("lost", cell, len(lost_replicates))
                tables.assign("incidents", cell, replace_lost_group(self.incidents[cell], lost_replicates))

    def adopt_incidents(self, cell: int, record: str) -> None:
        """Take the incident record of another store that has at least the replicates of `cell`."""
        self.has_buffered_progress = True
        self._tables.assign("incidents", cell, record)

    def record_metrics(self, cells: CellSelector, values: Mapping[str, Any], note: Any) -> None:
        """Set metric, standard error and basis columns, computed from all attempted replicates."""
        self.has_buffered_progress = True
        tables = self._tables
        for name, value in values.items():
            tables.assign(name, cells, value)
        tables.assign("note", cells, note)
        tables.assign("summarised", cells, tables["attempted"][cells])

    def record_stopping_decision(
        self, cells: np.ndarray, precision_digests: np.ndarray, target_met: Mapping[int, bool]
    ) -> None:
        """Record that `cells` have finished under a stopping rule. `target_met` is by cell."""
        self.has_buffered_progress = True
        self._tables.assign("target_met", list(target_met), list(target_met.values()))
        self._tables.assign("precision_digest", cells, precision_digests)

    def record_truth_digests(self, cells: CellSelector, digests: np.ndarray) -> None:
        """Record the definition of the per-replicate truths that `cells` hold, or will be given."""
        self.has_buffered_progress = True
        self._tables.assign(TRUTH_DIGEST, cells, digests)

    def record_truth_warnings(self, cell: int, groups: Iterable[IncidentGroup]) -> None:
        """Replace the warnings of the per-replicate truth of `cell`."""
        self._tables.assign("incidents", cell, replace_truth_groups(self.incidents[cell], groups))

    def mark_unrunnable(self, cells: CellSelector, note: str) -> None:
        """Record that `cells` cannot be simulated, for the reason `note`."""
        self._tables.assign("runnable", cells, False)
        self._tables.assign("study_note", cells, note)

    def mark_finished(self, cells: np.ndarray) -> None:
        """Record that this run adds no more replicates to `cells`."""
        self._tables.assign("requested", cells, self.attempted[cells])
        self._tables.clear(["owed"], cells[self.runnable[cells]])

    def schedule_recomputation(self, cells: np.ndarray) -> None:
        """Record that `cells` must regain their current replicate count, whatever the config requests."""
        for name in ("owed", "requested"):
            self._tables.assign(name, cells, np.maximum(self._tables[name], self.attempted)[cells])

    def recount_outcomes(self, cells: np.ndarray) -> None:
        """Recompute `completed`, `failed` and `lost` from the stored outcomes."""
        chunks = self.chunks
        for block in np.unique(chunks.block[cells]):
            members = np.intersect1d(chunks.get_block_cells(block), cells)
            attempted = self.attempted[members]
            completed, lost = np.zeros((2, len(members)), dtype=int)
            for start in range(0, attempted.max(), chunks.length):
                outcomes = chunks.read("outcome", members, start, start + chunks.length)
                completed += (outcomes == ReplicateOutcome.COMPLETED.value).sum(axis=1)
                lost += (outcomes == ReplicateOutcome.LOST.value).sum(axis=1)
            for name, counts in {
                "completed": completed,
                "failed": attempted - completed,
                "lost": lost,
            }.items():
                if (self._tables[name][members] != counts).any():
                    self._tables.assign(name, members, counts)

    def flush(self) -> None:
        """Write the buffered progress: replicates, then counts, then metrics."""
        self.chunks.flush()
        self._tables.write_progress()
        self.has_buffered_progress = False

    # Staged transitions

    def request_replicates(
        self, requested: np.ndarray, is_undecided: np.ndarray, dropped_columns: Iterable[str]
    ) -> None:
        """Set every cell's target count, and retract the stopping decisions where `is_undecided`.

        `dropped_columns` belong to metrics that cannot be recomputed, and are cleared in cells that grow.
        """
        self._tables.assign("requested", ALL_CELLS, requested)
        self._tables.clear(["precision_digest", "target_met"], is_undecided)
        self._tables.clear(dropped_columns, self.attempted < requested)

    def record_verification(self, cells: CellSelector, environment_digests: np.ndarray) -> None:
        """Record the versions that reproduce the replicates of `cells`, or a pending verification."""
        self._tables.assign("environment_digest", cells, environment_digests)

    def annotate_cells(self, draws: np.ndarray, study_notes: np.ndarray, notes: np.ndarray) -> None:
        """Set every cell's data key, and the notes of the cells that have no replicates."""
        is_empty = self.attempted == 0
        self._tables.assign("draw", ALL_CELLS, draws)
        self._tables.assign("study_note", is_empty, study_notes[is_empty])
        self._tables.assign("note", is_empty, notes[is_empty])

    def rename_baseline(self, old_label: Any, new_label: Any) -> None:
        """Update the attribute "baseline" after an estimator was renamed."""
        self._tables.assign("baseline", self._tables["baseline"] == old_label, new_label)

    def invalidate_preparation(
        self, cells: CellSelector, columns: Iterable[str] = (), note: str | None = None
    ) -> None:
        """Require `cells` to be prepared again. Clear `columns`, and set `note` as the reason."""
        self._tables.clear(["settings_digest", *columns], cells)
        if note is not None:
            self._tables.assign("study_note", cells, note)

    def invalidate_metrics(self, cells: CellSelector, columns: Iterable[str] | None = None) -> None:
        """Mark the metrics of `cells` as stale, and clear `columns`: by default all metric columns."""
        if columns is None:
            columns = self._tables.list_variables(*SUMMARY_ROLES)
        self._tables.clear(["summarised", *columns], cells)

    def reset_cells(self, cells: CellSelector) -> None:
        """Clear every column of `cells` but `requested`. This is the staged part of `discard_cells`."""
        columns = {*self._tables.list_variables("progress", "fact", *SUMMARY_ROLES)} - {
            "outcome",
            "requested",
        }
        self._tables.clear(columns, cells)

    # Destructive transitions

    def discard_cells(self, cells: np.ndarray, remove_uncommitted_data: Callable[[], None]) -> None:
        """Delete all results of `cells`. The callback runs once their replicates are uncommitted."""
        tables = self._tables
        # After a kill, recovery looks for uncommitted data where `attempted` is below `requested`.
        tables.assign("requested", cells, np.maximum(self.requested, self.attempted)[cells])
        tables.clear(["owed"], cells)
        self.flush()
        self.reset_cells(cells)
        tables.write_invalidations()
        remove_uncommitted_data()
        tables.clear(["requested"], cells)
        self.flush()

    def erase_replicate_truths(self, cells: np.ndarray) -> None:
        """Delete the per-replicate truths of `cells`, with their mean and the metrics."""
        self.flush()
        self._tables.assign(TRUTH_DIGEST, cells, PENDING_TRUTH)
        self.invalidate_preparation(cells, ["truth"])
        self.invalidate_metrics(cells)
        self._tables.write_invalidations()
        for cell in cells[np.argsort(self.chunks.block[cells], kind="stable")].tolist():
            self.chunks.write_output(
                REPLICATE_TRUTH, np.array([cell]), 0, np.full((1, self.attempted[cell]), np.nan)
            )
            self.record_truth_warnings(cell, [])
        self.flush()

    def truncate_cells(self, counts: np.ndarray) -> None:
        """Lower `attempted` to `counts`, and record in `owed` that the rest must be recomputed."""
        cells = np.flatnonzero(counts < self.attempted)
        self.schedule_recomputation(cells)
        self.flush()
        self._tables.assign("attempted", cells, counts[cells])
        self._tables.clear(["precision_digest", "target_met"], cells)
        self.invalidate_metrics(cells)
        self._tables.write_invalidations()

    def _increment_counts(self, cells: np.ndarray, outcomes: np.ndarray, seconds: np.ndarray | None) -> None:
        tables, old_count, added_count = self._tables, self.attempted[cells], outcomes.shape[1]
        # Comparing with the enum member itself would convert the array to int64.
        completed_count = np.count_nonzero(outcomes == ReplicateOutcome.COMPLETED.value, axis=1)
        if seconds is not None:
            old_mean = tables["mean_seconds"][cells]
            old_seconds = np.where(old_mean >= 0, old_mean, seconds / added_count) * old_count
            tables.assign("mean_seconds", cells, (old_seconds + seconds) / (old_count + added_count))
        tables.assign("completed", cells, self.completed[cells] + completed_count)
        tables.assign("failed", cells, self.failed[cells] + added_count - completed_count)
        tables.assign("attempted", cells, old_count + added_count)
