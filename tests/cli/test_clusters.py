"""Real schedulers, a real SLURM and an S3 server, all on loopback."""

import errno
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from subprocess import DEVNULL, PIPE

import pytest

import simstudy
from simstudy.engine.store import lease
from simstudy.engine.store.backend import LockConflictError, open_backend
from tests.cli import services
from tests.cli.services import (
    SIMSTUDY,
    assert_matches_uninterrupted_run,
    count_attempted,
    start_process,
    wait_until,
    write_study,
)

pytestmark = pytest.mark.slow

DASK = [sys.executable, "-m", "dask"]
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
SECRET = "not-a-real-secret"
CLUSTER = """\
kind: slurm
jobs: 2
options:
  cores: "1"
  memory: 1GB
  walltime: "00:10:00"
  scheduler_options: {host: 127.0.0.1}
  worker_extra_args: [--host, 127.0.0.1]
"""


@pytest.fixture
def scheduler(tmp_path_factory):
    file = tmp_path_factory.mktemp("scheduler") / "scheduler.json"
    with start_process(*DASK, "scheduler", *LOOPBACK, "--port", 0, "--scheduler-file", file, stderr=DEVNULL):
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        yield file


def start_worker(scheduler, name, **options):
    """Start a worker in a directory that does not contain the study's files."""
    arguments = ["--scheduler-file", scheduler, "--name", name, "--nthreads", 1, "--no-nanny"]
    return start_process(
        *DASK, "worker", *LOOPBACK, *arguments, cwd=scheduler.parent, stderr=DEVNULL, **options
    )


def test_run_on_scheduler_survives_late_and_killed_workers(scheduler, tmp_path):
    config = write_study(tmp_path)
    with ExitStack() as stack:
        run = stack.enter_context(
            start_process(*SIMSTUDY, "run", config, "--scheduler", scheduler, stderr=PIPE)
        )
        assert "Waiting for workers" in run.stderr.readline()
        first = stack.enter_context(start_worker(scheduler, "first", delay=0.02))
        wait_until(lambda: count_attempted(config))
        first.kill()
        stack.enter_context(start_worker(scheduler, "second"))
        assert run.wait(120) == 0
    assert_matches_uninterrupted_run(config)


def test_run_on_worker_without_simstudy_raises_with_its_name(scheduler, tmp_path):
    (shadow := tmp_path / "shadow").mkdir()
    (shadow / "simstudy.py").write_text("raise ImportError('not installed')")
    with start_worker(scheduler, "bare", env={"PYTHONPATH": str(shadow)}):
        with pytest.raises(simstudy.Refusal, match="worker bare cannot import simstudy"):
            simstudy.run(write_study(tmp_path), scheduler=scheduler)
        assert not (tmp_path / "results").exists()


@pytest.fixture(scope="module")
def slurm():
    if os.geteuid() != 0 or not all(map(shutil.which, ("slurmctld", "slurmd", "munged", "sbatch"))):
        pytest.skip("needs slurm-wlm and munge, as root")
    if not socket.gethostbyname(socket.gethostname()).startswith("127."):
        pytest.skip("SLURM would listen beyond loopback, on this host's name")
    with tempfile.TemporaryDirectory() as directory, pytest.MonkeyPatch.context() as patch:
        Path(directory).chmod(0o755)
        with services.start_slurm(Path(directory)) as conf:
            patch.setenv("SLURM_CONF", str(conf))
            yield


def list_job_ids(*filters):
    return subprocess.check_output(["squeue", "-h", "-o", "%i", *filters], text=True).split()


def test_run_on_slurm_replaces_cancelled_jobs_and_cleans_up(slurm, tmp_path):
    config = write_study(tmp_path)
    (cluster := tmp_path / "slurm.yaml").write_text(CLUSTER + "logs: job logs\n")
    filters = {"SQUEUE_STATES": "FAILED", "SCANCEL_PARTITION": "other"}
    with start_process(*SIMSTUDY, "run", config, "--cluster", cluster, delay=0.01, env=filters) as run:
        wait_until(lambda: count_attempted(config))
        (keys,) = (tmp_path / "job logs").glob(".keys-*")
        assert not any(path.stat().st_mode & 0o077 for path in (keys, *keys.iterdir()))
        subprocess.run(["scancel", *list_job_ids()], check=True)
        assert run.wait(240) == 0
    assert not list_job_ids("--states=PENDING,RUNNING")
    assert not keys.exists()
    logs = [path.read_text() for path in (tmp_path / "job logs").glob("*.err")]
    assert len(logs) > 2
    assert any("tls://127.0.0.1" in log for log in logs)
    assert_matches_uninterrupted_run(config)


def test_run_on_slurm_reports_log_after_startup_failures(slurm, tmp_path):
    (cluster := tmp_path / "slurm.yaml").write_text(
        CLUSTER + "  job_script_prologue: [echo no module, exit 1]"
    )
    # A directory whose name contains a job's id, as the key directory's may, is not read as a log.
    (tmp_path / "logs" / "-".join(map(str, range(60)))).mkdir(parents=True)
    with start_process(*SIMSTUDY, "run", write_study(tmp_path), "--cluster", cluster, stderr=PIPE) as run:
        message = run.communicate(timeout=240)[1]
    assert "ended before joining" in message
    assert "no module" in message
    assert run.returncode == 1


def test_array_script_runs_shards_and_merges_them(slurm, tmp_path):
    (directory := tmp_path / "my study").mkdir()
    config = write_study(directory, 100)
    script = Path(__file__).parents[2] / "configs" / "clusters" / "array.sbatch"
    env = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with start_process("bash", script, 3, config, env=env, cwd=tmp_path) as submit:
        assert submit.wait() == 0
    wait_until(lambda: not list_job_ids(), 400)
    assert len(list((directory / "results" / "study.zarr.shards").iterdir())) == 3
    merged = simstudy.open(config).dataset
    expected = simstudy.run(config, store=tmp_path / "plain.zarr", workers=1, quiet=True).dataset
    assert all(merged[name].equals(expected[name]) for name in ("estimate", "bias", "variance_mcse"))


