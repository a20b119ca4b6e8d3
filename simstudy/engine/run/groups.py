"""Groups of cells that share their data: which replicates to submit next, and which results to store."""

import heapq
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from simstudy.engine.labels import format_label, split_label
from simstudy.engine.run.journal import slice_result
from simstudy.engine.store.study_store import StudyStore
from simstudy.engine.study import Cell, PreparedCell
from simstudy.engine.worker import WorkItem, WorkResult

_TIE_BREAK = count()


def get_estimator_name(cell: Cell) -> str:
    """Return the estimator's label without its swept options."""
    return split_label(format_label(cell.labels[-1]))[0]


def group_by_data_key(cells: Sequence[Cell], indices: Iterable[int]) -> list[list[int]]:
    """Partition `indices` into `cells` by data key. A cell without a key forms its own group."""
    groups: dict[str | int, list[int]] = {}
    for index in indices:
        groups.setdefault(cells[index].data_key or index, []).append(index)
    return list(groups.values())


def distribute_saved_work(groups: Sequence[CellGroup], items: Sequence[WorkResult | WorkItem]) -> None:
    """Add to each group's `saved_work` its part of `items`, whose rows are cell indices."""
    if not items:
        return
    locations = {
        cell: (group.index, row) for group in groups for row, cell in enumerate(group.cell_indices.tolist())
    }
    for item in items:
        positions_by_group: dict[int, list[int]] = {}
        for position, cell in enumerate(item.rows):
            if cell in locations:
                positions_by_group.setdefault(locations[cell][0], []).append(position)
        for index, positions in positions_by_group.items():
            part = _select_part(item, positions, item.start, item.stop)
            part = replace(part, rows=tuple(locations[cell][1] for cell in part.rows))
            groups[index].saved_work.append(
                replace(part, group_index=index) if isinstance(part, WorkItem) else part
            )


def _select_part(
    item: WorkResult | WorkItem, positions: Sequence[int], start: int, stop: int
) -> WorkResult | WorkItem:
    if isinstance(item, WorkResult):
        return slice_result(item, positions, start, stop)
    return replace(item, rows=tuple(item.rows[position] for position in positions), start=start, stop=stop)


