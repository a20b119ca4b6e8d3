"""The tasks in flight: how many to allow, which have run for long, and when to retry interrupted ones."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from simstudy.engine.run import sizing
from simstudy.engine.worker import Task, WorkItem


@dataclass(frozen=True)
class Submission:
    task: Task
    submitted_at: float
    # The part of a thread that the task reserves.
    weight: float


class TaskTracker:
    """Tracks the submitted tasks, and the jobs that earlier runs were stopped in.

    An interrupted job may be too slow for any run of that length, and such jobs accumulate. So while there is
    other work they get at most half of the threads, and one that was interrupted twice also waits until this
    run has lasted twice as long as its longest attempt.

    Attributes
    ----------
    interrupted_jobs : list of WorkItem
        The interrupted jobs that have not been submitted.
    """

    def __init__(self) -> None:
        self._submissions: dict[int, Submission] = {}
        self._load = 0.0
        self._retry_count = 0
        self._started_at = time.monotonic()
        self.interrupted_jobs: list[WorkItem] = []

    @property
    def oldest(self) -> Submission | None:
        return next(iter(self._submissions.values()), None)

    @property
    def has_required_repeat(self) -> bool:
        return any(job.is_repeat_required for item in self._submissions.values() for job in item.task.jobs)

    def has_free_thread(self, thread_count: int) -> bool:
        return self._load < thread_count

    def add_task(self, task: Task, is_short: bool) -> None:
        """A short task shares its thread with a queued one. Behind a long one, that could wait for hours."""
        submission = Submission(task, time.monotonic(), 0.5 if is_short else 1)
        self._submissions[id(task)] = submission
        self._load += submission.weight
        self._retry_count += task.jobs[0].interruptions > 0

    def remove_task(self, task: Task) -> None:
        if submission := self._submissions.pop(id(task), None):
            self._load -= submission.weight
            self._retry_count -= task.jobs[0].interruptions > 0

    def take_interrupted_job(self, thread_count: int, has_other_work: bool) -> WorkItem | None:
        """Remove and return the next interrupted job, if one may start now."""
        if not self.interrupted_jobs or (has_other_work and self._retry_count >= max(thread_count // 2, 1)):
            return None
        elapsed = time.monotonic() - self._started_at
        for index, job in enumerate(self.interrupted_jobs):
            if not has_other_work or job.interruptions == 1 or elapsed > 2 * job.wasted_seconds:
                return self.interrupted_jobs.pop(index)
        return None

    def list_unfinished_jobs(self, thread_count: int, block_size: int) -> Iterator[WorkItem]:
        """Yield the jobs that the next run should treat as interrupted, if this one stopped now."""
        yield from self.interrupted_jobs
        now = time.monotonic()
        for submission in self._submissions.values():
            seconds = now - submission.submitted_at
            is_overdue = seconds > 2 * sizing.get_task_seconds(thread_count)
            for job in submission.task.jobs:
                if job.group_index < 0 or job.start == job.stop or not (is_overdue or job.interruptions):
                    continue
                yield replace(
                    job,
                    # A job that prepares its cells has an open-ended range.
                    stop=job.stop if job.cells is None else min(job.stop, job.start + block_size),
                    interruptions=job.interruptions + is_overdue,
                    wasted_seconds=max(job.wasted_seconds, seconds),
                )
