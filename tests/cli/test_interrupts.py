"""Real signals to a real process."""

import signal
from subprocess import PIPE

import psutil
import pytest

import simstudy
from tests.cli.services import (
    SIMSTUDY,
    assert_matches_uninterrupted_run,
    count_attempted,
    start_process,
    wait_until,
    write_study,
)

pytestmark = pytest.mark.slow


def reset_signal_handlers():
    for signum in (signal.SIGINT, signal.SIGHUP):
        signal.signal(signum, signal.SIG_DFL)


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_run_after_signal_ends_workers_and_resumes(tmp_path):
    config = write_study(tmp_path, 20_000)
    for signum in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL):
        before = count_attempted(config)
        with start_process(
            *SIMSTUDY,
            "run",
            config,
            "--workers",
            2,
            delay=0.01,
            stderr=PIPE,
            preexec_fn=reset_signal_handlers,
        ) as run:
            wait_until(lambda before=before: count_attempted(config) > before)
            with pytest.raises(simstudy.Refusal, match=f"in use by another run: process {run.pid} "):
                simstudy.run(config)
            assert simstudy.status(config).state == "running"
            assert "mean" in simstudy.summary(config)
            workers = psutil.Process(run.pid).children()
            run.send_signal(signum)
            message = run.communicate()[1]
        assert len(workers) == 2
        wait_until(lambda workers=workers: all(map(has_exited, workers)))
        expected = (-9, "killed") if signum == signal.SIGKILL else (130, "interrupted")
        assert (run.returncode, simstudy.status(config).detail) == expected
        assert "Traceback" not in message
    simstudy.run(config)
    assert_matches_uninterrupted_run(config)


def test_run_exits_3_at_max_time_during_long_replicate(tmp_path):
    config = tmp_path / "long.yaml"
    config.write_text(
        "{seed: 1, replicates: 100, dimensions: 8, sample_sizes: 1e9, sampler: full, points: {centre: 0},"
        " densities: {normal: {family: normal}}, estimators: {knn: {kind: knn, k: 10}}}"
    )
    with start_process(*SIMSTUDY, "run", config, "--max-time", "8s", "--workers", 1, stdout=PIPE) as run:
        assert run.wait() == 3
    assert simstudy.status(config).detail == "out of time"
