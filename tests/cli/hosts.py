"""Test hosts: network, mount and host-name namespaces that have no route to anything but each other."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from tests.cli.services import start_process


@dataclass(frozen=True)
class Host:
    pid: int

    @property
    def prefix(self):
        """The words before a command that runs on this host."""
        return ["nsenter", f"--target={self.pid}", "--net", "--mount", "--uts"]

    def run_script(self, script, **options):
        return subprocess.run([*self.prefix, "sh", "-ec", script], check=True, text=True, **options)


@contextmanager
def start_host(directory, name, addresses, hidden_directories=()):
    """Start a host whose /etc/hosts has `addresses`, and on which `hidden_directories` are empty."""
    if os.geteuid() != 0 or not all(map(shutil.which, ("ip", "unshare", "nsenter"))):
        pytest.skip("needs iproute2 and util-linux, as root")
    hosts_file = directory / f"{name}.hosts"
    lines = [f"{address} {host}\n" for host, address in {"localhost": "127.0.0.1", **addresses}.items()]
    hosts_file.write_text("".join(lines))
    command = ["unshare", "--net", "--mount", "--uts", "sh", "-c", "echo started; exec sleep infinity"]
    with start_process(*command, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == "started\n"
        host = Host(process.pid)
        host.run_script(f"ip link set lo up; hostname {name}; mount --bind {hosts_file} /etc/hosts")
        for path in hidden_directories:
            host.run_script(f"mount -t tmpfs none {path}")
        yield host
