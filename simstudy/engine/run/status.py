"""Reads a store's progress, after validating the checksums of its files."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np

from simstudy.engine.errors import StoreError
from simstudy.engine.run.journal import REPLAY_KEY
from simstudy.engine.run.outcomes import RunOutcome, StudyState
from simstudy.engine.selection import collect_scenario_arguments, match_cells
from simstudy.engine.store.backend import Location, open_backend
from simstudy.engine.store.lease import LEASE, read_active_owner
from simstudy.engine.store.study_store import StudyStore
from simstudy.engine.store.validation import check_store


@dataclass(frozen=True)
class Status:
    """The progress of a study, over the selected cells.

    Attributes
    ----------
    name, location : str
        The study's name, and its store.
    state : StudyState
        "running", "stopped" or "complete".
    detail : str
        The process that is running the study, or how the last run ended.
    cells, cells_finished : int
        The number of cells with requested replicates, and how many of them have all of these.
    attempted, requested, failed, lost : int
        Replicate counts. `failed` includes `lost`, the replicates that crashed their workers.
    last_write : datetime
        When replicates were last committed.
    """

    name: str
    location: str
    state: StudyState
    detail: str
    cells: int
    cells_finished: int
    attempted: int
    requested: int
    failed: int
    lost: int
    last_write: datetime

    def __str__(self) -> str:
        failures = f"{self.failed:,}"
        if self.lost:
            failures += f", of which {self.lost:,} lost with their workers"
        percent = 100 * self.attempted // self.requested if self.requested else 100
        lines = {
            "study": f"{self.name} ({self.location})",
            "state": self.state + (f" ({self.detail})" if self.detail else ""),
            "replicates": f"{self.attempted:,} of {self.requested:,} ({percent}%)",
            "cells": f"{self.cells_finished:,} of {self.cells:,} finished",
            "failed": failures,
            "last write": self.last_write.isoformat(sep=" ", timespec="seconds"),
        }
        return "\n".join(f"{name:<12}{value}" for name, value in lines.items())


def read_status(location: Location, where: Mapping[str, Any]) -> Status:
    """Return the status of the cells that match `where`. Raise `StoreError` if the store is invalid."""
    backend = open_backend(location)
    owner, store = read_active_owner(backend), StudyStore(backend)
    if not store.exists:
        starting = f" yet: {owner} is starting a run" if owner else ""
        raise StoreError(f"there is no simstudy store at {backend.location}{starting}")
    check_store(store)
    arguments = collect_scenario_arguments(store.read_auxiliary_coordinates())
    is_selected = match_cells(store.axes, where, arguments).reshape(-1)
    table = store.cells
    attempted, requested = table.attempted[is_selected], np.maximum(table.requested, table.owed)[is_selected]
    outcome = RunOutcome(store.get_json_attribute("runs", [])[-1]["outcome"])
    if owner:
        state, detail = StudyState.RUNNING, str(owner)
    elif outcome is RunOutcome.RUNNING and backend.read(LEASE) is None:  # a kill leaves the lease behind
        state, detail = StudyState.STOPPED, "ended without recording why, as on a full disk"
    elif backend.read(REPLAY_KEY) is not None:
        state, detail = StudyState.STOPPED, "while replaying stored replicates"
    elif outcome is RunOutcome.RUNNING:
        state, detail = StudyState.STOPPED, RunOutcome.KILLED.value
    elif outcome is not RunOutcome.COMPLETE:
        state, detail = StudyState.STOPPED, outcome.value
    elif (table.attempted < table.requested).any():
        state, detail = StudyState.STOPPED, "repaired"
    else:
        state, detail = StudyState.COMPLETE, ""
    return Status(
        name=store.attrs["name"],
        location=backend.location,
        state=state,
        detail=detail,
        cells=int(np.count_nonzero(requested)),
        cells_finished=int(np.count_nonzero((attempted >= requested) & (requested > 0))),
        attempted=int(attempted.sum()),
        requested=int(requested.sum()),
        failed=int(table.failed[is_selected].sum()),
        lost=int(table.lost[is_selected].sum()),
        last_write=datetime.fromtimestamp(store.get_last_write_time()).astimezone(),
    )
