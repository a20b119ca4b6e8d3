"""The variables that every store has, and the order in which variables are written."""

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple


class ReplicateOutcome(IntEnum):
    """The values of the variable "outcome". A lost replicate is one that crashed its workers."""

    NOT_RUN = 0
    COMPLETED = 1
    FAILED = 2
    LOST = 3


# The roles of the variables in `engine.basis`, and of all variables that metric evaluation writes.
BASIS_ROLES = ("count", "method", "resamples")
SUMMARY_ROLES = ("metric", "mcse", *BASIS_ROLES)
# A root attribute that maps the name of a built-in metric to its variable, which has trailing underscores if
# a user-defined name equals the metric's. It omits the metrics of a registry that have their own name.
METRIC_VARIABLES = "metric_variables"


class VariableSpec(NamedTuple):
    dtype: str
    long_name: str
    role: str = "progress"


OUTCOME = VariableSpec("int8", "0 not run, 1 completed, 2 failed, 3 lost with its workers")

PROGRESS = {
    "attempted": VariableSpec("int64", "replicates attempted"),
    "completed": VariableSpec("int64", "replicates completed"),
    "failed": VariableSpec("int64", "replicates failed"),
    "lost": VariableSpec("int64", "failed replicates that killed their workers"),
    "requested": VariableSpec("int64", "replicates asked for"),
    "owed": VariableSpec("int64", "replicates held before damage, to be computed again"),
    "summarised": VariableSpec("int64", "replicates that the metrics rest on"),
    "target_met": VariableSpec("bool", "whether the precision asked for was reached"),
    "runnable": VariableSpec("bool", "whether the cell can be simulated"),
    "note": VariableSpec("string", "why a cell or a figure is absent"),
    "study_note": VariableSpec("string", "the part of the note that does not come from the metrics"),
    "draw": VariableSpec("string", "cells with the same draw share their data"),
    "incidents": VariableSpec("string", "errors and warnings, grouped by message, as JSON"),
    "settings_digest": VariableSpec("string", "digest of what the facts were computed from"),
    "environment_digest": VariableSpec(
        "string", "digest of the versions that the replicates were checked under"
    ),
    "precision_digest": VariableSpec(
        "string", "digest of the stopping rule that the cell has finished under"
    ),
}
MEAN_SECONDS = VariableSpec("float64", "mean running time of the estimator, in seconds")

# Only in a store that has had a per-replicate truth. It is PENDING_TRUTH while stored replicates lack theirs.
TRUTH_DIGEST, PENDING_TRUTH = "replicate_truth_digest", "pending"
TRUTH_DIGEST_SPEC = VariableSpec("string", "digest of the definition of the per-replicate truth")

# The store's own variables and dimension, which no factor, output or metric may be named after.
RESERVED_NAMES = frozenset({"replicate", "outcome", "mean_seconds", *PROGRESS})


class WriteStage(IntEnum):
    """A table is written after the tables of lower stages, which it describes, and retracted before them."""

    DATA = 0
    COMMIT_MARKER = 1
    METRIC_BASIS = 2
    METRIC_VALUE = 3
    METRIC_MARKER = 4


_STAGES_BY_NAME = {
    "attempted": WriteStage.COMMIT_MARKER,
    "settings_digest": WriteStage.COMMIT_MARKER,
    "note": WriteStage.METRIC_BASIS,
    "target_met": WriteStage.METRIC_BASIS,
    "requested": WriteStage.METRIC_BASIS,
    "summarised": WriteStage.METRIC_MARKER,
    "precision_digest": WriteStage.METRIC_MARKER,
}


def get_write_stage(name: str, role: str) -> WriteStage:
    """Return the stage of the table `name`, whose attribute "role" is `role`."""
    if role == "metric":
        return WriteStage.METRIC_VALUE
    if role in SUMMARY_ROLES:
        return WriteStage.METRIC_BASIS
    return _STAGES_BY_NAME.get(name, WriteStage.DATA)


def find_unused_name(name: str, used_names: Iterable[object]) -> str:
    """Append underscores to `name` until it is unused. Case is ignored, as on some file systems."""
    used = {str(used_name).casefold() for used_name in used_names}
    while name.casefold() in used:
        name += "_"
    return name
