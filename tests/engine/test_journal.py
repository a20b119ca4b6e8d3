"""Finished work survives stops. The pool is simulated, with a clock that user code advances."""

import pickle
import time
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import cloudpickle
import numpy as np
import pytest

from simstudy.engine.cluster.pool import FinishedTask
from simstudy.engine.errors import StoreConflictError
from simstudy.engine.halts import OutOfTime
from simstudy.engine.run import checks, dispatch, in_flight, recorder, replay_check, session
from simstudy.engine.run.status import read_status
from simstudy.engine.store import open_dataset
from simstudy.engine.store.manifest import JOURNAL_PREFIX
from simstudy.engine.worker import execute_task
from tests.engine.fake_study import assert_datasets_equal, run_study

CONFIG = {"replicates": 60, "processes": True, "estimators": {"plain": {}, "flaky": {"fail_every": 7}}}


class Killed(BaseException):
    """Ends a run without any cleanup."""


class SimulatedPool:
    """Threads that take tasks in order. `get_seconds` gives the duration of a replicate."""

    is_adaptive = False

    def __init__(self, get_seconds, thread_count=2):
        self.get_seconds, self.thread_count = get_seconds, thread_count
        self.now, self.calls, self.stopped_count = 0.0, Counter(), 0

    def open(self, simulator, seconds, stop_error):
        self.simulator, self.deadline, self.stop_error = simulator, self.now + seconds, stop_error
        self.running, self.queued = [], []
        return self

    def __len__(self):
        return len(self.running) + len(self.queued)

    def submit_task(self, task, plans=b""):
        self.queued.append((task, plans))

    def wait_for_task(self):
        while self.queued and len(self.running) < self.thread_count:
            self.running.append(self._start_task(*self.queued.pop(0)))
        if self.now >= self.deadline:
            self.stopped_count += sum(r.stop - r.start for _, task in self.running for r in task.results)
            raise self.stop_error
        self.running.sort(key=lambda entry: entry[0])
        if self.running and self.running[0][0] <= self.now + 1:
            self.now = max(self.now, self.running[0][0])
            return self.running.pop(0)[1]
        self.now += bool(self.running)
        return None

    def _start_task(self, task, plans):
        results, seconds = [], 0
        for job in task.jobs:
            if results and seconds > task.seconds:
                break
            stop, started_at = job.start, seconds
            while stop < job.stop and (stop == job.start or seconds < task.seconds):
                seconds, stop = seconds + self.get_seconds(stop), stop + 1
            self.calls.update(range(job.start, stop))
            pickled_task = cloudpickle.dumps(replace(task, jobs=[replace(job, stop=stop)], seconds=np.inf))
            (result,) = pickle.loads(execute_task("", {}, pickle.dumps(self.simulator), plans, pickled_task))
            cost = self.get_seconds(stop - 1) if stop > job.start else None
            results.append(replace(result, cost=cost, elapsed=seconds - started_at))
        return self.now + seconds, FinishedTask(task, results)

    def cancel_tasks(self):
        self.running, self.queued = [], []

    def start_cluster(self):
        pass

    def release_plans(self, plans):
        pass

    close = cancel_tasks


@pytest.fixture
def run_for(monkeypatch, store):
    """Return a function that runs for some simulated seconds, and returns the dataset or None."""

    def run(pool, seconds=np.inf, location=store, stop_error=OutOfTime, **config):
        clock = SimpleNamespace(monotonic=lambda: pool.now + 1)
        for module in (checks, dispatch, in_flight, recorder, replay_check):
            monkeypatch.setattr(module, "time", clock)
        monkeypatch.setattr(session, "WorkerPool", lambda _, sim, *rest: pool.open(sim, seconds, stop_error))
        try:
            return run_study(location, **CONFIG | config)
        except stop_error:
            return None

    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    return run


@pytest.fixture
def run_uninterrupted(run_for, tmp_path):
    return lambda **config: run_for(
        SimulatedPool(lambda _: 1e-3), location=tmp_path / str(time.time()), **config
    )


def make_pool(slow_replicates, slow_seconds=1000, seconds=1, thread_count=2):
    return SimulatedPool(lambda index: slow_seconds if index in slow_replicates else seconds, thread_count)


def list_journal_files(store):
    return sorted(store.glob(f"{JOURNAL_PREFIX}*"))


@pytest.mark.parametrize("stop_error", [OutOfTime, Killed])
@pytest.mark.parametrize("slow_replicate", [0, 5])
def test_replicates_after_slow_one_are_not_recomputed(
    run_for, run_uninterrupted, store, stop_error, slow_replicate
):
    pool = make_pool({slow_replicate})
    run_for(pool, 100, stop_error=stop_error)
    assert open_dataset(store).attempted.values.ravel().tolist() == [slow_replicate] * 2
    dataset = run_for(pool)
    assert pool.calls.total() == 60 + 2  # the interrupted replicate, and the replay
    assert_datasets_equal(dataset, run_uninterrupted())
    assert list_journal_files(store) == []


