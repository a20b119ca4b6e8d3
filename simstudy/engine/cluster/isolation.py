"""Runs user code only in a process that simstudy started, on every kind of worker.

Such a process has PYTHONHASHSEED=0, so sets iterate in one order everywhere, and it can exit when it
exhausts a resource. A local worker is one. Any other worker passes its tasks to a subprocess.
"""

import os
import sys
import threading
import traceback
from multiprocessing.connection import Connection, Pipe
from typing import Any

from simstudy.engine.cluster.processes import build_environment, kill_process, spawn_module
from simstudy.engine.resources import is_resource_error
from simstudy.engine.worker import execute_task

_dedicated = threading.Event()
# User code mutates global generators and warning filters, so a process runs one task at a time.
_task_lock = threading.Lock()
_subprocess: TaskSubprocess | None = None


def dedicate_process(parent_pipe: int) -> None:
    """Mark this process as started by simstudy, and kill its process group when `parent_pipe` closes."""
    _dedicated.set()
    # A separate process, since compiled code may hold the GIL, and user code's children outlive a crash.
    os.posix_spawn(
        "/bin/sh",
        ["sh", "-c", "read _; kill -s KILL 0"],
        {},
        file_actions=[(os.POSIX_SPAWN_DUP2, parent_pipe, 0)],
    )


def execute_isolated(worker: str, *arguments: Any) -> bytes | None:
    """Call `execute_task` in a dedicated process. Return None if that was a subprocess, and it died."""
    global _subprocess
    with _task_lock:
        if _dedicated.is_set():
            return _execute_or_exit(worker, *arguments)
        if _subprocess is not None and not _subprocess.is_reusable:
            _subprocess.close()
            _subprocess = None
        _subprocess = _subprocess or TaskSubprocess(worker)
        return _subprocess.send_request((worker, *arguments))


def _execute_or_exit(worker: str, *arguments: Any) -> bytes:
    try:
        return execute_task(worker, *arguments)
    except BaseException as error:
        if not is_resource_error(error):
            raise
        # Only a new process gets leaked memory and handles back. The driver retries as after any crash.
        try:
            print(f"Restarting worker {worker} after {type(error).__name__}: {error}", file=sys.stderr)
        finally:
            os._exit(1)


class TaskSubprocess:
    """A dedicated process with the environment variables and `sys.path` that its worker had at its start."""

    def __init__(self, worker: str) -> None:
        self._environment = build_environment()
        self._connection, remote = Pipe()
        with remote:
            self._process = spawn_module(__name__, remote.fileno())
        if self._receive_reply() is None:
            raise RuntimeError(
                f"worker {worker} could not start a subprocess of {sys.executable}: "
                f"exit status {self._process.returncode}"
            )

    @property
    def is_reusable(self) -> bool:
        return self._process.poll() is None and self._environment == build_environment()

    def send_request(self, arguments: tuple[Any, ...]) -> bytes | None:
        try:
            self._connection.send(arguments)
        except ConnectionError:
            self.close()
            return None
        if isinstance(reply := self._receive_reply(), str):
            raise RuntimeError(reply)
        return reply

    def close(self) -> None:
        kill_process(self._process)
        self._connection.close()

    def _receive_reply(self) -> bytes | str | None:
        try:
            # A process that user code forked can hold the connection open after the subprocess died.
            while not self._connection.poll(1):
                if self._process.poll() is not None:
                    raise EOFError
            reply: bytes | str = self._connection.recv()
        except EOFError, OSError:
            self.close()
            return None
        return reply


def serve_requests(connection: Connection) -> None:
    """Reply to each request with the result of `execute_task`, or with the text of a traceback."""
    dedicate_process(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    connection.send(b"ready")
    while True:
        try:
            arguments = connection.recv()
        except EOFError:
            os._exit(0)
        try:
            reply: bytes | str = _execute_or_exit(*arguments)
        except Exception:
            reply = traceback.format_exc()
        connection.send(reply)


if __name__ == "__main__":
    serve_requests(Connection(int(sys.argv[1])))
