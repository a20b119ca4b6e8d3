"""Crash isolation and task sizing, on a fake pool that executes tasks in the calling thread."""

import pickle
from collections import deque
from dataclasses import replace

import cloudpickle
import numpy as np
import pytest

from simstudy.engine.cluster.pool import FinishedTask
from simstudy.engine.run import session, sizing
from simstudy.engine.run.crashes import MAX_WORKER_CRASHES, execute_jobs
from simstudy.engine.run.dispatch import LARGE_CLUSTER_THREADS, SPLIT_FACTOR, split_job
from simstudy.engine.store.variables import ReplicateOutcome
from simstudy.engine.worker import WorkItem, WorkResult, execute_task
from tests.engine.fake_study import FakeStudy, assert_datasets_equal, run_study

CONFIG = {"replicates": 300, "n": [1, 2], "estimators": {"plain": {}, "shifted": {"shift": 1}}}


class FakePool:
    """One worker. A job for which `causes_crash` is true fails every task in flight, as on a real worker."""

    is_adaptive = False

    def __init__(self, causes_crash=lambda job: False, thread_count=2, cost=0.01):
        self.causes_crash, self.thread_count, self.cost = causes_crash, thread_count, cost
        self.simulator = FakeStudy(replicates=1).simulator
        self.in_flight, self.crashed = deque(), deque()
        self.submitted_jobs, self.max_in_flight = [], 0

    def __len__(self):
        return len(self.in_flight) + len(self.crashed)

    def submit_task(self, task, plans=b""):
        self.in_flight.append((task, plans))
        self.submitted_jobs += task.jobs
        self.max_in_flight = max(self.max_in_flight, len(self))

    def wait_for_task(self):
        if not self.crashed and self.in_flight and any(map(self.causes_crash, self.in_flight[0][0].jobs)):
            self.crashed, self.in_flight = self.in_flight, deque()
        if self.crashed:
            return FinishedTask(self.crashed.popleft()[0], [], crash_count=1)
        if not self.in_flight:
            return None
        task, plans = self.in_flight.popleft()
        # Without a time limit and with a fixed cost, the schedule does not depend on the machine's speed.
        pickled_task = cloudpickle.dumps(replace(task, seconds=np.inf))
        results = pickle.loads(execute_task("fake", {}, pickle.dumps(self.simulator), plans, pickled_task))
        return FinishedTask(task, [replace(result, cost=self.cost, elapsed=0) for result in results])

    def cancel_tasks(self):
        self.in_flight.clear()
        self.crashed.clear()

    def start_cluster(self):
        pass

    def release_plans(self, plans):
        pass

    close = cancel_tasks


@pytest.fixture
def run_on_pool(monkeypatch, tmp_path_factory):
    def run(pool, **config):
        monkeypatch.setattr(session, "WorkerPool", lambda *arguments: pool)
        return run_study(tmp_path_factory.mktemp("store") / "study.zarr", **CONFIG | config)

    return run


def includes_replicate(job, group_index=1, row=1, replicate=37):
    return job.group_index == group_index and row in job.rows and job.start <= replicate < job.stop


def make_jobs(count):
    study = FakeStudy(replicates=1)
    cells = study.list_cells(study.build_design(None))
    return [WorkItem.from_cells(index, cells, range(2)) for index in range(count)]


@pytest.mark.parametrize("thread_count", [1, 2, LARGE_CLUSTER_THREADS])
def test_run_loses_only_crashing_replicate(run_on_pool, thread_count):
    dataset = run_on_pool(FakePool(includes_replicate, thread_count))
    assert np.argwhere(dataset.outcome.values != ReplicateOutcome.COMPLETED).tolist() == [[1, 1, 37]]
    assert dataset.outcome.values[1, 1, 37] == ReplicateOutcome.LOST


def test_run_loses_nothing_when_crashes_need_concurrent_tasks(run_on_pool):
    pool = FakePool(lambda job: includes_replicate(job) and (len(pool) > 1 or job.stop - job.start > 1))
    assert_datasets_equal(run_on_pool(pool), run_on_pool(FakePool()))


def test_run_marks_group_unrunnable_when_preparing_crashes(run_on_pool):
    dataset = run_on_pool(FakePool(lambda job: job.group_index == 0))
    assert dataset.completed.values.tolist() == [[0, 0], [300, 300]]
    assert "preparing this cell" in dataset.note.values[0, 0]


def test_run_sizes_tasks_by_cost_and_bounds_tasks_in_flight(run_on_pool, monkeypatch):
    monkeypatch.setattr(sizing, "TASK_VALUES", 200)
    pool = FakePool(cost=sizing.TASK_SECONDS / 32)
    run_on_pool(pool, replicates=1000)
    sizes = [job.stop - job.start for job in pool.submitted_jobs if job.cells is None]
    assert max(sizes) == np.median(sizes) == 33
    assert sum(sizes) == 2 * (1000 - 100)
    assert pool.max_in_flight == 2 * pool.thread_count


def test_execute_jobs_fails_only_crashing_job():
    pool = FakePool(lambda job: job.group_index == 2)
    results = list(execute_jobs(pool, make_jobs(20)))
    assert sorted(job.group_index for job, _ in results) == list(range(20))
    assert [job.group_index for job, result in results if result is None] == [2]
    assert sum(job.group_index == 2 for job in pool.submitted_jobs) == 1 + MAX_WORKER_CRASHES


def test_execute_jobs_retries_nothing_when_max_crashes_is_zero():
    pool = FakePool(lambda job: job.group_index == 0)
    assert [result for _, result in execute_jobs(pool, make_jobs(2), max_crashes=0)] == [None, None]
    assert len(pool.submitted_jobs) == 2


def test_split_job_partitions_replicates_at_unit_boundaries():
    parts = list(split_job(WorkItem(0, (0, 1), 13, 995), unit=10))
    assert 1 < len(parts) <= SPLIT_FACTOR
    assert [index for part in parts for index in range(part.start, part.stop)] == list(range(13, 995))
    assert all(part.start % 10 == 0 for part in parts[1:])


def test_split_job_within_one_unit_partitions_rows():
    assert [part.rows for part in split_job(WorkItem(0, (0, 2, 5), 10, 20), unit=10)] == [(0,), (2,), (5,)]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        pytest.param((1 / 200, 1, 2), 101, id="target duration"),
        pytest.param((60, 1, 2), 1, id="slow replicate"),
        pytest.param((1 / 200, 1, 100), 401, id="large cluster"),
        pytest.param((1e-9, 1024, 2), 1024, id="task memory limit"),
        pytest.param((1e-9, 1024, 1024), 32, id="total memory limit"),
        pytest.param((1 / 200, 1, 2, 40), 41, id="little work left"),
        pytest.param((1 / 200, 1, 2, 1), 11, id="shrinks at most tenfold"),
    ],
)
def test_compute_task_size(arguments, expected):
    assert sizing.compute_task_size(*arguments) == expected


@pytest.mark.parametrize(("job_seconds", "expected"), [(0, [1, 4, 16, 64, 256, 256]), (1, [1] * 6)])
def test_job_batcher_grows_only_for_short_jobs(job_seconds, expected):
    batcher, pending, sizes = sizing.JobBatcher(), deque(range(10_000)), []
    for _ in expected:
        sizes.append(len(batcher.take_batch(pending, 2)))
        batcher.update_batch_size([WorkResult((0,), 0, 1, elapsed=job_seconds)] * sizes[-1], 2)
    assert sizes == expected
