"""A cluster that starts on first use, and serves any number of studies until it is closed."""

import time
from contextlib import ExitStack
from typing import Any

from dask.utils import format_time

from simstudy.engine.cluster.options import ClusterOptions
from simstudy.engine.halts import ClusterError
from simstudy.engine.progress import ProgressReporter
lazy from simstudy.engine.cluster.connect import Connection

THREAD_COUNT_POLL_SECONDS = 1
WORKER_WAIT_NOTICE_SECONDS = 3
MAX_NOTICE_INTERVAL_SECONDS = 1800


class Cluster:
    """Owns the connection to the workers.

    Attributes
    ----------
    thread_count : int
        The number of worker threads at the last poll, at least 1.
    """

    def __init__(self, options: ClusterOptions, progress: ProgressReporter) -> None:
        self._options, self._progress = options, progress
        self._stack = ExitStack()
        self._connection: Connection | None = None
        self._needs_processes = False
        self._polled_at = self._wait_started_at = time.monotonic()
        self._notice_seconds: float = WORKER_WAIT_NOTICE_SECONDS
        self.thread_count = options.local_workers if options.is_local else 1

    @property
    def is_local(self) -> bool:
        return self._options.is_local

    @property
    def is_adaptive(self) -> bool:
        """Whether the caller's cluster scales with the queued work. Dask has no public attribute for this."""
        return getattr(getattr(self._options.client, "cluster", None), "_adaptive", None) is not None

    def require_processes(self) -> None:
        """Use single-threaded workers from now on, restarting a cluster that was started without them."""
        if not self._needs_processes:
            self.close()
            self._needs_processes = True

    def connect(self) -> Any:
        """Return the dask client, starting the cluster if necessary."""
        if self._connection is None:
            self._connection = self._stack.enter_context(
                self._options.connect(self._needs_processes, self._progress.log_message)
            )
            self._wait_started_at = time.monotonic()
        return self._connection.client

    def supervise_workers(self) -> None:
        """Replace dead workers and update `thread_count`. Call this frequently while tasks are in flight."""
        client = self.connect()
        assert self._connection is not None
        self._connection.replace_dead_workers()
        now = time.monotonic()
        if self._options.is_local or now - self._polled_at < THREAD_COUNT_POLL_SECONDS:
            return
        try:
            thread_counts, running = client.nthreads(), client.sync(client.scheduler.ncores_running)
        except (OSError, RuntimeError) as error:
            raise ClusterError(f"lost the connection to the scheduler: {error}") from None
        self._polled_at, self.thread_count = now, max(sum(thread_counts.values()), 1)
        paused = sorted(thread_counts.keys() - running.keys())
        if thread_counts and not paused:
            self._wait_started_at, self._notice_seconds = now, WORKER_WAIT_NOTICE_SECONDS
        elif (seconds := now - self._wait_started_at) > self._notice_seconds:
            self._notice_seconds = seconds + min(max(3 * seconds, 60), MAX_NOTICE_INTERVAL_SECONDS)
            if paused:
                subject = f"{len(paused)} paused workers, such as {paused[0]}"
                detail = "Dask pauses a worker near its memory limit: raise its --memory-limit."
            else:
                subject, detail = "workers to join", self._connection.describe_wait()
            self._progress.log_message(f"Waiting for {subject} ({format_time(seconds)}). {detail}".rstrip())

    def close(self) -> None:
        self._connection = None
        self._stack.close()
