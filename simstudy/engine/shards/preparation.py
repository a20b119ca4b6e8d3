"""Takes each merged cell's attributes, notes and verification state from the stores of a merge."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from simstudy.engine.errors import StoreConflictError
from simstudy.engine.metrics import Metric
from simstudy.engine.run.compatibility import PendingVerification
from simstudy.engine.run.staging import NOT_REQUESTED_NOTE
from simstudy.engine.shards.sources import MergeSource
from simstudy.engine.store.study_store import StudyStore
from simstudy.engine.store.variables import PENDING_TRUTH, TRUTH_DIGEST
from simstudy.engine.study import Cell, Design, PreparedCell


@dataclass(frozen=True)
class Preparation:
    """A cell's attributes as one source has them, and the digest of what they were computed from."""

    cell: PreparedCell
    settings_digest: str


def describe_cells(
    sources: Sequence[MergeSource], design: Design, requested: np.ndarray, attribute_names: Collection[str]
) -> tuple[list[Cell], dict[int, Preparation]]:
    """Return every cell of the merged grid, and its preparation from the last source that has one."""
    providers, notes = np.full(len(requested), -1), np.full(len(requested), NOT_REQUESTED_NOTE, dtype=object)
    for column in (
        "attempted",
        "settings_digest",
    ):  # a changed setting clears the digest of a cell with results
        for position, source in enumerate(sources):
            providers[source.read_column(column).astype(bool)] = position
    preparations, data_keys = {}, np.full(len(requested), "", dtype=object)
    for position, source in enumerate(sources):
        source_notes, draws = source.read_column("study_note"), source.read_column("draw")
        notes = np.where((source_notes == "") | (source_notes == NOT_REQUESTED_NOTE), notes, source_notes)
        data_keys = np.where(draws == "", data_keys, draws)
        if not (indices := np.flatnonzero(providers == position).tolist()):
            continue
        columns = {name: source.read_column(name) for name in attribute_names if name in source.store.arrays}
        is_runnable, digests = source.read_column("runnable"), source.read_column("settings_digest")
        for index in indices:
            attributes = {name: values[index] for name, values in columns.items()}
            cell = PreparedCell(attributes, True if is_runnable[index] else None, source_notes[index])
            preparations[index] = Preparation(cell, digests[index])
    cells = []
    for index, labels in enumerate(itertools.product(*(axis.labels for axis in design.axes.values()))):
        skip_reason = "" if index in preparations or requested[index] else notes[index]
        cells.append(
            Cell(labels, data_keys[index], skip_reason=skip_reason, max_replicates=int(requested[index]))
        )
    return cells, preparations


def validate_baselines(metrics: Sequence[Metric], preparations: Mapping[int, Preparation]) -> None:
    """The default baseline is a config's first estimator, so it can differ where no setting does."""
    baselines = {str(item.cell.cell_attributes.get("baseline", "")) for item in preparations.values()} - {""}
    if len(baselines) > 1 and any(metric.paired for metric in metrics):
        raise StoreConflictError(
            f"the stores have different baselines ({', '.join(sorted(baselines))}), so nothing was merged: "
            "set the same `baseline` in their configs, and run each again"
        )


def record_preparation(
    store: StudyStore,
    sources: Sequence[MergeSource],
    preparations: Mapping[int, Preparation],
    requested: np.ndarray,
) -> None:
    """Record the cells' attributes, and which versions their replicates are known to agree with."""
    states = np.full(len(requested), "", dtype=object)
    first_digests = sources[0].store.get_json_attribute("source_digests", {})
    for source in sources:
        source_states = np.where(
            source.read_column("attempted") > 0, source.read_column("environment_digest"), ""
        )
        # Only shards have replicates in common by construction. The next run replays those of other stores.
        is_compared = source.shard is not None or source.location == store.backend.location
        is_trusted = is_compared and source.store.get_json_attribute("source_digests", {}) == first_digests
        for index in np.flatnonzero(source_states != "").tolist():
            candidates = {states[index], source_states[index]} - {""}
            if PendingVerification.CODE_CHANGED in candidates:
                states[index] = PendingVerification.CODE_CHANGED.value
            elif is_trusted and len(candidates) == 1:
                states[index] = source_states[index]
            else:
                states[index] = PendingVerification.SOURCE_CHANGED.value
    store.cells.record_preparation(
        np.fromiter(preparations, dtype=int),
        [item.cell for item in preparations.values()],
        np.array([item.settings_digest for item in preparations.values()], dtype=object),
        "",
    )
    store.cells.record_verification(slice(None), states)
    for source in sources:
        if TRUTH_DIGEST in source.store.arrays:
            digests = source.read_column(TRUTH_DIGEST)
            mask = (digests != "") & (store.cells.get_column(TRUTH_DIGEST) != PENDING_TRUTH)
            store.cells.record_truth_digests(mask, digests[mask])
