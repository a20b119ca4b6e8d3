"""Dask clients for a local cluster and for an existing scheduler."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import dask
from distributed import Client, LocalCluster, Scheduler, SchedulerPlugin, Security
from distributed.utils import silence_logging_cmgr
from threadpoolctl import threadpool_limits

from simstudy.engine.cluster.processes import WorkerProcessGroup
from simstudy.engine.errors import InvalidArgumentError

# For schedulers that simstudy starts. The driver retries crashed tasks, and no HTTP routes are served.
DASK_SETTINGS = {
    "distributed.scheduler.allowed-failures": 0,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    # Dask's self-monitoring takes the GIL from the replicates fifty times a second.
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.system-monitor.disk": False,
    "distributed.admin.large-graph-warning-threshold": "10GB",
}
# Dask logs tracebacks at every level when a cluster is closed with tasks in flight.
SILENT_LOG_LEVEL = logging.CRITICAL + 1
# On one machine a dead process closes its sockets, so a missed heartbeat only indicates a heavy load.
_LOCAL_SETTINGS = {
    **DASK_SETTINGS,
    "distributed.scheduler.worker-ttl": None,
    "distributed.comm.timeouts.tcp": "5h",
}
_LOOPBACK = {"host": "127.0.0.1", "protocol": "tls://", "dashboard_address": "127.0.0.1:0"}


class Connection(NamedTuple):
    client: Client
    # Called frequently while tasks are in flight.
    replace_dead_workers: Callable[[], None] = lambda: None
    # Says more about why there are no workers.
    describe_wait: Callable[[], str] = str


def silence_event_loop(cluster: Any) -> None:
    """Keep the cluster's own event loop from reporting the futures that it abandons when it closes."""
    cluster.loop.asyncio_loop.set_exception_handler(lambda loop, context: None)


class WorkerJoinTracker(SchedulerPlugin):
    """Records the name of every worker that joins."""

    def __init__(self) -> None:
        self.names: set[str] = set()

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        self.names.add(str(scheduler.workers[worker].name))


@contextmanager
def start_local_cluster(worker_count: int, processes: WorkerProcessGroup | None) -> Iterator[Connection]:
    """Start a scheduler on loopback with TLS. Its workers are `processes`, or else threads."""
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_LOCAL_SETTINGS))
        stack.enter_context(threadpool_limits(1))
        security = Security.temporary()
        cluster = LocalCluster(
            n_workers=0 if processes else 1,
            threads_per_worker=worker_count,
            processes=False,
            memory_limit=0,
            security=security,
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=SILENT_LOG_LEVEL,
            **_LOOPBACK,
        )
        stack.enter_context(cluster)
        silence_event_loop(cluster)
        stack.callback(_close_threaded_workers, cluster)
        # Fetching directly from a process that has just died would block until a timeout.
        client = stack.enter_context(Client(cluster, set_as_default=False, direct_to_workers=not processes))
        if processes is None:
            yield Connection(client)
            return
        stack.callback(processes.close)
        cluster.scheduler.add_plugin(tracker := WorkerJoinTracker())
        processes.configure_workers(_build_worker_config(cluster.scheduler_address, security))
        yield Connection(client, lambda: processes.replace_dead_workers(tracker.names))


def _close_threaded_workers(cluster: LocalCluster) -> None:
    """Close the threaded workers without waiting for replicates in progress."""
    for worker in cluster.workers.values():
        cluster.sync(worker.close, executor_wait=False)


def _build_worker_config(address: str, security: Security) -> dict[str, Any]:
    tls = {name: getattr(security, name) for name in ("tls_ca_file", "tls_worker_key", "tls_worker_cert")}
    options = {**_LOOPBACK, "memory_limit": 0, "dashboard": False}
    return {"address": address, "tls": tls, "settings": _LOCAL_SETTINGS, "options": options}


@contextmanager
def connect_to_scheduler(scheduler: str) -> Iterator[Connection]:
    """Connect by address or scheduler file. TLS is set up through dask's own configuration."""
    is_file = ":" not in scheduler or Path(scheduler).is_file()
    if is_file and not Path(scheduler).is_file():
        raise InvalidArgumentError(
            f"scheduler must be a file or an address such as tcp://host:8786, got {scheduler!r}"
        )
    try:
        client = Client(**{"scheduler_file" if is_file else "address": scheduler}, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InvalidArgumentError(f"cannot connect to the scheduler {scheduler}: {error}") from None
    with silence_logging_cmgr(SILENT_LOG_LEVEL), client:
        yield Connection(client)
