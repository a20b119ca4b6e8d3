"""Job submission through dask-jobqueue's `new_spec`, with shell scripts in place of the queues' commands."""

import os
import shlex
from contextlib import contextmanager
from pathlib import Path

import dask
import pytest
from ruamel.yaml import YAML

import simstudy
from simstudy.engine.cluster import job_supervisor
from simstudy.engine.cluster.options import ClusterOptions
from simstudy.engine.cluster.queues import QUEUES
from tests.cli.services import wait_until

pytest.importorskip("dask_jobqueue")

EXAMPLES = Path(__file__).parents[2] / "configs" / "clusters"
# Saves the script, from a file or from standard input, and numbers the jobs from 41.
SUBMIT = 'cat "$@" > submitted; echo x >> count; echo "submitted to cluster $((40 + $(wc -l < count)))"'
CANCEL = 'echo "$@" >> cancelled'


@pytest.fixture
def install_commands(tmp_path, monkeypatch):
    """A function that replaces queue commands with shell scripts, which run in `tmp_path`."""
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)

    def write_scripts(**scripts):
        for name, script in scripts.items():
            (tmp_path / name).write_text(f'#!/bin/sh\ncd "{tmp_path}"\n{script}\n')
            (tmp_path / name).chmod(0o755)

    write_scripts(**dict.fromkeys(("sbatch", "qsub", "bsub", "condor_submit"), SUBMIT))
    write_scripts(**dict.fromkeys(("scancel", "qdel", "bkill", "condor_rm"), CANCEL))
    write_scripts(**dict.fromkeys(("squeue", "qselect", "qstat", "bjobs", "condor_q"), "seq 41 50"))
    return write_scripts


@contextmanager
def connect_cluster(directory, kind, log_message=print, options=(), **keys):
    """Start the shipped example for `kind`, with its scheduler on loopback."""
    cluster = YAML(typ="safe").load(EXAMPLES / f"{kind}.yaml") | {"jobs": 1} | keys
    cluster["options"] |= {"scheduler_options": {"host": "127.0.0.1"}, **dict(options)}
    if kind == "lsf":
        cluster["options"]["use_stdin"] = False
    YAML(typ="safe").dump(cluster, directory / "cluster.yaml")
    with ClusterOptions(cluster=directory / "cluster.yaml").connect(True, log_message) as connection:
        yield connection


def supervise_until(connection, condition):
    wait_until(lambda: connection.replace_dead_workers() or condition(), 30)


def read_lines(path):
    return path.read_text().splitlines() if path.exists() else []


@pytest.mark.parametrize(
    ("kind", "directives"),
    [
        ("slurm", ["--cpus-per-task=16", "--mem=15G", "-t 04:00:00", "--nworkers 16", "--nthreads 1"]),
        ("pbs", ["-l select=1:ncpus=16:mem=15GB", "-l walltime=04:00:00"]),
        ("sge", ["-pe smp 16", "-l mem_free=15259M", "-l h_rt=04:00:00", "-S /bin/bash"]),
        ("lsf", ["-n 16", "-W 04:00\n", "span[hosts=1]"]),
        ("htcondor", ["RequestCpus", "RequestDisk"]),
    ],
)
def test_example_cluster_file_submits_and_cancels_job(install_commands, tmp_path, kind, directives):
    with connect_cluster(tmp_path, kind) as connection:
        connection.replace_dead_workers()
        address = connection.client.scheduler.address
    script = (tmp_path / "submitted").read_text()
    for expected in (address, "--name job0", "--tls-key", "--memory-limit 0", *directives):
        assert expected in script
    assert (tmp_path / "cancelled").read_text().startswith("41")


def test_lsf_walltime_with_seconds_becomes_minutes(install_commands, tmp_path):
    with connect_cluster(tmp_path, "lsf", options={"walltime": "04:00:30"}) as connection:
        connection.replace_dead_workers()
    assert "#BSUB -W 241" in read_lines(tmp_path / "submitted")


