"""The supported batch queues, and the schema of the `--cluster` file."""

import getpass
import os
import re
import subprocess
from dataclasses import dataclass
from typing import Annotated

from pydantic import ConfigDict, Field, StrictBool

from simstudy.engine.config.fields import ConfigModel, bounded_int, make_choice_metadata

COMMAND_TIMEOUT_SECONDS = 20
# SLURM reads these as filters, which would hide jobs from the listing and from their cancellation.
_FILTER_PREFIXES = ("SQUEUE_", "SCANCEL_")


class QueueCommandError(Exception):
    """A command of the batch queue failed or timed out."""


def run_queue_command(command: list[str]) -> str:
    """Return the standard output of `command`, or raise `QueueCommandError`."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_FILTER_PREFIXES)}
    try:
        result = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=COMMAND_TIMEOUT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise QueueCommandError(f"{command[0]}: {error}") from None
    if result.returncode:
        output = (result.stderr or result.stdout).strip()
        raise QueueCommandError(f"{command[0]} exited with status {result.returncode}: {output}")
    return result.stdout


@dataclass(frozen=True)
class Queue:
    """How to list one kind of queue.

    Attributes
    ----------
    cluster_class : str
        The class in dask-jobqueue.
    list_command : tuple of str
        Prints all unfinished jobs of the user "{user}".
    job_pattern : str
        Matches a line of the listing, with groups for the job's number and its state.
    stuck_pattern : str
        Matches a state that a job does not leave without manual intervention.
    empty_pattern : str
        Matches the error that the command reports if there are no jobs.
    """

    cluster_class: str
    list_command: tuple[str, ...]
    job_pattern: str
    stuck_pattern: str = "(?!)"
    empty_pattern: str = "(?!)"

    def list_jobs(self) -> dict[str, str]:
        """Return each job's state by its number, or raise `QueueCommandError`."""
        command = [word.replace("{user}", getpass.getuser()) for word in self.list_command]
        try:
            listing = run_queue_command(command)
        except QueueCommandError as error:
            if re.search(self.empty_pattern, str(error)):
                return {}
            raise
        return dict(re.findall(self.job_pattern, listing, re.MULTILINE))


QUEUES = {
    "slurm": Queue(
        "SLURMCluster",
        ("squeue", "--me", "--all", "--noheader", "--format=%i %T %r"),
        r"^\s*(\d+) *(.*)",
        "launch failed|DependencyNeverSatisfied|BadConstraints",
    ),
    "pbs": Queue("PBSCluster", ("qselect", "-u", "{user}"), r"^\s*(\d+)()"),
    "sge": Queue("SGECluster", ("qstat", "-u", "{user}"), r"^\s*(\d+)(?: +\S+){3} +(\S+)", "E"),
    "lsf": Queue(
        "LSFCluster",
        ("bjobs", "-noheader", "-o", "jobid stat"),
        r"^\s*(\d+) +(\S+)",
        "ZOMBI",
        "No unfinished job",
    ),
    # A JobStatus of 5 is "held".
    "htcondor": Queue("HTCondorCluster", ("condor_q", "-af:j", "JobStatus"), r"^\s*(\d+)\.\d+ +(\d)", "5"),
}


class _JobOptions(ConfigModel):
    """dask-jobqueue validates these, but does not convert a quoted number."""

    model_config = ConfigDict(extra="allow")

    cores: Annotated[int, *bounded_int(1, 100_000)] | None = None
    processes: Annotated[int, *bounded_int(1, 100_000)] | None = None


class ClusterFile(ConfigModel):
    kind: Annotated[str, *make_choice_metadata(QUEUES)]
    jobs: Annotated[int, *bounded_int(1, 10_000)]
    options: _JobOptions = Field(description="Passed to the dask-jobqueue class.")
    logs: str = Field("logs", description="Relative to this file. Must be accessible from the nodes.")
    tls: StrictBool = True
