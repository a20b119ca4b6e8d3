"""Attributes worker crashes to jobs, by retrying each affected job with no other task in flight."""

import math
from collections import Counter, deque
from collections.abc import Iterable, Iterator

from simstudy.engine.cluster.pool import FinishedTask, WorkerPool
from simstudy.engine.run.sizing import JobBatcher, get_task_seconds
from simstudy.engine.worker import Task, WorkItem, WorkResult

MAX_WORKER_CRASHES = 2
# Each thread has its next task queued while it runs one.
TASKS_PER_THREAD = 2
# An adaptive cluster aims at 5 s of queued work for each worker, so it grows only if it sees more.
ADAPTIVE_QUEUE_SECONDS = 15


class CrashIsolator:
    """Decides when `pool` may take a task, and runs the retries of crashed jobs.

    A worker crash fails every task on that worker, so it counts against a job only if no other task was in
    flight. While a retry is pending, the pool drains and takes no new task.
    """

    def __init__(self, pool: WorkerPool, max_crashes: int = MAX_WORKER_CRASHES) -> None:
        self._pool, self._max_crashes = pool, max_crashes
        self._isolation_queue: list[tuple[WorkItem, bytes]] = []
        self._isolated_job: WorkItem | None = None
        self._crash_counts: Counter[object] = Counter()

    @property
    def is_busy(self) -> bool:
        return bool(self._isolation_queue or len(self._pool))

    @property
    def has_capacity(self) -> bool:
        if self._isolation_queue or self._isolated_job:
            return False
        thread_count, tasks_per_thread = self._pool.thread_count, float(TASKS_PER_THREAD)
        if self._pool.is_adaptive:
            tasks_per_thread = max(tasks_per_thread, ADAPTIVE_QUEUE_SECONDS / get_task_seconds(thread_count))
        return len(self._pool) < tasks_per_thread * thread_count

    def retry_in_isolation(self, job: WorkItem, plans: bytes = b"") -> bool:
        """Queue a crashed job. Return False instead if it has crashed `max_crashes` workers in isolation."""
        if self._crash_counts[job.key] >= self._max_crashes:
            return False
        self._isolation_queue.append((job, plans))
        self._isolation_queue.sort(key=lambda entry: entry[0].start)
        return True

    def wait_for_task(self) -> FinishedTask | None:
        """Submit the next retry if the pool is empty, then call `WorkerPool.wait_for_task`."""
        if self._isolation_queue and not len(self._pool):
            self._isolated_job, plans = self._isolation_queue.pop(0)
            self._pool.submit_task(Task([self._isolated_job]), plans)
        finished = self._pool.wait_for_task()
        if finished and self._isolated_job:
            self._crash_counts[self._isolated_job.key] += finished.crash_count
            self._isolated_job = None
        return finished


def execute_jobs(
    pool: WorkerPool,
    jobs: Iterable[WorkItem],
    max_crashes: int = MAX_WORKER_CRASHES,
    task_seconds: float = math.inf,
) -> Iterator[tuple[WorkItem, WorkResult | None]]:
    """Yield each job with its result, or with None if it crashes workers. Nothing is stored.

    Parameters
    ----------
    pool : WorkerPool
    jobs : iterable of WorkItem
        Jobs that prepare their own cells, with distinct `group_index`.
    max_crashes : int
        The crashes in isolation after which a job fails. With 0, no job is retried.
    task_seconds : float
        The time limit of each task. If finite, a result may cover only the start of its job.
    """
    pending, batcher, isolator = deque(jobs), JobBatcher(), CrashIsolator(pool, max_crashes)
    try:
        while pending or isolator.is_busy:
            while pending and isolator.has_capacity:
                pool.submit_task(Task(batcher.take_batch(pending, pool.thread_count), task_seconds))
            if (finished := isolator.wait_for_task()) is None:
                continue
            if finished.crash_count:
                for job in finished.task.jobs:
                    if not isolator.retry_in_isolation(job):
                        yield job, None
            else:
                batcher.update_batch_size(finished.results, pool.thread_count)
                pending.extend(finished.task.jobs[len(finished.results) :])
                yield from zip(finished.task.jobs, finished.results, strict=False)
    finally:
        pool.cancel_tasks()
