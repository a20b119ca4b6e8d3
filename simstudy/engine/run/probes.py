"""Selects probes: stored replicates that are recomputed to verify that a study still reproduces them."""

import random
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from simstudy.engine.metrics.base import REPLICATE_TRUTH
from simstudy.engine.metrics.inference import STANDARD_OUTPUTS
from simstudy.engine.run.design_diff import DesignDiff, get_label_key
from simstudy.engine.store.study_store import StudyStore
from simstudy.engine.store.variables import TRUTH_DIGEST, ReplicateOutcome
from simstudy.engine.study import Cell, Study
from simstudy.engine.worker import WorkResult

# An extension's probe is among a cell's latest replicates, whose chunk the extension reads anyway.
CANDIDATE_REPLICATES = 256
MAX_RESTORE_ATTEMPTS = 100
# From this mean running time, the probe is drawn at random, so that one too slow for a run cannot stop all.
SLOW_REPLICATE_SECONDS = 0.05

# "outcome" and each output, over a range of one cell's replicates.
type Outputs = Mapping[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Probe:
    """Stored replicates of one cell. `index` is the cell's index in the store."""

    cell: Cell
    index: int
    replicates: range
    stored: Outputs
    # The running time of all the cell's stored replicates, or NaN if the study does not measure it.
    total_seconds: float


def list_primary_outputs(study: Study) -> frozenset[str]:
    """Return the outputs that must be reproducible. Any other output is secondary, and may be a timing."""
    return frozenset({"outcome", *STANDARD_OUTPUTS, *study.outputs})


def read_probe(store: StudyStore, cell: Cell, index: int, replicates: range) -> Probe:
    """Read the stored outputs of `replicates`."""
    stored = {
        name: store.chunks.read(name, np.array([index]), replicates.start, replicates.stop)[0]
        for name in store.chunks.arrays
    }
    if TRUTH_DIGEST not in store.arrays or store.cells.get_column(TRUTH_DIGEST)[index] != cell.truth_digest:
        stored.pop(REPLICATE_TRUTH, None)  # the run computes it again
    mean_seconds = store.cells.get_column("mean_seconds")[index] if "mean_seconds" in store.arrays else np.nan
    return Probe(cell, index, replicates, stored, float(mean_seconds * store.cells.attempted[index]))


def select_initial_probe(store: StudyStore, cell: Cell, index: int, count: int) -> Probe:
    """Probe the first consecutive replicates, up to `count`, that are not lost and so crash no worker."""
    start, length = 0, int(store.cells.attempted[index])
    if store.cells.lost[index]:
        is_lost = np.append(store.cells.read_outcomes(index) == ReplicateOutcome.LOST, True)
        start = int(np.argmin(is_lost))
        length = int(np.argmax(is_lost[start:]))
    return read_probe(store, cell, index, range(start, start + min(count, length)))


def select_extension_probes(
    study: Study, diff: DesignDiff, store: StudyStore, cells: Mapping[int, Cell], keep_mask: np.ndarray
) -> list[Probe]:
    """Probe one replicate of each estimator label that has stored results.

    This detects changes that are in no digest, such as to an environment variable or a reinstalled package.

    Parameters
    ----------
    cells : mapping of int to Cell
        The requested cells that have results, by store index.
    keep_mask : ndarray of bool, shape (cell_count,)
        The stored cells that are not being discarded.
    """
    labels, table, replicates = diff.before["estimator"], store.cells, study.config.replicates
    is_usable = keep_mask & (table.attempted > table.lost)
    is_growing = table.attempted < (replicates if isinstance(replicates, int) else replicates.max)
    # A completed replicate has values to compare. Ties go to the last cell: the first is often a null case.
    priority = 2 * (table.completed > 0) + is_growing
    candidates_by_column: dict[int, dict[int, Cell]] = defaultdict(dict)
    for index in sorted(cells, key=priority.item):
        if is_usable[index]:
            candidates_by_column[index % len(labels)][index] = cells[index]
    requested_labels = set(map(get_label_key, diff.design.axes["estimator"].labels))
    probes = []
    for column, label in enumerate(labels):
        candidates = candidates_by_column[column]
        if get_label_key(label) in requested_labels and not table.completed[list(candidates)].any():
            indices = np.arange(column, len(is_usable), len(labels))
            indices = indices[is_usable[indices] & (table.completed[indices] > 0)]
            candidates = _restore_cell(study, diff, store, indices) or candidates
        if candidates:
            probes += _probe_last_candidate(store, candidates, list_primary_outputs(study))
    return probes


def select_journal_probes(
    results: Iterable[WorkResult], cells: Mapping[int, Cell], covered: Iterable[Probe]
) -> list[Probe]:
    """Probe one of the journal's `results` for each estimator label that `covered` lacks."""
    labels, probes = {get_label_key(probe.cell.labels[-1]) for probe in covered}, []
    for result in results:
        for position, index in enumerate(result.rows):
            is_completed = result.values["outcome"][position] == ReplicateOutcome.COMPLETED
            if index in cells and get_label_key(cells[index].labels[-1]) not in labels and is_completed.any():
                labels.add(get_label_key(cells[index].labels[-1]))
                column = int(np.argmax(is_completed))
                stored = {
                    name: values[position, column : column + 1] for name, values in result.values.items()
                }
                seconds = np.nan if result.seconds is None else float(result.seconds[position])
                replicate = result.start + column
                probes.append(Probe(cells[index], index, range(replicate, replicate + 1), stored, seconds))
    return probes


def _restore_cell(study: Study, diff: DesignDiff, store: StudyStore, indices: np.ndarray) -> dict[int, Cell]:
    """Return one of the stored cells at `indices`, which the config omits, if the study can rebuild it."""
    shape = [len(labels) for labels in diff.before.values()]
    positions = np.linspace(len(indices) - 1, 0, min(len(indices), MAX_RESTORE_ATTEMPTS), dtype=int)
    for index in indices[positions].tolist():
        offsets = zip(diff.before, np.unravel_index(index, shape), strict=True)
        labels = {axis: diff.before[axis][offset] for axis, offset in offsets}
        cell = study.restore_cell(labels, diff.design, diff.definitions)
        if cell is not None and cell.data_key == store.cells.draw[index]:
            return {index: cell}
    return {}


def _probe_last_candidate(
    store: StudyStore, candidates: dict[int, Cell], primary_outputs: Collection[str]
) -> list[Probe]:
    """Probe the last cell, and the other estimands or points that the same call computes."""
    last_index, last_cell = next(reversed(candidates.items()))
    replicate = _select_replicate(store, last_cell, last_index, primary_outputs)
    probes = [
        read_probe(store, cell, index, range(replicate, replicate + 1))
        for index, cell in candidates.items()
        if (index == last_index or (cell.data_key and cell.data_key == last_cell.data_key))
        and store.cells.attempted[index] > replicate
    ]
    return [probe for probe in probes if probe.stored["outcome"][0] != ReplicateOutcome.LOST]


def _select_replicate(store: StudyStore, cell: Cell, index: int, primary_outputs: Collection[str]) -> int:
    """Prefer a completed replicate with finite, nonzero outputs: 0 and NaN survive a change of scale."""
    table = store.cells
    stop = int(table.attempted[index])
    if table.failed[index]:
        outcome = ReplicateOutcome.COMPLETED if table.completed[index] else ReplicateOutcome.FAILED
        stop -= int(np.argmax(table.read_outcomes(index)[::-1] == outcome))
    replicates = range(max(stop - CANDIDATE_REPLICATES, 0), stop)
    stored = read_probe(store, cell, index, replicates).stored
    scores = np.zeros(len(replicates))
    for name, values in stored.items():
        weight = len(stored) if name in primary_outputs else 1
        scores += weight * (np.isfinite(values) & (values != 0))
    scores[stored["outcome"] != stored["outcome"][-1]] = -1
    if "mean_seconds" in store.arrays and table.get_column("mean_seconds")[index] > SLOW_REPLICATE_SECONDS:
        return replicates[random.Random().choice(np.flatnonzero(scores == scores.max()))]
    return replicates[-1 - int(np.argmax(scores[::-1]))]
