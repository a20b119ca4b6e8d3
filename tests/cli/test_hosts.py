"""Runs across several hosts, and on a real Grid Engine, inside network namespaces."""

import os
import shlex
import shutil
import signal
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from tests.cli.hosts import start_host
from tests.cli.services import (
    SIMSTUDY,
    assert_matches_uninterrupted_run,
    count_attempted,
    start_process,
    wait_until,
    write_study,
)

pytestmark = pytest.mark.slow

DRIVER_ADDRESS = "10.77.0.1"
# Starts job N on host N, in its own process group, and accepts no more jobs than there are hosts.
SUBMIT = """#!/bin/sh
cd {directory}
echo >> submissions
number=$(wc -l < submissions)
[ -e enter$number ] || exit 1
cp "$1" job$number.sh
setsid sh -c "echo \\$\\$ > job$number.pid; exec $(cat enter$number) bash $PWD/job$number.sh" \\
    > job$number.log 2>&1 &
echo "Submitted batch job $number"
"""
GRID_ENGINE_SETUP = """
ip address add {address}/32 dev lo
common=/var/lib/gridengine/default/common
mkdir -p $common /var/spool/gridengine/spooldb /var/spool/gridengine/qmaster /var/spool/gridengine/execd
sed 's/^admin_user.*/admin_user none/' /usr/share/gridengine/default-bootstrap > $common/bootstrap
hostname > $common/act_qmaster
/usr/share/gridengine/scripts/init_cluster /var/lib/gridengine default /var/spool/gridengine/spooldb root
"""
GRID_ENGINE_QUEUE = """
cd {directory}
qconf -as master
qconf -sconf global | sed '1d; s/^min_\\(.id\\).*/min_\\1 0/' > global && qconf -Mconf global
qconf -ssconf | sed 's/^schedule_interval.*/schedule_interval 0:0:1/' > scheduler && qconf -Msconf scheduler
qconf -sq | sed 's/^qname.*/qname all.q/; s/^hostlist.*/hostlist master/; s/^slots.*/slots 2/;
    s/^pe_list.*/pe_list smp/; s/^load_thresholds.*/load_thresholds NONE/' > queue
printf '%s\\n' 'pe_name smp' 'slots 2' 'user_lists NONE' 'xuser_lists NONE' 'start_proc_args NONE' \\
    'stop_proc_args NONE' 'allocation_rule $pe_slots' 'control_slaves FALSE' 'job_is_first_task TRUE' \\
    'urgency_slots min' 'accounting_summary FALSE' 'qsort_args NONE' > environment
qconf -Ap environment
qconf -Aq queue
"""


def kill_jobs(directory):
    for path in directory.glob("job*.pid"):
        with suppress(ProcessLookupError):
            os.killpg(int(path.read_text()), signal.SIGKILL)


def test_run_on_two_hosts_survives_partition_of_one(tmp_path):
    """The driver's name resolves to loopback on the driver, as on Debian, and only it sees the study."""
    study_directory, queue_directory = tmp_path / "study", tmp_path / "queue"
    study_directory.mkdir()
    queue_directory.mkdir()
    config = write_study(study_directory, 1500)
    for name, script in {
        "sbatch": SUBMIT.format(directory=queue_directory),
        "squeue": "#!/bin/sh\nseq 2",
        "scancel": "#!/bin/sh",
    }.items():
        (queue_directory / name).write_text(script)
        (queue_directory / name).chmod(0o755)
    (cluster := tmp_path / "cluster.yaml").write_text(
        "{kind: slurm, jobs: 2, options: {cores: 1, memory: 1GB}}"
    )
    with ExitStack() as stack:
        driver = stack.enter_context(start_host(tmp_path, "driver", {"driver": "127.0.1.1"}))
        driver.run_script(f"ip link add br0 up type bridge; ip address add {DRIVER_ADDRESS}/24 dev br0")
        for number in (1, 2):
            address = f"10.77.0.1{number}"
            addresses = {"driver": DRIVER_ADDRESS, f"node{number}": address}
            node = stack.enter_context(start_host(tmp_path, f"node{number}", addresses, [study_directory]))
            driver.run_script(f"ip link add port{number} up master br0 type veth peer eth0 netns {node.pid}")
            node.run_script(f"ip address add {address}/24 dev eth0; ip link set eth0 up; test ! -e {config}")
            (queue_directory / f"enter{number}").write_text(shlex.join(node.prefix))
        stack.callback(kill_jobs, queue_directory)
        environment = {
            "PATH": f"{queue_directory}:{os.environ['PATH']}",
            "DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": "12s",
            "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "12s",
        }
        command = [*driver.prefix, *SIMSTUDY, "run", config, "--cluster", cluster, "--quiet"]
        run = stack.enter_context(start_process(*command, delay=0.01, env=environment))
        logs = [queue_directory / f"job{number}.log" for number in (1, 2)]
        wait_until(lambda: all(log.exists() and "Registered to" in log.read_text() for log in logs))
        attempted_count = count_attempted(config)
        wait_until(lambda: count_attempted(config) > attempted_count)
        driver.run_script("ip link set port1 nomaster")
        assert count_attempted(config) < 3000
        assert run.wait(240) == 0
    assert_matches_uninterrupted_run(config)


def test_run_on_grid_engine_completes_and_cancels_its_jobs(tmp_path):
    if not all(map(shutil.which, ("sge_qmaster", "sge_execd", "qconf"))):
        pytest.skip("needs gridengine-master, gridengine-exec and gridengine-client")
    config = write_study(tmp_path, 200)
    example = (Path(__file__).parents[2] / "configs" / "clusters" / "sge.yaml").read_text()
    example = example.replace("16GB", "1GB").replace("16", "2").replace("jobs: 8", "jobs: 1")
    # Jobs get the driver's PYTHONPATH through -V.
    example = example.replace("logs: logs", "logs: job logs").replace('["-pe', '["-V", "-pe')
    (cluster := tmp_path / "sge.yaml").write_text(example)
    hidden_directories = ["/var/spool/gridengine", "/var/lib/gridengine/default", "/run"]
    with ExitStack() as stack:
        host = stack.enter_context(
            start_host(tmp_path, "master", {"master": DRIVER_ADDRESS}, hidden_directories)
        )
        host.run_script(GRID_ENGINE_SETUP.format(address=DRIVER_ADDRESS))
        foreground = {"env": {"SGE_ND": "1"}, "stdout": subprocess.DEVNULL}
        stack.enter_context(start_process(*host.prefix, "sge_qmaster", **foreground))
        wait_until(
            lambda: subprocess.run([*host.prefix, "qconf", "-sh"], capture_output=True).returncode == 0
        )
        host.run_script(GRID_ENGINE_QUEUE.format(directory=tmp_path))
        stack.enter_context(start_process(*host.prefix, "sge_execd", **foreground))
        with start_process(*host.prefix, *SIMSTUDY, "run", config, "--cluster", cluster, "--quiet") as run:
            assert run.wait(240) == 0
        wait_until(lambda: not host.run_script("qstat", capture_output=True).stdout)
    assert any((tmp_path / "job logs").iterdir())
    assert_matches_uninterrupted_run(config)