def test_stopped_runs_repeat_only_work_in_flight_and_one_check(run_for, run_uninterrupted):
    pool, run_count = make_pool(range(17, 300, 50), slow_seconds=100, seconds=5), 1
    config = {"replicates": 300, "estimators": {"plain": {}}}
    while (dataset := run_for(pool, 180, **config)).attempted.min() < 300:
        run_count += 1
    assert 5 < run_count < 9
    assert pool.calls.total() <= 300 + pool.stopped_count + run_count
    assert pool.stopped_count <= 2 * run_count
    assert_datasets_equal(dataset, run_uninterrupted(**config))


@pytest.mark.parametrize("thread_count", [1, 2, 4])
def test_replicates_too_slow_for_a_run_do_not_occupy_every_thread(run_for, thread_count):
    pool = make_pool({3, 4, 5, 6}, thread_count=thread_count)
    for _ in range(2 + 8 // thread_count):
        run_for(pool, 70)
    assert set(pool.calls) == set(range(60))


def test_saved_results_follow_grown_grid_and_stopping_rule(run_for, run_uninterrupted):
    pool = make_pool({5})
    run_for(pool, 100)
    rule = {"min": 10, "max": 80, "until": {"bias": {"absolute": 1e-3}}}
    estimators = {"new": {"shift": 2}, **CONFIG["estimators"]}
    config = {"n": [3, 4], "scenario": ["other", "base"], "estimators": estimators, "replicates": rule}
    assert_datasets_equal(run_for(make_pool(()), **config), run_uninterrupted(**config))


def test_saved_results_beyond_lowered_count_wait_for_later_run(run_for, run_uninterrupted):
    run_for(make_pool({5}), 100)
    assert_datasets_equal(run_for(make_pool(()), replicates=20), run_uninterrupted(replicates=20))
    assert_datasets_equal(run_for(pool := make_pool(())), run_uninterrupted())
    assert max(pool.calls) < 20


@pytest.mark.parametrize("slow_replicate", [0, 5])
@pytest.mark.parametrize("change", [{"drift": 100}, {"seed": 2}, {"drift": 1, "code": {"plain": "edited"}}])
def test_redo_discards_saved_results(run_for, run_uninterrupted, slow_replicate, change):
    run_for(make_pool({slow_replicate}), 100)
    assert_datasets_equal(run_for(make_pool(()), redo=True, **change), run_uninterrupted(**change))


def test_untracked_change_is_detected_when_only_journal_has_results(run_for):
    run_for(make_pool({0}), 100)
    with pytest.raises(StoreConflictError, match="not reproduced"):
        run_for(make_pool(()), drift=100)


def test_journal_file_from_before_redo_is_ignored(run_for, run_uninterrupted, store):
    run_for(make_pool({5}), 100)
    contents = {path: path.read_bytes() for path in list_journal_files(store)}
    run_for(make_pool(()), replicates=5, drift=100, redo=True)
    for path, content in contents.items():
        path.write_bytes(content)
    assert_datasets_equal(run_for(make_pool(()), drift=100), run_uninterrupted(drift=100))


def test_corrupt_journal_file_is_ignored(run_for, run_uninterrupted, store):
    run_for(make_pool({5}), 100)
    for path in list_journal_files(store):
        content = path.read_bytes()
        path.write_bytes(content[:-20] + bytes(8) + content[-12:])
    assert_datasets_equal(run_for(make_pool(())), run_uninterrupted())


@pytest.mark.parametrize("stop_error", [OutOfTime, Killed])
def test_replay_after_edit_advances_in_every_short_run(run_for, store, stop_error):
    config = {"replicates": 4, "n": [1, 2, 3], "accept_edit": True}
    run_for(make_pool(()), **config)
    pool, config = make_pool((), seconds=10), config | {"code": {"plain": "edited"}}
    assert run_for(pool, 25, stop_error=stop_error, **config) is None
    assert read_status(store, {}).state == "stopped"
    for _ in range(3):
        run_for(pool, 25, stop_error=stop_error, **config)
    assert read_status(store, {}).state == "complete"
    assert pool.calls.total() == 12 + pool.stopped_count


def test_remembered_replay_does_not_cover_further_edit(run_for):
    config = {"replicates": 4, "accept_edit": True}
    run_for(make_pool(()), **config)
    run_for(make_pool((), seconds=10), 15, code={"plain": "first"}, **config)
    run_for(pool := make_pool(()), code={"plain": "second"}, **config)
    assert sorted(pool.calls) == [0, 1, 2, 3]


def test_run_that_fits_one_replicate_keeps_pilot(run_for):
    dataset = run_for(make_pool((), seconds=10), 12, estimators={"plain": {}})
    assert dataset.attempted.item() == 2


def test_run_names_replicate_that_it_waits_for(run_for, capsys):
    run_for(make_pool({5}), 70, quiet=False)
    assert "Waiting for replicate 5 of n=4, estimator=plain and 1 more cell: 31 s" in capsys.readouterr().err
