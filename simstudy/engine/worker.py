"""The code that runs on a worker: it prepares a group of cells, and simulates a range of its replicates."""

import math
import pickle
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import cloudpickle
import numpy as np
from threadpoolctl import threadpool_limits

from simstudy.engine.environment import format_version_differences, get_installed_versions
from simstudy.engine.errors import Refusal, UserCodeError
from simstudy.engine.incidents import IncidentGroup, group_incidents
from simstudy.engine.repeats import IS_REPEAT_REQUIRED
from simstudy.engine.store.variables import ReplicateOutcome
from simstudy.engine.study import Cell, OutputBatch, PreparedCell, Simulator

# Compiled code returns this often, so that a worker stays responsive and a task meets its time limit.
SLICE_SECONDS = 0.25


@dataclass(frozen=True)
class WorkItem:
    """A job: rows of a group over a range of replicates. With `cells`, the group is prepared first."""

    group_index: int
    rows: tuple[int, ...]
    start: int
    stop: int
    cells: Sequence[Cell] | None = None
    # Seconds for one replicate, if known.
    cost: float | None = None
    # Whether the determinism check must repeat the first replicate, even if that is slow.
    is_repeat_required: bool = False
    # How many runs were stopped while this job was overdue, and the longest that it had then run.
    interruptions: int = 0
    wasted_seconds: float = 0

    @classmethod
    def from_cells(cls, group_index: int, cells: Sequence[Cell], replicates: range) -> WorkItem:
        """Return a job that prepares `cells` and simulates `replicates` of all of them."""
        return cls(group_index, tuple(range(len(cells))), replicates.start, replicates.stop, cells)

    @property
    def key(self) -> tuple[int, tuple[int, ...], int]:
        """Identifies the job across retries."""
        return self.group_index, self.rows, self.start


@dataclass
class WorkResult:
    """The part of a job that finished in time. `values` has the outputs and "outcome", by row."""

    rows: tuple[int, ...]
    start: int
    stop: int
    values: dict[str, np.ndarray] = field(default_factory=dict)
    incident_groups: dict[int, list[IncidentGroup]] = field(default_factory=dict)
    seconds: np.ndarray | None = None
    cost: float | None = None
    elapsed: float = 0
    prepare_seconds: float = 0
    # After preparing: each cell's result with True in place of its plan, and the pickled plans.
    prepared: list[PreparedCell] | None = None
    plans: bytes = b""

    @property
    def value_count(self) -> int:
        return sum(values.size for values in self.values.values())


@dataclass(frozen=True)
class Task:
    """Jobs to execute in order. Work that remains after `seconds` is skipped."""

    jobs: Sequence[WorkItem]
    seconds: float = math.inf


_unpickle_simulator = lru_cache(maxsize=2)(pickle.loads)
_unpickle_plans = lru_cache(maxsize=4)(pickle.loads)


def execute_task(
    worker: str, versions: Mapping[str, str], pickled_simulator: bytes, plans: bytes, pickled_task: bytes
) -> bytes:
    """Return a pickled list of `WorkResult`, or a pickled `Refusal`. Dask treats the pickles as bytes."""
    try:
        if differences := format_version_differences(versions, get_installed_versions(versions)):
            raise Refusal(
                f"worker {worker} differs from the driver ({differences}): install the same versions"
            )
        simulator = _unpickle_simulator(pickled_simulator)
        with threadpool_limits(1) if simulator.runs_user_code else nullcontext():
            return pickle.dumps(_execute_jobs(simulator, plans, pickle.loads(pickled_task)), protocol=5)
    except Refusal as error:
        # The driver may be unable to unpickle a subclass's own attributes, so only the category is kept.
        error_type = UserCodeError if isinstance(error, UserCodeError) else Refusal
        return pickle.dumps(error_type(str(error)))


def _execute_jobs(simulator: Simulator, plans: bytes, task: Task) -> list[WorkResult]:
    results: list[WorkResult] = []
    deadline = time.perf_counter() + task.seconds
    for job in task.jobs:
        started_at = time.perf_counter()
        if results and started_at > deadline:
            break
        if job.cells is None:
            result = _simulate_job(simulator, _unpickle_plans(plans), job, task.seconds)
        else:
            prepared = simulator.prepare_cells(job.cells)
            prepare_seconds = time.perf_counter() - started_at
            new_plans = [cell.plan for cell in prepared]
            runnable_rows = tuple(row for row in job.rows if new_plans[row] is not None)
            result = _simulate_job(simulator, new_plans, replace(job, rows=runnable_rows), task.seconds / 2)
            result.prepared = [replace(cell, plan=None if cell.plan is None else True) for cell in prepared]
            result.plans, result.prepare_seconds = cloudpickle.dumps(new_plans), prepare_seconds
        result.elapsed = time.perf_counter() - started_at
        results.append(result)
    return results


def _simulate_job(simulator: Simulator, plans: Sequence[Any], job: WorkItem, seconds: float) -> WorkResult:
    """Simulate in slices, until the job is complete or `seconds` have elapsed."""
    if not job.rows or job.start == job.stop:
        return WorkResult((), job.start, job.stop)
    row_plans, block_size = [plans[row] for row in job.rows], simulator.block_size
    batches: list[tuple[int, OutputBatch]] = []
    start, cost, deadline = job.start, job.cost, time.perf_counter() + seconds
    # Without a known cost, slices start at one replicate and grow by a bounded factor.
    max_count = math.inf if cost else 1
    while start < job.stop and (not batches or time.perf_counter() < deadline):
        count = max(int(min(min(SLICE_SECONDS, seconds) / (cost or 1), max_count)), 1)
        stop = min(math.ceil((start + count) / block_size) * block_size, job.stop)
        started_at = time.perf_counter()
        with IS_REPEAT_REQUIRED.set(job.is_repeat_required and not batches):
            batches.append((start, simulator.simulate_replicates(row_plans, range(start, stop))))
        measured_cost = max(time.perf_counter() - started_at, 1e-9) / (stop - start)
        # A short final slice is mostly overhead, so it may only lower the cost.
        cost = min(cost, measured_cost) if cost and stop - start < count else measured_cost
        start, max_count = stop, max(32 * (stop - start), max_count)
    return _merge_batches(batches, WorkResult(job.rows, job.start, start, cost=cost))


def _merge_batches(batches: list[tuple[int, OutputBatch]], result: WorkResult) -> WorkResult:
    shape = (len(result.rows), result.stop - result.start)
    outcome = np.full(shape, ReplicateOutcome.COMPLETED.value, dtype=np.int8)
    for start, batch in batches:
        for name, values in batch.outputs.items():
            if name not in result.values:
                result.values[name] = np.full(shape, math.nan)
            result.values[name][:, start - result.start :][:, : values.shape[1]] = values
        if batch.seconds is not None:
            result.seconds = batch.seconds + (0 if result.seconds is None else result.seconds)
    if "outcome" in result.values:
        raise UserCodeError("output name 'outcome' is reserved by the dataset: rename it")
    result.incident_groups = group_incidents(incident for _, batch in batches for incident in batch.incidents)
    for row, groups in result.incident_groups.items():
        for group in groups:
            if group.kind == "error":
                outcome[row, np.array(group.replicates) - result.start] = ReplicateOutcome.FAILED.value
    if result.incident_groups:
        for values in result.values.values():
            values[outcome == ReplicateOutcome.FAILED.value] = math.nan
    result.values["outcome"] = outcome
    return result
