"""Submits one study's tasks to a cluster, and returns their results in order of completion."""

import asyncio
import io
import pickle
import queue
import traceback
import uuid
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cloudpickle
lazy from distributed import KilledWorker

from simstudy.engine.cluster.lifecycle import Cluster
from simstudy.engine.errors import Refusal, UserCodeError
from simstudy.engine.halts import CancellationMonitor, ClusterError
from simstudy.engine.local_file import RemotePickler
from simstudy.engine.study import Simulator
from simstudy.engine.worker import Task, WorkResult

# A larger pickle is sent to the cluster once, not with every task.
MAX_INLINE_BYTES = 1 << 16
WAIT_TIMEOUT_SECONDS = 0.1


@dataclass(frozen=True)
class FinishedTask:
    task: Task
    results: list[WorkResult]
    # The number of workers that died while they held the task. If positive, `results` is empty.
    crash_count: int = 0


def _make_entry_point(runs_user_code: bool) -> Callable[..., bytes | str | None]:
    """Return a closure, which is pickled by value and so loads where simstudy is not installed."""

    def run_task(*arguments: Any) -> bytes | str | None:
        from distributed import get_worker

        name = str(get_worker().name)
        try:
            from simstudy.engine.cluster.isolation import execute_isolated
            from simstudy.engine.cluster.tls import patch_tornado_ssl_close
            from simstudy.engine.worker import execute_task
        except ImportError as error:
            return f"worker {name} cannot import simstudy ({error}): install it there"
        patch_tornado_ssl_close()
        return (execute_isolated if runs_user_code else execute_task)(name, *arguments)

    return run_task


async def _await_future(future: Any) -> Any:
    return await future


class WorkerPool:
    """The tasks of one study that are in flight. `len(pool)` is their number.

    Parameters
    ----------
    cluster : Cluster
        Started by the first task, and left running when the pool is closed.
    simulator : Simulator
        Executes the tasks on the workers.
    versions : mapping of str to str
        The library versions that every worker must have.
    cancellation : CancellationMonitor
        Polled by `wait_for_task`.
    """

    def __init__(
        self,
        cluster: Cluster,
        simulator: Simulator,
        versions: Mapping[str, str],
        cancellation: CancellationMonitor,
    ) -> None:
        self._cluster, self._simulator, self._versions = cluster, simulator, dict(versions)
        self._cancellation = cancellation
        self._entry_point = _make_entry_point(simulator.runs_user_code)
        self._in_flight: dict[Any, tuple[Task, Any]] = {}
        self._completed_fetches: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._shared_futures: dict[bytes, Any] = {}
        if simulator.runs_user_code:
            cluster.require_processes()

    def __len__(self) -> int:
        return len(self._in_flight)

    @property
    def thread_count(self) -> int:
        return self._cluster.thread_count

    @property
    def is_adaptive(self) -> bool:
        return self._cluster.is_adaptive

    def start_cluster(self) -> None:
        self._cluster.supervise_workers()

    def submit_task(self, task: Task, plans: bytes = b"") -> None:
        """Submit `task`. `plans` are its group's pickled plans, unless the task prepares its own cells."""
        client = self._cluster.connect()
        payloads = self._share_payload(self._pickled_simulator), self._share_payload(plans)
        key = f"simstudy-{uuid.uuid4().hex}"
        future = client.submit(self._entry_point, self._versions, *payloads, cloudpickle.dumps(task), key=key)
        fetch = asyncio.run_coroutine_threadsafe(_await_future(future), client.loop.asyncio_loop)
        self._in_flight[fetch] = task, future
        fetch.add_done_callback(self._completed_fetches.put)

    def release_plans(self, plans: bytes) -> None:
        self._shared_futures.pop(plans, None)

    def wait_for_task(self) -> FinishedTask | None:
        """Return the next finished task, or None after a short timeout. Raise if the run is cancelled."""
        self._cancellation.raise_if_cancelled()
        if not self._in_flight:
            return None
        self._cluster.supervise_workers()
        try:
            fetch = self._completed_fetches.get(timeout=WAIT_TIMEOUT_SECONDS)
        except queue.Empty:
            return None
        if fetch not in self._in_flight:
            return None
        task, _ = self._in_flight.pop(fetch)
        return self._decode_reply(task, fetch)

    def cancel_tasks(self) -> None:
        # Fetches end by themselves. Cancelling one would cancel a request that the client shares among them.
        for _, future in self._in_flight.values():
            future.release()
        self._in_flight.clear()

    def close(self) -> None:
        self.cancel_tasks()
        self._shared_futures.clear()

    @cached_property
    def _pickled_simulator(self) -> bytes:
        try:
            pickler_type = cloudpickle.Pickler if self._cluster.is_local else RemotePickler
            pickler_type(buffer := io.BytesIO()).dump(self._simulator)
            return buffer.getvalue()
        except (TypeError, pickle.PicklingError) as error:
            raise UserCodeError(f"the study's code cannot be pickled for the workers: {error}") from None

    def _share_payload(self, payload: bytes) -> Any:
        """Wrap a large payload in a future. Unlike scattered data, it is recomputed if its worker dies."""
        if len(payload) <= MAX_INLINE_BYTES:
            return payload
        future = self._shared_futures.get(payload)
        if future is None or future.status == "error":
            key = f"simstudy_shared-{uuid.uuid4().hex}"
            future = self._shared_futures[payload] = self._cluster.connect().submit(bytes, payload, key=key)
        return future

    def _decode_reply(self, task: Task, fetch: Any) -> FinishedTask:
        if fetch.cancelled() or isinstance(error := fetch.exception(), CancelledError):
            raise ClusterError("the scheduler disconnected or cancelled a task. Stored results are kept.")
        if isinstance(error, KilledWorker):
            return FinishedTask(task, [], error.allowed_failures + 1)
        if error is not None:
            raise ClusterError("a task failed:\n" + "".join(traceback.format_exception(error)).rstrip())
        if (reply := fetch.result()) is None:
            return FinishedTask(task, [], crash_count=1)
        if isinstance(reply, str):
            raise Refusal(reply)
        if isinstance(results := pickle.loads(reply), Refusal):
            raise results
        return FinishedTask(task, results)
