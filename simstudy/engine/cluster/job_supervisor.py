"""Keeps a number of worker jobs in a batch queue. dask-jobqueue does not resubmit a job that ends."""

import re
import shlex
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from simstudy.engine.cluster.connect import WorkerJoinTracker
from simstudy.engine.cluster.processes import MAX_STARTUP_FAILURES
from simstudy.engine.cluster.queues import Queue, QueueCommandError, run_queue_command
from simstudy.engine.halts import ClusterError
from simstudy.engine.store.backend import map_in_threads

MAX_LOG_LINES = 30
MAX_SUBMIT_DELAY_SECONDS = 300
# With no job in the queue, a submission that is rejected this often is taken for a mistake in the options.
MAX_INITIAL_REJECTIONS = 4
# A run with no job and no working queue ends after this long.
QUEUE_OUTAGE_SECONDS = 1800
# A job whose workers have all been gone for this long is on a node that hangs or is unreachable.
DISCONNECTED_SECONDS = 120
_TRANSIENT_REJECTION = re.compile(
    r"(?i)MaxSubmit|max_?jobs|jobs are allowed|timed out|unable to contact|temporar"
)


@dataclass
class _Job:
    handle: Any
    state: str = "submitted"
    unlisted_count: int = 0
    last_connected_at: float | None = None

    @property
    def number(self) -> str:
        return str(self.handle.job_id).split(".")[0]


