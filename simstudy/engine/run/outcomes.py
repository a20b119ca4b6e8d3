"""The states of a run and of a study. The values are stored and printed, so they must not change."""

from enum import StrEnum


class RunOutcome(StrEnum):
    """The `outcome` of an entry in a store's `runs` attribute."""

    RUNNING = "running"
    COMPLETE = "complete"
    OUT_OF_TIME = "out of time"
    INTERRUPTED = "interrupted"
    FAILED = "failed"
    # A merge whose stores did not have all the requested replicates.
    PARTLY_MERGED = "partly merged"
    # Replaces RUNNING when the run's process is found to be gone.
    KILLED = "killed"


class StudyState(StrEnum):
    """The state that `status` reports."""

    RUNNING = "running"
    STOPPED = "stopped"
    COMPLETE = "complete"
