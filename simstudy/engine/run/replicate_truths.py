"""Keeps stored per-replicate truths in step with the config. Only the data is generated again."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import batched, chain

import numpy as np

from simstudy.engine.cluster.pool import WorkerPool
from simstudy.engine.errors import UserCodeError
from simstudy.engine.incidents import IncidentGroup
from simstudy.engine.metrics.base import REPLICATE_TRUTH
from simstudy.engine.run.crashes import execute_jobs
from simstudy.engine.run.work_plan import RunRequest
from simstudy.engine.store.study_store import StudyStore
from simstudy.engine.store.variables import PENDING_TRUTH, TRUTH_DIGEST, ReplicateOutcome
from simstudy.engine.worker import WorkItem

MAX_JOB_REPLICATES = 1 << 13
MAX_JOB_VALUES = 1 << 18
MAX_CONCURRENT_JOBS = 64


def has_outdated_truths(store: StudyStore, request: RunRequest) -> bool:
    """Return whether `update_replicate_truths` may submit tasks, for which it needs an idle pool."""
    return TRUTH_DIGEST in store.arrays and bool(_compare_truth_digests(store, request)[1].any())


def _compare_truth_digests(store: StudyStore, request: RunRequest) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's expected digest, and whether it has replicates with another."""
    table, stored = store.cells, store.cells.get_column(TRUTH_DIGEST)
    # `invalidate_changed_settings` has cleared the truth of omitted cells if the config's has changed.
    is_unknown = (stored != "") & (table.settings_digest == "") & np.isnan(table.get_column("truth"))
    expected = np.where(is_unknown, PENDING_TRUTH, stored)
    positions = list(chain.from_iterable(request.data_groups))
    expected[request.cell_indices[positions]] = [request.cells[item].truth_digest for item in positions]
    return expected, (stored != expected) & (table.attempted > 0)


def update_replicate_truths(store: StudyStore, pool: WorkerPool, request: RunRequest) -> None:
    """Erase per-replicate truths of another definition, and compute those that stored replicates lack."""
    if TRUTH_DIGEST not in store.arrays:
        return
    table, (expected, is_outdated) = store.cells, _compare_truth_digests(store, request)
    if is_outdated.any():
        table.erase_replicate_truths(np.flatnonzero(is_outdated))
    is_missing = is_outdated & (expected != "") & (expected != PENDING_TRUTH)
    table.record_truth_digests(~is_missing, expected[~is_missing])
    groups = [
        [item for item in group if is_missing[request.cell_indices[item]]] for group in request.data_groups
    ]
    for batch in batched(filter(None, groups), MAX_CONCURRENT_JOBS, strict=False):
        _compute_truths(store, pool, request, batch)
        cells = request.cell_indices[list(chain.from_iterable(batch))]
        table.record_truth_digests(cells, expected[cells])
    store.flush()


def _compute_truths(
    store: StudyStore, pool: WorkerPool, request: RunRequest, groups: tuple[list[int], ...]
) -> None:
    jobs, job_cells = list[WorkItem](), list[np.ndarray]()
    for group in groups:
        cells = [replace(request.cells[position], is_truth_only=True) for position in group]
        for replicates in _iterate_ranges(store, request.cell_indices[group]):
            jobs.append(WorkItem.from_cells(len(jobs), cells, replicates))
            job_cells.append(request.cell_indices[group])
    warnings: dict[int, list[IncidentGroup]] = defaultdict(list)
    for job, result in execute_jobs(pool, jobs):
        indices = job_cells[job.group_index]
        if result is None:
            raise UserCodeError(f"computing the truth of {store.describe_cell(indices[0])} crashes workers")
        is_completed = (
            store.chunks.read("outcome", indices, job.start, job.stop) == ReplicateOutcome.COMPLETED
        )
        truths = np.where(is_completed, result.values[REPLICATE_TRUTH], np.nan)
        store.chunks.write_output(REPLICATE_TRUTH, indices, job.start, truths)
        for row, incident_groups in result.incident_groups.items():
            attempted = store.cells.attempted[indices[row]]
            warnings[indices[row]] += [
                replace(group, replicates=[index for index in group.replicates if index < attempted])
                for group in incident_groups
            ]
    for cell, incident_groups in warnings.items():
        store.cells.record_truth_warnings(
            cell, sorted(incident_groups, key=lambda group: group.replicates[:1])
        )


def _iterate_ranges(store: StudyStore, cells: np.ndarray) -> Iterator[range]:
    """Split the stored replicates of `cells` into jobs, without those whose data may crash a worker."""
    table = store.cells
    is_safe = np.ones(table.attempted[cells].max(), bool)
    if table.lost[cells].any():
        is_safe[:] = False
        for cell in cells:
            is_safe[: table.attempted[cell]] |= table.read_outcomes(cell) != ReplicateOutcome.LOST
    size = max(min(MAX_JOB_REPLICATES, MAX_JOB_VALUES // len(cells), len(is_safe) // 8), 32)
    edges = np.flatnonzero(np.diff(is_safe, prepend=False, append=False)).tolist()
    for start, stop in batched(edges, 2, strict=True):
        yield from (range(first, min(first + size, stop)) for first in range(start, stop, size))