class JobSupervisor:
    """Submits, replaces and cancels the jobs of one scheduler.

    Parameters
    ----------
    cluster : dask_jobqueue.JobQueueCluster
    queue : Queue
    job_count : int
        The number of jobs to keep in the queue.
    create_job : callable
        Returns an unsubmitted dask-jobqueue job with the given name.
    address : str
        The scheduler's address as the jobs use it, for messages.
    log_directory : Path
    log_message : callable
    """

    def __init__(
        self,
        cluster: Any,
        queue: Queue,
        job_count: int,
        create_job: Callable[[str], Any],
        address: str,
        log_directory: Path,
        log_message: Callable[[str], None],
    ) -> None:
        self._cluster, self._queue, self._job_count = cluster, queue, job_count
        self._create_job, self._address = create_job, address
        self._log_directory, self._log_message = log_directory, log_message
        self._join_tracker = WorkerJoinTracker()
        cluster.scheduler.add_plugin(self._join_tracker)
        self._names = (f"job{index}" for index in count())
        self._jobs: dict[str, _Job] = {}
        self._startup_failures = self._rejection_count = 0
        self._has_submitted = False
        self._listing_error = ""
        self._worker_counts = (0, 0)
        self._changed_at = self._polled_at = self._next_submit_at = self._healthy_at = time.monotonic()

    def replace_ended_jobs(self) -> None:
        """Submit one job if one is missing, and poll the queue if that is due. Call this frequently."""
        now = time.monotonic()
        worker_counts = len(self._join_tracker.names), len(self._cluster.scheduler.workers)
        if worker_counts != self._worker_counts:
            if worker_counts[0] > self._worker_counts[0]:
                self._startup_failures = 0
            self._worker_counts, self._changed_at = worker_counts, now
        if worker_counts[1] or (self._jobs and not self._listing_error):
            self._healthy_at = now
        if len(self._jobs) < self._job_count and now >= self._next_submit_at:
            self._submit_job()
        # The polling interval grows from 1 s to 60 s while the workers are unchanged.
        elif self._jobs and now - self._polled_at > min(max((now - self._changed_at) / 5, 1), 60):
            self._polled_at = now
            self._poll_queue()
            self._remove_ended_jobs()

    def describe_jobs(self) -> str:
        """Describe what the run is waiting for while it has no workers."""
        states = Counter(job.state or "listed" for job in self._jobs.values())
        summary = ", ".join(f"{count} {state}" for state, count in states.items()) or "none accepted"
        error = f" The queue cannot be listed: {self._listing_error}." if self._listing_error else ""
        return f"Jobs: {summary}. They connect to {self._address}.{error}"

    def cancel_jobs(self) -> None:
        map_in_threads(_cancel_job, self._jobs.values())

    def _submit_job(self) -> None:
        name = next(self._names)
        self._jobs[name] = job = _Job(self._create_job(name))
        try:
            self._cluster.sync(job.handle.start)
        except (RuntimeError, ValueError, OSError) as error:
            del self._jobs[name]
            self._handle_rejection(str(error).rstrip())
        else:
            self._has_submitted, self._rejection_count, self._changed_at = True, 0, time.monotonic()

    def _handle_rejection(self, reason: str) -> None:
        """Retry with backoff, and keep the other jobs: a site may limit each user's submissions."""
        now, self._rejection_count = time.monotonic(), self._rejection_count + 1
        may_recover = self._has_submitted or _TRANSIENT_REJECTION.search(reason)
        is_mistake = not may_recover and self._rejection_count >= MAX_INITIAL_REJECTIONS
        if is_mistake or now - self._healthy_at > QUEUE_OUTAGE_SECONDS:
            raise ClusterError(f"job submission failed {self._rejection_count} times: {reason}")
        self._next_submit_at = now + min(2 ** min(self._rejection_count - 1, 20), MAX_SUBMIT_DELAY_SECONDS)
        if self._rejection_count == 1:
            self._log_message(
                f"The queue rejected a job. Continuing with {len(self._jobs)}, and retrying: {reason}"
            )

    def _poll_queue(self) -> None:
        try:
            states = self._queue.list_jobs()
        except QueueCommandError as error:
            self._listing_error = str(error)
            if time.monotonic() - self._healthy_at > QUEUE_OUTAGE_SECONDS:
                raise ClusterError(
                    f"no worker is connected, and the queue cannot be listed: {error}"
                ) from None
            return
        self._listing_error = ""
        for job in self._jobs.values():
            job.state = states.get(job.number, "ended")
            job.unlisted_count = 0 if job.number in states else job.unlisted_count + 1

    def _remove_ended_jobs(self) -> None:
        """Cancel and forget the jobs that are stuck, disconnected, or missing from two listings."""
        now = time.monotonic()
        joined = {name.split("-")[0] for name in tuple(self._join_tracker.names)}
        workers = tuple(self._cluster.scheduler.workers.values())
        connected = {str(worker.name).split("-")[0] for worker in workers}
        for name, job in list(self._jobs.items()):
            if name in connected or (name in joined and job.last_connected_at is None):
                job.last_connected_at = now
            is_disconnected = now - (job.last_connected_at or now) > DISCONNECTED_SECONDS
            has_ended = job.unlisted_count >= 2 or re.search(self._queue.stuck_pattern, job.state)
            if name in connected or not (has_ended or is_disconnected):
                continue
            _cancel_job(self._jobs.pop(name))
            self._startup_failures += name not in joined
            if self._startup_failures >= max(MAX_STARTUP_FAILURES, self._job_count):
                raise ClusterError(
                    f"{self._startup_failures} consecutive jobs ended before joining the scheduler at "
                    f"{self._address}. If the nodes cannot reach it, set `interface` under `options`. "
                    f"Job {job.handle.job_id} (state: {job.state}) {self._format_job_log(job)}"
                )

    def _format_job_log(self, job: _Job) -> str:
        id_pattern = re.compile(rf"(?<!\d){re.escape(job.number)}(?!\d)")
        lines = []
        for path in sorted(self._log_directory.iterdir()):
            if id_pattern.search(path.name) and path.is_file():
                lines += path.read_text(errors="replace").splitlines()[-MAX_LOG_LINES:]
        return "\n".join(["logged:", *lines]) if lines else f"left no log in {self._log_directory}."


def _cancel_job(job: _Job) -> None:
    if job.handle.job_id:
        with suppress(QueueCommandError):  # it has ended, or else ends when it cannot reach the scheduler
            run_queue_command([*shlex.split(job.handle.cancel_command), job.handle.job_id])
