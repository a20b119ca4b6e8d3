"""Decides whether a study may add to the stored replicates, and which of them `redo` discards.

Three checks apply, in this order:

1. A changed definition is a conflict, unless it is a code edit under `accept_edit`.
2. After a change of code or library versions, the first replicates of every cell are recomputed.
3. Before replicates are added, one stored replicate of each estimator is recomputed.

This module selects the probes of 2 and 3 and judges their mismatches. `replay_check` recomputes them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from simstudy.engine.environment import format_version_differences
from simstudy.engine.errors import StoreConflictError
from simstudy.engine.hashing import compute_digest
from simstudy.engine.labels import format_cell_labels, format_label, split_label
from simstudy.engine.progress import format_indented_list
from simstudy.engine.run.design_diff import Change, DesignDiff
from simstudy.engine.run.groups import get_estimator_name
from simstudy.engine.run.probes import (
    Probe,
    select_extension_probes,
    select_initial_probe,
    select_journal_probes,
)
from simstudy.engine.run.verification import Comparison
from simstudy.engine.store.redaction import has_source_changed
from simstudy.engine.store.study_store import StudyStore
from simstudy.engine.study import Cell, Study
from simstudy.engine.worker import WorkResult

REPLAYED_AFTER_UPGRADE = 3
REPLAYED_AFTER_EDIT = 50
_REDO = "--redo (in Python, redo=True)"
_ACCEPT_EDIT = "--accept-edit (in Python, accept_edit=True)"


class PendingVerification(StrEnum):
    """Stored in `environment_digest`, in place of a digest of versions, until the cell is replayed."""

    CODE_CHANGED = "edited"
    # An edit outside the cell's fingerprint. No fingerprint can follow all that Python allows.
    SOURCE_CHANGED = "retouched"


@dataclass(frozen=True)
class RunOptions:
    """The flags of `simstudy run` that determine how stored results are treated."""

    redo: bool = False
    accept_edit: bool = False
    retry: bool = False
    verify: bool = False


@dataclass(frozen=True)
class Compatibility:
    """The result of `validate_against_store`. Each array has one element for each stored cell."""

    discard_mask: np.ndarray
    accepted_edits: list[Change]
    edited_mask: np.ndarray
    # The values of `environment_digest` before the replay.
    verification_states: np.ndarray
    # The requested cells that have replicates and keep their definition, by index.
    stored_cells: dict[int, Cell]
    change_probes: list[Probe]
    # To recompute only if the run adds replicates, or under `redo`.
    extension_probes: list[Probe]

    @property
    def cells_with_results(self) -> list[Cell]:
        return [cell for index, cell in self.stored_cells.items() if not self.discard_mask[index]]


def validate_against_store(
    study: Study,
    diff: DesignDiff,
    cells: Sequence[Cell],
    store: StudyStore,
    journal_results: Sequence[WorkResult],
    versions: dict[str, str],
    options: RunOptions,
) -> Compatibility:
    """Check the requested `cells` against an existing `store`, which is only read.

    Raises
    ------
    StoreConflictError
        If stored results have another definition, unless `options.redo` is set.
    """
    discard_mask, edits = _classify_changes(diff, store, options)
    has_results = store.cells.attempted > 0
    requested_cells = {
        index: cell
        for index, cell in zip(diff.locate_cells(cells, diff.before).tolist(), cells, strict=True)
        if index >= 0 and not discard_mask[index] and not cell.skip_reason
    }
    stored_cells = {index: cell for index, cell in requested_cells.items() if has_results[index]}
    edited_mask = get_affected_mask(diff, store, edits) & has_results
    states = store.cells.environment_digest.copy()
    if has_source_changed(store.attrs, study.sources):
        is_unmarked = has_results & (states != PendingVerification.CODE_CHANGED.value)
        states[is_unmarked] = PendingVerification.SOURCE_CHANGED.value
    states[edited_mask] = PendingVerification.CODE_CHANGED.value
    probes = select_extension_probes(study, diff, store, stored_cells, ~discard_mask)
    probes += select_journal_probes(journal_results, requested_cells, probes)
    change_probes = _select_change_probes(store, stored_cells, states, compute_digest(versions))
    return Compatibility(discard_mask, edits, edited_mask, states, stored_cells, change_probes, probes)


def discard_mismatches(
    compatibility: Compatibility, diff: DesignDiff, mismatches: Sequence[tuple[Comparison, bool]]
) -> Compatibility:
    """Extend the cells that `redo` discards. Each mismatch comes with whether it is of a change probe."""
    changed_names, drifted_names = set[str](), set[str]()
    for comparison, is_change_probe in mismatches:
        (changed_names if is_change_probe else drifted_names).add(get_estimator_name(comparison.probe.cell))
    # A few replicates may agree by chance, so one mismatch discards all of that estimator's replayed cells.
    mask = compatibility.discard_mask.copy()
    for probe in compatibility.change_probes:
        mask[probe.index] |= get_estimator_name(probe.cell) in changed_names
    for comparison, is_change_probe in mismatches:
        if not is_change_probe and mask[comparison.probe.index]:  # the change explains it
            drifted_names.discard(get_estimator_name(comparison.probe.cell))
    columns = [split_label(format_label(label))[0] in drifted_names for label in diff.before["estimator"]]
    mask |= np.resize(columns, len(mask))  # "estimator" is the last axis
    return replace(compatibility, discard_mask=mask, change_probes=[], extension_probes=[])


def make_mismatch_error(
    study: Study,
    store: StudyStore,
    compatibility: Compatibility,
    versions: dict[str, str],
    comparison: Comparison,
) -> StoreConflictError:
    """Return the error for a probe that differs from the store."""
    probe, state = comparison.probe, compatibility.verification_states[comparison.probe.index]
    details = (
        f"  {format_cell_labels(store.axes, probe.cell.labels)}: {comparison.mismatch}\n"
        + _format_volatile_advice(study, comparison)
    )
    if any(other.index == probe.index for other in compatibility.change_probes):
        return StoreConflictError(
            f"stored replicates are not reproduced after {_describe_cause(store, state, versions)}:\n"
            f"{details}Revert the change, use a new store, or pass {_REDO} to recompute them."
        )
    return StoreConflictError(
        f"a stored replicate is not reproduced, so nothing was added to the store:\n{details}"
        "Something that the code depends on has changed, such as an environment variable, a file read "
        "by its absolute path or a reinstalled package. Restore it, use a new store, or pass "
        f"{_REDO} to "
        "discard this estimator's results and recompute them."
    )


def select_changes_with_results(diff: DesignDiff, store: StudyStore) -> list[Change]:
    """Return the changes that affect stored replicates."""
    views = diff.iterate_affected_views(diff.changes, store.cells.attempted)
    return [change for change, attempted in zip(diff.changes, views, strict=True) if attempted.any()]


def get_affected_mask(diff: DesignDiff, store: StudyStore, changes: Sequence[Change]) -> np.ndarray:
    """Return a mask of the stored cells that any of `changes` affects."""
    mask = np.zeros(len(store.cells.attempted), dtype=bool)
    for view in diff.iterate_affected_views(changes, mask):
        view[...] = True
    return mask


def _classify_changes(
    diff: DesignDiff, store: StudyStore, options: RunOptions
) -> tuple[np.ndarray, list[Change]]:
    """Return a mask of the stored cells to discard, and the edits to verify by replay."""
    edits, conflicts = list[Change](), list[Change]()
    for change in select_changes_with_results(diff, store):
        (edits if change.is_edit and options.accept_edit else conflicts).append(change)
    if conflicts and not options.redo:
        affected_count = store.cells.attempted[get_affected_mask(diff, store, conflicts)].sum()
        message = (
            f"{store.backend.location} holds results of another definition:"
            f"{format_indented_list(conflicts)}\n"
            f"Undo the change, use a new label or store, or pass {_REDO} to discard "
            f"the {affected_count:,} replicates that it affects and recompute them."
        )
        if any(change.is_edit for change in conflicts):
            message += f" If an edit does not change the results, pass {_ACCEPT_EDIT} to verify that."
        raise StoreConflictError(message)
    edit_ids = set(map(id, edits))
    other_changes = [change for change in diff.changes if id(change) not in edit_ids]
    return get_affected_mask(diff, store, other_changes), edits


def _select_change_probes(
    store: StudyStore, cells: dict[int, Cell], states: np.ndarray, versions_digest: str
) -> list[Probe]:
    """Probe the first replicates of each cell that other code or library versions produced."""
    probes = []
    for index, cell in cells.items():
        if states[index] != versions_digest:
            is_edited = states[index] == PendingVerification.CODE_CHANGED
            count = REPLAYED_AFTER_EDIT if is_edited else REPLAYED_AFTER_UPGRADE
            probes.append(select_initial_probe(store, cell, index, count))
    return probes


def _format_volatile_advice(study: Study, comparison: Comparison) -> str:
    """Return the alternative to discarding results, if only secondary outputs differ."""
    if comparison.has_primary_difference:
        return ""
    names = comparison.mismatched_outputs
    return (
        f"Only additional outputs differ: {', '.join(names)}. If they are not reproducible by design, like a "
        f"process id, add `volatile_outputs: [{', '.join([*study.config.volatile_outputs, *names])}]` to the "
        "config: the run then continues and discards nothing.\nOtherwise: "
    )


def _describe_cause(store: StudyStore, state: str, versions: dict[str, str]) -> str:
    if state == PendingVerification.CODE_CHANGED:
        return "the edit"
    if state == PendingVerification.SOURCE_CHANGED:
        return "an edit to your code"
    for run in store.get_json_attribute("runs", []):
        differences = format_version_differences(run["versions"], versions)
        if differences and compute_digest(run["versions"]) == state:
            return f"a change of versions ({differences})"
    return "a change of versions"
