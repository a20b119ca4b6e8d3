"""Local worker processes for user code.

User code mutates global generators and may hang or crash, so it needs single-threaded processes. Dask's
`LocalCluster(processes=True)` does not serve: it spawns through `multiprocessing`, which requires a
`__main__` guard in the caller's script, its nanny replaces PYTHONHASHSEED=0 with another value, and its
workers are daemons, which cannot start `multiprocessing` children. The processes here are plain
subprocesses. They import their libraries while the scheduler starts, and exit when the driver dies,
even by SIGKILL.
"""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import count
from typing import Any

from simstudy.engine.halts import ClusterError

_THREADED_LIBRARIES = ("OMP", "OPENBLAS", "MKL", "NUMEXPR", "NUMBA")
_WORKER_MODULE = "simstudy.engine.cluster.local_worker"
MAX_STARTUP_FAILURES = 3


class WorkerProcessGroup:
    """A fixed number of worker processes, which wait for `configure_workers` before they connect."""

    def __init__(self, worker_count: int) -> None:
        self._names = (f"local-{index}" for index in count())
        self._processes = {next(self._names): spawn_module(_WORKER_MODULE) for _ in range(worker_count)}
        self._worker_config: Mapping[str, Any] = {}
        self._startup_failures = 0

    def configure_workers(self, worker_config: Mapping[str, Any]) -> None:
        self._worker_config = worker_config
        for name in self._processes:
            self._send_config(name)

    def replace_dead_workers(self, joined_names: Collection[str]) -> None:
        """Restart exited processes. One that is not in `joined_names` counts as a startup failure."""
        for name, process in list(self._processes.items()):
            if process.poll() is None:
                continue
            self._startup_failures = 0 if name in joined_names else self._startup_failures + 1
            if self._startup_failures > MAX_STARTUP_FAILURES + len(self._processes):
                raise ClusterError(
                    f"worker processes repeatedly exit during startup, with status {process.returncode}"
                )
            kill_process(self._processes.pop(name))
            replacement_name = next(self._names)
            self._processes[replacement_name] = spawn_module(_WORKER_MODULE)
            self._send_config(replacement_name)

    def close(self) -> None:
        for process in self._processes.values():
            kill_process(process)

    def _send_config(self, name: str) -> None:
        pipe = self._processes[name].stdin
        assert pipe is not None
        with suppress(BrokenPipeError):
            pipe.write(json.dumps({**self._worker_config, "name": name}).encode() + b"\n")
            pipe.flush()


def build_environment() -> dict[str, str]:
    """Return the environment variables of a process that runs user code."""
    return {
        **os.environ,
        **{f"{library}_NUM_THREADS": "1" for library in _THREADED_LIBRARIES},
        "PYTHONPATH": os.pathsep.join(os.path.abspath(path) for path in sys.path),
        "PYTHONHASHSEED": "0",
        "PYTHONUNBUFFERED": "1",
    }


def spawn_module(module: str, *descriptors: int) -> subprocess.Popen[bytes]:
    """Run `module`, which inherits the file `descriptors` and gets their numbers as arguments.

    It starts a new process session, so that Ctrl-C reaches only the driver. Its stdout goes to stderr.
    """
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *map(str, descriptors)],
        stdin=subprocess.PIPE,
        stdout=2,
        env=build_environment(),
        pass_fds=descriptors,
        start_new_session=True,
    )


def kill_process(process: subprocess.Popen[bytes]) -> None:
    """Kill and reap a process from `spawn_module`, with any processes that user code started."""
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    assert process.stdin is not None
    with suppress(BrokenPipeError):
        process.stdin.close()
