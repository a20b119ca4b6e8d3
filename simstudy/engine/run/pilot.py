"""Times a few replicates of each group on one worker, and extrapolates to the remaining work."""

import math
import random
import statistics
import time
from collections.abc import Sequence
from contextlib import closing, suppress

import numpy as np
from dask.system import CPU_COUNT

from simstudy.engine.cluster.lifecycle import Cluster
from simstudy.engine.cluster.options import ClusterOptions
from simstudy.engine.cluster.pool import WorkerPool
from simstudy.engine.environment import get_study_versions
from simstudy.engine.halts import CancellationMonitor, OutOfTime
from simstudy.engine.labels import format_label
from simstudy.engine.progress import ProgressReporter
from simstudy.engine.run import sizing
from simstudy.engine.run.crashes import execute_jobs
from simstudy.engine.run.groups import CellGroup
from simstudy.engine.store.study_store import StudyStore
from simstudy.engine.study import Study
from simstudy.engine.worker import WorkItem, WorkResult

PILOT_SECONDS = 15
TIMEOUT_SECONDS = 90
SLOW_SECONDS = 0.2
# The driver's time to store one value and update the metrics, and the value's size on disk.
SECONDS_PER_VALUE = 5e-8
BYTES_PER_VALUE = 8
# Importing the libraries, and printing the summary.
FIXED_SECONDS = 2


class Pilot:
    """Times `groups` in random order. Inapplicable cells are marked in `store`, which is never committed."""

    def __init__(self, study: Study, store: StudyStore, groups: Sequence[CellGroup]) -> None:
        self._study, self._store, self._groups = study, store, groups
        self._task_seconds = min(max(PILOT_SECONDS / len(groups), 0.02), 0.2)
        self._startup_seconds = 0.0
        self.results: dict[int, WorkResult] = {}
        self.errors: dict[str, str] = {}

    @property
    def replicates_left(self) -> int:
        return sum(int(self._count_remaining(group).sum()) for group in self._groups)

    def time_groups(self) -> None:
        """Fill `results` and `errors`, for as many groups as the time limit allows."""
        cancellation, started_at = CancellationMonitor(TIMEOUT_SECONDS), time.monotonic()
        cluster = Cluster(ClusterOptions(1), ProgressReporter())
        pool = WorkerPool(cluster, self._study.simulator, get_study_versions(self._study), cancellation)
        with cancellation.install_handlers(), closing(cluster), closing(pool), suppress(OutOfTime):
            for group in random.Random(0).sample(self._groups, len(self._groups)):
                # A group's first call may be spent importing or compiling.
                elapsed = self._time_group(pool, group)
                if elapsed > max(2 * self._task_seconds, SLOW_SECONDS) or not self._startup_seconds:
                    self._startup_seconds = self._startup_seconds or time.monotonic() - started_at
                    self._time_group(pool, group)
                if time.monotonic() > started_at + self._startup_seconds + PILOT_SECONDS:
                    break

    def extrapolate_cost(self, workers: int) -> tuple[float, int]:
        """Return the seconds and the bytes that the remaining work needs on `workers` workers."""
        simulation_seconds, value_count, timed_count, prepare_seconds = 0.0, 0.0, 0, []
        for index, result in self.results.items():
            remaining = self._count_remaining(self._groups[index])
            prepare_seconds.append(result.prepare_seconds)
            if result.cost:
                outputs = (array for name, array in result.values.items() if name != "outcome")
                simulation_seconds += result.cost * remaining.max()
                value_count += sum(np.isfinite(array).mean() for array in outputs) * remaining.sum()
                timed_count += int(remaining.sum())
        scale = self.replicates_left / timed_count if timed_count else 0
        # Preparing holds the GIL, so it is serial within a process.
        process_count = workers if self._study.simulator.runs_user_code else math.ceil(workers / CPU_COUNT)
        seconds = (
            FIXED_SECONDS
            + self._startup_seconds
            + statistics.fmean(prepare_seconds) * len(self._groups) / process_count
        )
        seconds += scale * (simulation_seconds / workers + value_count * SECONDS_PER_VALUE)
        return float(seconds), int(value_count * scale * BYTES_PER_VALUE)

    def _count_remaining(self, group: CellGroup) -> np.ndarray:
        return np.asarray(
            self._store.cells.requested[group.cell_indices] - self._store.cells.attempted[group.cell_indices]
        )

    def _time_group(self, pool: WorkerPool, group: CellGroup) -> float:
        """Run one timed job of `group`, and return its duration in seconds."""
        remaining = self._count_remaining(group)
        stop = min(int(remaining.max()), sizing.get_max_replicates(len(remaining), 1))
        job = WorkItem(group.index, tuple(np.flatnonzero(remaining).tolist()), 0, stop, group.cells)
        ((_, result),) = execute_jobs(pool, [job], max_crashes=0, task_seconds=self._task_seconds)
        if result is None:
            self.errors.setdefault(self._store.describe_cell(group.cell_indices[0]), "it killed its worker")
            return 0
        self._record_result(group, result)
        return result.elapsed

    def _record_result(self, group: CellGroup, result: WorkResult) -> None:
        self.results[group.index] = result
        for row, incident_groups in result.incident_groups.items():
            for error in (incidents for incidents in incident_groups if incidents.kind == "error"):
                self.errors.setdefault(format_label(group.cells[result.rows[row]].labels[-1]), error.message)
        for cell, prepared in zip(group.cell_indices, result.prepared or [], strict=True):
            if prepared.plan is None:
                self._store.cells.mark_unrunnable(cell, prepared.note)
                self._store.cells.mark_finished(np.array([cell]))
