"""Real services for tests, all on loopback, and functions to monitor a `simstudy` process."""

import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import simstudy
from simstudy.engine.errors import Refusal
from tests.engine.fake_study import assert_datasets_equal

STUDY = """\
seed: 3
replicates: {replicates}
factors: {{n: [5, 10]}}
generate: methods.py:draw
truth: 0
estimators:
  mean: {{use: methods.py:mean}}
metrics: [bias, variance]
"""
# The delay comes from the environment, so that it is not part of the definition.
METHODS = """\
import os
import time


def draw(rng, n):
    time.sleep(float(os.environ.get("DELAY", 0)))
    return rng.normal(size=n)


def mean(data):
    return data.mean()
"""
SIMSTUDY = [sys.executable, "-m", "simstudy.cli"]


def write_study(directory: Path, replicates: int = 2000) -> Path:
    (directory / "methods.py").write_text(METHODS)
    (directory / "study.yaml").write_text(STUDY.format(replicates=replicates))
    return directory / "study.yaml"


def assert_matches_uninterrupted_run(config: Path, store=None) -> None:
    expected = simstudy.run(config, store=config.parent / "uninterrupted.zarr", workers=1, quiet=True)
    assert_datasets_equal(simstudy.open(store or config).dataset.load(), expected.dataset.load())


def wait_until(condition, timeout: float = 120):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"condition not met within {timeout} s"
        time.sleep(0.1)
    return result


def count_attempted(store) -> int:
    try:
        return simstudy.status(store).attempted
    except Refusal:
        return 0


def find_free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def start_process(*command, delay: float = 0, env=(), **options):
    environment = {**os.environ, "DELAY": str(delay), **dict(env)}
    with subprocess.Popen(list(map(str, command)), env=environment, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(20)
            except subprocess.TimeoutExpired:
                process.kill()


@contextmanager
def start_slurm(directory: Path):
    """Start a one-node SLURM cluster, and yield the path for SLURM_CONF."""
    host = socket.gethostname().split(".")[0]
    for name in ("state", "spool"):
        (directory / name).mkdir()
    settings = {
        "ClusterName": "test",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "SlurmctldPort": find_free_port(),
        "SlurmdPort": find_free_port(),
        "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
        "SlurmUser": "root",
        "AuthInfo": f"socket={directory}/munge.sock,cred_expire=5",
        "StateSaveLocation": directory / "state",
        "SlurmdSpoolDir": directory / "spool",
        "SlurmctldPidFile": directory / "ctld.pid",
        "SlurmdPidFile": directory / "d.pid",
        "ProctrackType": "proctrack/linuxproc",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_Core",
        "SchedulerParameters": "batch_sched_delay=0,sched_interval=1",
        "SlurmdParameters": "config_overrides",
        "MailProg": "/bin/true",
        "NodeName": f"{host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=8000",
        "PartitionName": "debug Nodes=ALL Default=YES State=UP",
    }
    conf = directory / "slurm.conf"
    conf.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    env = {"SLURM_CONF": str(conf)}
    subprocess.run(["mungekey", "-c", "-k", directory / "munge.key"], check=True)
    munge = [f"--{name}-file={directory}/munge.{name}" for name in ("key", "pid", "seed")]
    with ExitStack() as stack:
        daemon_options = {"env": env, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        stack.enter_context(
            start_process("munged", "-F", f"--socket={directory}/munge.sock", *munge, **daemon_options)
        )
        wait_until((directory / "munge.sock").exists, 20)
        stack.enter_context(start_process("slurmctld", "-D", **daemon_options))
        stack.enter_context(start_process("slurmd", "-D", **daemon_options))
        query_options = {"env": {**os.environ, **env}, "capture_output": True, "text": True}
        wait_until(lambda: "idle" in subprocess.run(["sinfo", "-h"], **query_options).stdout, 60)
        try:
            yield conf
        finally:
            subprocess.run(["scancel", "--partition=debug"], **query_options)
            wait_until(lambda: not subprocess.run(["squeue", "-h"], **query_options).stdout, 60)