def test_driver_script_requeues_until_study_is_complete(slurm, tmp_path):
    config = write_study(tmp_path, 1000)
    script = Path(__file__).parents[2] / "configs" / "clusters" / "driver.sbatch"
    env = {"SIMSTUDY_MAX_TIME": "9s", "SIMSTUDY_LEASE_WAIT": "0"}
    env["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    with start_process(
        "sbatch", script, config, "--workers", 1, delay=0.005, env=env, cwd=tmp_path
    ) as submit:
        assert submit.wait() == 0
    wait_until(lambda: not list_job_ids(), 400)
    assert simstudy.status(config).state == "complete"
    assert "Stopped at --max-time" in next(tmp_path.glob("simstudy-*.log")).read_text()
    assert_matches_uninterrupted_run(config)


@pytest.fixture
def bucket(monkeypatch):
    s3fs, server = pytest.importorskip("s3fs"), pytest.importorskip("moto.server")
    moto = server.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    moto.start()
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    settings = {
        "ENDPOINT_URL": "http://{}:{}".format(*moto.get_host_and_port()),
        "ACCESS_KEY_ID": "test",
        "SECRET_ACCESS_KEY": SECRET,
        "DEFAULT_REGION": "us-east-1",
        "EC2_METADATA_DISABLED": "true",
        "CONFIG_FILE": os.devnull,
        "SHARED_CREDENTIALS_FILE": os.devnull,
    }
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    s3fs.S3FileSystem(skip_instance_cache=True).call_s3("create_bucket", Bucket="studies")
    yield "s3://studies"
    moto.stop()


def test_run_on_s3_recovers_from_kill_and_missing_chunk(bucket, tmp_path):
    config, url = write_study(tmp_path), f"{bucket}/killed.zarr"
    with start_process(
        *SIMSTUDY, "run", config, "--store", url, "--workers", 1, delay=0.02, stderr=PIPE
    ) as run:
        wait_until(lambda: count_attempted(url))
        with pytest.raises(simstudy.Refusal, match=f"process {run.pid} "):
            simstudy.run(config, store=url)
        run.kill()
        assert SECRET not in run.communicate()[1]
    simstudy.run(config, store=url, workers=1)
    backend = open_backend(url)
    backend.delete("estimate/c.0.0.0")
    with pytest.raises(simstudy.Refusal, match="damaged or missing"):
        simstudy.open(url).dataset.estimate.load()
    simstudy.run(config, store=url, workers=1)
    assert_matches_uninterrupted_run(config, url)
    assert not any(SECRET.encode() in backend.read(key) for key in backend.list_files())


def test_merge_on_s3_accepts_directory_marker_and_hash_in_key(bucket):
    name = "run#2.zarr"
    s3 = pytest.importorskip("s3fs").S3FileSystem(skip_instance_cache=True)
    s3.call_s3("put_object", Bucket="studies", Key=f"{name}/", Body=b"")
    config = {"seed": 1, "replicates": 8, "dimensions": 1, "sample_sizes": 50}
    config |= {"densities": {"normal": "normal"}, "estimators": {"knn": {"kind": "knn", "k": 5}}}
    simstudy.run(config, store=f"{bucket}/{name}", shard=(1, 1), workers=1, quiet=True)
    assert simstudy.merge(config, store=f"{bucket}/{name}").dataset["attempted"].item() == 8
    assert not s3.find("studies/run")


@pytest.mark.parametrize("is_applied", [False, True])
def test_lease_on_s3_survives_failed_put(bucket, monkeypatch, is_applied):
    """Covers a conflict (409), an outage, and a reply that is lost after the write."""
    backend = open_backend(f"{bucket}/flaky{is_applied}.zarr")
    put_object, errors = (
        backend._put_object,
        [OSError(errno.EBUSY, "409"), OSError(errno.ECONNRESET, "reset")],
    )

    def put_unreliably(*arguments, **keywords):
        if not errors or is_applied:
            put_object(*arguments, **keywords)
        if errors:
            raise errors.pop()

    with lease.acquire_lease(backend) as held_lease:
        monkeypatch.setattr(backend, "_put_object", put_unreliably)
        held_lease.renew()
        held_lease.renew()
    assert not errors
    assert backend.read(lease.LEASE) is None


def test_compare_and_swap_on_s3_rejects_stale_content(bucket):
    backend = open_backend(f"{bucket}/contested.zarr")
    backend.compare_and_swap(lease.LEASE, None, b"first")
    for expected in (None, b"stale"):
        with pytest.raises(LockConflictError):
            backend.compare_and_swap(lease.LEASE, expected, b"second")
    backend.compare_and_swap(lease.LEASE, b"first", b"renewed")
    assert backend.read(lease.LEASE) == b"renewed"


def test_run_with_invalid_url_raises_without_secret(bucket, tmp_path):
    config = write_study(tmp_path)
    open_backend(f"{bucket}/occupied").write("thesis.tex", b"unrelated")
    messages = {
        f"s3://test:{SECRET}@studies/a.zarr": "cannot hold credentials",
        "s3://absent/a.zarr": "no bucket absent",
        f"{bucket}/occupied": "not a simstudy store",
        f"{bucket}/occupied/thesis.tex": "not a simstudy store",
    }
    for url, message in messages.items():
        with pytest.raises(simstudy.Refusal, match=message) as raised:
            simstudy.run(config, store=url)
        assert SECRET not in str(raised.value)