class CellGroup:
    """The scheduling state of cells that share a data key. A row is an index into `cells`.

    Attributes
    ----------
    cell_indices : ndarray of shape (row_count,)
        Each row's index in the store.
    limit : int
        The replicate count to reach. With a stopping rule, it is the next checkpoint.
    plans : bytes
        The pickled plans, while the group is active.
    cost : float or None
        The measured seconds for one replicate.
    buffered_results : list of WorkResult
        Results that cannot be stored until earlier replicates arrive.
    unrecorded_preparation : list of PreparedCell, or None
        The result of preparing the cells, until the store has it.
    saved_work : list of WorkResult or WorkItem
        The results and the interrupted jobs from the journal that have not been taken up.
    """

    def __init__(
        self, index: int, store: StudyStore, cells: list[Cell], cell_indices: np.ndarray, limit: int
    ) -> None:
        self.index, self.cells, self.cell_indices, self.limit = index, cells, cell_indices, limit
        self._store = store
        self.plans = b""
        self.cost: float | None = None
        self.in_flight_count = 0
        self.buffered_results: list[WorkResult] = []
        self.unrecorded_preparation: list[PreparedCell] | None = None
        self.saved_work: list[WorkResult | WorkItem] = []
        self._max_counts = np.array([cell.max_replicates for cell in cells])
        self._issued_counts = store.cells.attempted[cell_indices]
        self._requeued_jobs: list[tuple[int, int, WorkItem]] = []

    @property
    def runnable(self) -> np.ndarray:
        if self.unrecorded_preparation is not None:
            return np.array([cell.plan is not None for cell in self.unrecorded_preparation])
        return np.asarray(self._store.cells.runnable[self.cell_indices])

    @property
    def target_counts(self) -> np.ndarray:
        return np.maximum(self._store.cells.owed[self.cell_indices], self._max_counts.clip(max=self.limit))

    @property
    def unissued_count(self) -> int:
        return int((self.target_counts - self._issued_counts).max(initial=0, where=self.runnable))

    @property
    def has_jobs(self) -> bool:
        return bool(self._requeued_jobs) or self.unissued_count > 0

    @property
    def buffered_replicate_count(self) -> int:
        return sum(len(result.rows) * (result.stop - result.start) for result in self.buffered_results)

    @property
    def next_replicate(self) -> int:
        """The lowest replicate that is waiting to be issued, or 0 if there is none."""
        if self._requeued_jobs:
            return self._requeued_jobs[0][0]
        unissued = self._find_unissued_range(self.runnable)
        return unissued.start if unissued else 0

    def describe_row(self, row: int) -> str:
        return self._store.describe_cell(self.cell_indices[row])

    def locate_rows[Item: (WorkItem, WorkResult)](self, item: Item) -> Item:
        """Return a copy of `item` whose rows are cell indices."""
        return replace(item, rows=tuple(self.cell_indices[list(item.rows)].tolist()))

    def take_saved_work(self) -> Iterator[WorkResult | WorkItem]:
        """Yield the unissued part of `saved_work` below the targets as issued, and requeue the gaps."""
        if not self.saved_work:
            return
        issued, targets = self._issued_counts, np.where(self.runnable, self.target_counts, 0)
        items = sorted(self.saved_work, key=lambda item: item.start)
        self.saved_work = [item for item in items if item.stop > targets[list(item.rows)].min()]
        for item in items:
            positions_by_bounds: dict[tuple[int, int], list[int]] = {}
            for position, row in enumerate(item.rows):
                bounds = int(issued[row]), min(int(targets[row]), item.stop)
                positions_by_bounds.setdefault(bounds, []).append(position)
            for (issued_count, stop), positions in positions_by_bounds.items():
                if (start := max(issued_count, item.start)) < stop:
                    rows = tuple(item.rows[position] for position in positions)
                    self.requeue_job(WorkItem(self.index, rows, issued_count, start))
                    issued[list(rows)] = stop
                    yield _select_part(item, positions, start, stop)

    def make_prepare_job(self, size: int) -> WorkItem:
        """Return a job that prepares the cells and then simulates up to `size` replicates."""
        job = self._find_unissued_range(np.ones(len(self.cells), dtype=bool)) or WorkItem(
            self.index, (), 0, 0
        )
        return replace(job, cells=self.cells, stop=min(job.stop, job.start + size))

    def record_preparation(self, result: WorkResult) -> None:
        self.plans, self.unrecorded_preparation = result.plans, result.prepared
        self._issued_counts[list(result.rows)] = result.stop

    def take_job(self, size: int, block_size: int) -> WorkItem | None:
        """Issue about `size` replicates, up to a multiple of `block_size`. Requeued jobs come first."""
        while self._requeued_jobs:
            _, _, requeued = heapq.heappop(self._requeued_jobs)
            if rows := self.filter_runnable_rows(requeued.rows):
                job = self._truncate_job(replace(requeued, rows=rows), size, block_size)
                self.requeue_job(replace(requeued, start=job.stop))
                return job
        if (unissued := self._find_unissued_range(self.runnable)) is None:
            return None
        job = self._truncate_job(unissued, size, block_size)
        self._issued_counts[list(job.rows)] = job.stop
        return job

    def requeue_job(self, job: WorkItem) -> None:
        if job.start < job.stop:
            heapq.heappush(self._requeued_jobs, (job.start, next(_TIE_BREAK), job))

    def requeue_lost_replicates(self) -> None:
        """Queue a job for each consecutive range of replicates that is stored as lost."""
        table = self._store.cells
        for row in np.flatnonzero(table.lost[self.cell_indices]).tolist():
            lost = np.array(table.list_lost_replicates(self.cell_indices[row]))
            for replicates in np.split(lost, np.flatnonzero(np.diff(lost) > 1) + 1):
                self.requeue_job(WorkItem(self.index, (row,), int(replicates[0]), int(replicates[-1]) + 1))

    def filter_runnable_rows(self, rows: Sequence[int]) -> tuple[int, ...]:
        runnable = self.runnable
        return tuple(row for row in rows if runnable[row])

    def pop_contiguous_results(self) -> Iterator[WorkResult]:
        """Yield the buffered results that continue the stored replicates. Store each before the next."""
        remaining = []
        for result in sorted(self.buffered_results, key=lambda result: result.start):
            cell_indices = self.cell_indices[list(self.filter_runnable_rows(result.rows))]
            if (self._store.cells.attempted[cell_indices] >= result.start).all():
                yield result
            else:
                remaining.append(result)
        self.buffered_results = remaining

    def _find_unissued_range(self, row_mask: np.ndarray) -> WorkItem | None:
        """Return the rows with the fewest issued replicates, until one is complete or another row joins."""
        targets, issued = self.target_counts, self._issued_counts
        is_incomplete = row_mask & (issued < targets)
        if not is_incomplete.any():
            return None
        start = issued[is_incomplete].min()
        is_selected = is_incomplete & (issued == start)
        stop = issued[is_incomplete & ~is_selected].min(initial=targets[is_selected].min())
        return WorkItem(self.index, tuple(np.flatnonzero(is_selected).tolist()), int(start), int(stop))

    def _truncate_job(self, job: WorkItem, size: int, block_size: int) -> WorkItem:
        stop = math.ceil((job.start + size) / block_size) * block_size
        return replace(job, stop=min(stop, job.stop), cost=self.cost)
