"""The options that select a cluster. Dask's scheduler is imported only when a cluster is started."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

from dask.system import CPU_COUNT

from simstudy.engine.cluster.processes import WorkerProcessGroup
from simstudy.engine.errors import InvalidArgumentError
lazy from simstudy.engine.cluster.connect import Connection, connect_to_scheduler, start_local_cluster
lazy from simstudy.engine.cluster.jobqueue import start_jobqueue_cluster
lazy from simstudy.engine.cluster.tls import patch_tornado_ssl_close

MAX_WORKERS = 1024


@dataclass(frozen=True)
class ClusterOptions:
    """Where tasks run. At most one attribute may be set; the default is one local worker for each core.

    Attributes
    ----------
    workers : int, optional
        The number of local workers.
    scheduler : str or path, optional
        The address or scheduler file of a running dask scheduler.
    cluster : str or path, optional
        A YAML file that describes a batch queue.
    client : distributed.Client, optional
        A connected client, which the caller closes.
    """

    workers: int | None = None
    scheduler: str | os.PathLike[str] | None = None
    cluster: str | os.PathLike[str] | None = None
    client: Any = None

    def __post_init__(self) -> None:
        provided = [name for name, value in vars(self).items() if value is not None]
        if len(provided) > 1:
            raise InvalidArgumentError(f"{' and '.join(provided)} are mutually exclusive: pass only one")
        if self.workers is not None and not (type(self.workers) is int and 1 <= self.workers <= MAX_WORKERS):
            raise InvalidArgumentError(
                f"workers must be an integer from 1 to {MAX_WORKERS}, got {self.workers!r}"
            )

    @property
    def is_local(self) -> bool:
        return self.scheduler is None and self.cluster is None and self.client is None

    @property
    def local_workers(self) -> int:
        return self.workers or int(CPU_COUNT)

    @contextmanager
    def connect(
        self, needs_processes: bool, log_message: Callable[[str], None] = lambda message: None
    ) -> Iterator[Connection]:
        """Start or connect to the cluster. With `needs_processes`, new workers are single-threaded."""
        with ExitStack() as stack:
            processes = None
            if self.is_local and needs_processes:
                processes = stack.enter_context(closing(WorkerProcessGroup(self.local_workers)))
            patch_tornado_ssl_close()
            if self.client is not None:
                yield Connection(self.client)
            elif self.scheduler is not None:
                yield stack.enter_context(connect_to_scheduler(os.fspath(self.scheduler)))
            elif self.cluster is not None:
                yield stack.enter_context(start_jobqueue_cluster(self.cluster, needs_processes, log_message))
            else:
                yield stack.enter_context(start_local_cluster(self.local_workers, processes))