def test_sge_cores_without_parallel_environment_raises(install_commands, tmp_path):
    with (
        pytest.raises(simstudy.ConfigError, match="-pe smp"),
        connect_cluster(tmp_path, "sge", options={"job_extra_directives": []}),
    ):
        pass


def test_job_script_quotes_paths_and_keeps_site_settings(install_commands, tmp_path):
    site_settings = {
        "jobqueue.slurm.interface": "lo",
        "jobqueue.slurm.worker-extra-args": ["--lifetime", "3h"],
    }
    with (
        dask.config.set(site_settings),
        connect_cluster(tmp_path, "slurm", options={"scheduler_options": {}}, logs="my logs") as connection,
    ):
        connection.replace_dead_workers()
        assert connection.client.scheduler.address.startswith("tls://127.0.0.1:")
        words = shlex.split((tmp_path / "submitted").read_text())
        assert Path(next(word for word in words if word.startswith("--tls-key=")).partition("=")[2]).is_file()
    assert {"--lifetime", "--interface", f"{tmp_path}/my logs/simstudy-%J.err"} <= set(words)


def test_rejected_submission_keeps_other_jobs_and_is_retried(install_commands, tmp_path):
    reject_third = "echo x >> calls; if [ $(wc -l < calls) = 3 ]; then echo limit reached >&2; exit 1; fi; "
    install_commands(sbatch=reject_third + SUBMIT)
    messages = []
    with connect_cluster(tmp_path, "slurm", messages.append, jobs=3) as connection:
        supervise_until(connection, lambda: len(read_lines(tmp_path / "count")) == 3)
        assert not read_lines(tmp_path / "cancelled")
    assert len(messages) == 1 and "limit reached" in messages[0]
    assert sorted(read_lines(tmp_path / "cancelled")) == ["41", "42", "43"]


def test_submission_that_never_succeeds_raises(install_commands, tmp_path, monkeypatch):
    monkeypatch.setattr(job_supervisor, "MAX_SUBMIT_DELAY_SECONDS", 0)
    install_commands(sbatch="echo invalid partition >&2; exit 1")
    with (
        connect_cluster(tmp_path, "slurm") as connection,
        pytest.raises(simstudy.ClusterError, match="invalid partition"),
    ):
        supervise_until(connection, lambda: False)


def test_held_job_is_cancelled_and_replaced(install_commands, tmp_path):
    install_commands(condor_q="echo 41.0 5; echo 42.0 1")
    with connect_cluster(tmp_path, "htcondor") as connection:
        supervise_until(connection, lambda: len(read_lines(tmp_path / "count")) == 2)
        assert read_lines(tmp_path / "cancelled") == ["41.0"]


def test_listing_that_always_fails_raises(install_commands, tmp_path, monkeypatch):
    monkeypatch.setattr(job_supervisor, "QUEUE_OUTAGE_SECONDS", 0.5)
    install_commands(squeue="echo unknown option >&2; exit 1")
    with connect_cluster(tmp_path, "slurm") as connection:
        with pytest.raises(simstudy.ClusterError, match="unknown option"):
            supervise_until(connection, lambda: False)
        assert "cannot be listed" in connection.describe_wait()


@pytest.mark.parametrize(
    ("kind", "script", "expected"),
    [
        ("slurm", 'echo "7 PENDING Priority$SQUEUE_STATES"', {"7": "PENDING Priority"}),
        ("pbs", "echo 7.server", {"7": ""}),
        (
            "sge",
            "echo 'job-ID prior name user state'; echo '  7 0.5 simstudy me  Eqw  01/07/2027'",
            {"7": "Eqw"},
        ),
        ("lsf", "echo 7 PEND", {"7": "PEND"}),
        ("lsf", "echo No unfinished job found >&2; exit 255", {}),
        ("htcondor", "echo 7.0 5", {"7": "5"}),
    ],
)
def test_list_jobs_parses_states(install_commands, monkeypatch, kind, script, expected):
    monkeypatch.setenv("SQUEUE_STATES", "RUNNING")
    install_commands(**{QUEUES[kind].list_command[0]: script})
    assert QUEUES[kind].list_jobs() == expected
