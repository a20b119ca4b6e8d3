"""Workers as jobs in a batch queue, through dask-jobqueue."""

import ipaddress
import math
import os
import re
import shlex
import shutil
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import dask
from dask.utils import parse_bytes
from distributed import Client, Security

from simstudy.engine.cluster.connect import DASK_SETTINGS, SILENT_LOG_LEVEL, Connection, silence_event_loop
from simstudy.engine.cluster.job_supervisor import JobSupervisor
from simstudy.engine.cluster.queues import QUEUES, ClusterFile
from simstudy.engine.config import ConfigDocument, read_document
from simstudy.engine.errors import Refusal

try:
    import dask_jobqueue
except ImportError:
    raise Refusal("--cluster needs an extra: pip install '.[jobqueue]' in simstudy's checkout") from None

_ALL_INTERFACES = "0.0.0.0"
_RESERVED_OPTIONS = {"security", "protocol", "n_workers", "log_directory", "asynchronous"}


@contextmanager
def start_jobqueue_cluster(
    path: str | os.PathLike[str], needs_processes: bool, log_message: Callable[[str], None]
) -> Iterator[Connection]:
    """Start a scheduler whose workers are the batch jobs that the cluster file at `path` describes."""
    document = read_document(path)
    file = document.validate_model(ClusterFile)
    if reserved := sorted(_RESERVED_OPTIONS & file.options.model_fields_set):
        raise document.make_error(
            (("options", name), "this option is set by simstudy: see jobs, logs and tls") for name in reserved
        )
    queue, log_directory = QUEUES[file.kind], document.directory / Path(file.logs).expanduser()
    if shutil.which(queue.list_command[0]) is None:
        raise document.make_error(
            [(("kind",), f"this machine has no {queue.list_command[0]}: run on a login node")]
        )
    log_directory.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(DASK_SETTINGS))
        security = stack.enter_context(_create_key_files(log_directory)) if file.tls else None
        options = _build_cluster_options(document, file, needs_processes)
        try:
            cluster = getattr(dask_jobqueue, queue.cluster_class)(
                security=security, log_directory=str(log_directory), silence_logs=SILENT_LOG_LEVEL, **options
            )
        except (ValueError, TypeError, RuntimeError) as error:
            raise document.make_error([(("options",), str(error).splitlines()[0])]) from None
        stack.enter_context(cluster)
        silence_event_loop(cluster)
        client = stack.enter_context(Client(cluster, set_as_default=False))
        address = _get_contact_address(cluster, options)
        create_job = partial(_create_job, cluster, address)
        jobs = JobSupervisor(cluster, queue, file.jobs, create_job, address, log_directory, log_message)
        stack.callback(jobs.cancel_jobs)
        yield Connection(client, jobs.replace_ended_jobs, jobs.describe_jobs)


@contextmanager
def _create_key_files(log_directory: Path) -> Iterator[Security]:
    """Write a temporary TLS key to a directory that only its owner can read."""
    secret = Security.temporary()
    with tempfile.TemporaryDirectory(prefix=".keys-", dir=log_directory) as directory:
        key, certificate = Path(directory, "key.pem"), Path(directory, "certificate.pem")
        for path, text in ((key, secret.tls_worker_key), (certificate, secret.tls_worker_cert)):
            path.touch(0o600)
            path.write_text(text)
        roles = ("client", "scheduler", "worker")
        yield Security(
            require_encryption=True,
            tls_ca_file=str(certificate),
            **{f"tls_{role}_key": str(key) for role in roles},
            **{f"tls_{role}_cert": str(certificate) for role in roles},
        )


def _build_cluster_options(
    document: ConfigDocument, file: ClusterFile, needs_processes: bool
) -> dict[str, Any]:
    """Return dask-jobqueue's options: the file's, then the site's in `jobqueue.yaml`, then simstudy's."""
    options = {"processes": 1, "job_name": "simstudy", **file.options.model_dump(exclude_unset=True)}

    def get_option(name: str) -> Any:
        section = options.get("config_name", file.kind)
        return options.get(name) or dask.config.get(f"jobqueue.{section}.{name.replace('_', '-')}", None)

    if needs_processes and (cores := get_option("cores")):
        options["processes"] = cores
    scheduler = {
        "dashboard": False,
        "dashboard_address": "127.0.0.1:0",
        **(get_option("scheduler_options") or {}),
    }
    if not {"host", "interface"} & scheduler.keys() and not get_option("interface"):
        scheduler["host"] = socket.gethostname()
        if ipaddress.ip_address(socket.gethostbyname(scheduler["host"])).is_loopback:
            if not file.tls:
                problem = "this host's name resolves to loopback: set `interface`, or leave `tls` on"
                raise document.make_error([(("options",), problem)])
            # As on Debian. The nodes resolve the name differently, to an address that is not known here.
            scheduler["host"] = _ALL_INTERFACES
    # Dask pauses a worker near its memory limit, possibly for ever. The queue enforces the limit instead.
    arguments = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--memory-limit", "0"]
    options["worker_extra_args"] = [*arguments, *(get_option("worker_extra_args") or ())]
    options["python"] = get_option("python") or shlex.quote(sys.executable)
    options["scheduler_options"] = scheduler
    if file.kind == "lsf" and (walltime := re.fullmatch(r"(\d+):(\d\d):(\d\d)", str(get_option("walltime")))):
        hours, minutes, seconds = map(int, walltime.groups())
        options["walltime"] = str(60 * hours + minutes + (seconds > 0))  # LSF takes [hours:]minutes
    if file.kind == "sge":
        directives = list(get_option("job_extra_directives") or ())
        if (get_option("cores") or 1) > 1 and not any("-pe " in directive for directive in directives):
            problem = "Grid Engine needs a parallel environment for several cores: add one under "
            raise document.make_error(
                [(("options", "cores"), problem + 'job_extra_directives, as in ["-pe smp 16"]')]
            )
        options["job_extra_directives"] = ["-S /bin/bash", *directives]
        if not get_option("resource_spec") and (memory := get_option("memory")):
            options["resource_spec"] = f"mem_free={math.ceil(parse_bytes(memory) / 2**20)}M"
    return options


def _get_contact_address(cluster: Any, options: dict[str, Any]) -> str:
    scheduler = cluster.scheduler
    if not scheduler.contact_address and options["scheduler_options"].get("host") == _ALL_INTERFACES:
        return f"{scheduler.address.partition('://')[0]}://{socket.gethostname()}:{scheduler.port}"
    return str(scheduler.contact_address or scheduler.address)


def _create_job(cluster: Any, address: str, name: str) -> Any:
    """Return an unsubmitted job. dask-jobqueue quotes none of the paths in its script, so this does."""
    options = dict(cluster.new_spec["options"])
    if security := options.pop("security"):
        paths = security.get_tls_config_for_role("worker")
        tls_arguments = [
            f"--tls-{key.replace('_', '-')}={shlex.quote(paths[key])}" for key in ("ca_file", "key", "cert")
        ]
        options["worker_extra_args"] = [*options["worker_extra_args"], *tls_arguments]
    job = cluster.new_spec["cls"](address, name=name, **options)
    if job.job_header and re.search(r"\s", job.log_directory):
        job.job_header = re.sub(rf"(?<= -[eo] ){re.escape(job.log_directory)}.*", r'"\g<0>"', job.job_header)
    return job
