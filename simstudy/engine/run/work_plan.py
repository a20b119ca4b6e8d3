"""Determines the work that a run has left to do. Nothing here changes the store."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from simstudy.engine.config import StoppingRule
from simstudy.engine.hashing import compute_digest
from simstudy.engine.labels import format_label
from simstudy.engine.metrics import Metric
from simstudy.engine.run.groups import CellGroup
from simstudy.engine.run.summaries import find_baseline_indices
from simstudy.engine.store.study_store import StudyStore
from simstudy.engine.study import Cell, Study


@dataclass(frozen=True)
class RunRequest:
    """What a config asks of a store that has the design's layout."""

    cells: Sequence[Cell]
    # The store's index of each of `cells`.
    cell_indices: np.ndarray
    # Positions in `cells`, grouped by data key. Skipped cells are in no group.
    data_groups: list[list[int]]
    min_replicates: int
    max_replicates: int
    metrics: dict[str, Metric]
    rule: StoppingRule | None
    environment_digest: str
    retry: bool


@dataclass(frozen=True)
class WorkPlan:
    """The groups of cells that have work left. Each array has one element for each cell of the store."""

    request: RunRequest
    groups: list[CellGroup]
    # The replicate count that each cell will have, at most.
    requested: np.ndarray
    # The digests that each cell gets when it is prepared, and when it meets the stopping rule.
    settings_digests: np.ndarray
    precision_digests: np.ndarray
    # Whether the stopping rule must be evaluated again.
    is_undecided: np.ndarray
    # Whether the run makes the metrics stale even if the cell's replicate count does not change.
    has_stale_metrics: np.ndarray


def build_work_plan(study: Study, request: RunRequest, store: StudyStore) -> WorkPlan:
    """Compare `request` with the progress in `store`, which is only read."""
    table, indices = store.cells, request.cell_indices
    settings_digests, precision_digests = _compute_digests(study, request, len(table.attempted))
    group_indices = np.full(len(table.attempted), -1)
    for group_index, members in enumerate(request.data_groups):
        group_indices[indices[members]] = group_index
    is_requested = group_indices >= 0
    is_retried = is_requested & (table.lost > 0) & request.retry
    is_outdated = is_retried | (is_requested & (table.settings_digest != settings_digests))
    is_undecided = is_requested & (table.precision_digest != precision_digests)
    targets = np.full(len(table.attempted), request.max_replicates)
    targets[indices] = [min(cell.max_replicates, request.max_replicates) for cell in request.cells]
    targets = np.maximum(table.owed, targets)
    if request.rule:  # the cells of a group stop together, so they are evaluated together
        has_work = is_undecided = np.isin(group_indices, group_indices[is_undecided | is_outdated])
    else:
        has_work = is_outdated | (is_requested & table.runnable & (table.attempted < targets))
    requested = np.maximum(table.attempted, np.where(has_work, targets, 0))
    if any(metric.paired for metric in request.metrics.values()):
        is_outdated |= _find_changing_baselines(store, requested, is_retried)
    groups = _build_groups(request, store, has_work)
    return WorkPlan(
        request, groups, requested, settings_digests, precision_digests, is_undecided, is_outdated
    )


def _compute_digests(study: Study, request: RunRequest, cell_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the settings and precision digests, by store index. They are "" for a cell not in the config."""
    cells, indices = request.cells, request.cell_indices
    settings_digests, precision_digests = np.full((2, cell_count), "", dtype=object)
    common_digest = compute_digest(request.environment_digest, sorted(study.cell_attributes))
    settings_by_id = {id(cell.settings): cell.settings for cell in cells}
    digests_by_id = {key: compute_digest(common_digest, settings) for key, settings in settings_by_id.items()}
    settings_digests[indices] = [digests_by_id[id(cell.settings)] for cell in cells]
    if rule := request.rule:
        definitions = [request.metrics[name].definition for name in sorted(rule.until)]
        rule_digest = compute_digest(rule.model_dump(), definitions)
        for members in request.data_groups:
            member_digests = sorted(
                (format_label(cells[member].labels), settings_digests[indices[member]]) for member in members
            )
            precision_digests[indices[members]] = compute_digest(rule_digest, member_digests)
    return settings_digests, precision_digests


def _find_changing_baselines(store: StudyStore, requested: np.ndarray, is_retried: np.ndarray) -> np.ndarray:
    """Return a mask of the cells whose baseline gains replicates that pair with their stored ones."""
    attempted = store.cells.attempted
    baselines = find_baseline_indices(store, np.arange(len(attempted)))
    gains_pairs = attempted[baselines] < np.minimum(requested[baselines], attempted)
    return np.asarray((baselines >= 0) & (is_retried[baselines] | gains_pairs))


def _build_groups(request: RunRequest, store: StudyStore, has_work: np.ndarray) -> list[CellGroup]:
    """Return the groups in chunk order, so that few chunks are cached at a time."""
    indices, groups = request.cell_indices, list[CellGroup]()
    for members in sorted(request.data_groups, key=lambda members: store.chunks.block[indices[members[0]]]):
        if pending := [member for member in members if has_work[indices[member]]]:
            cells = [request.cells[member] for member in pending]
            groups.append(CellGroup(len(groups), store, cells, indices[pending], request.min_replicates))
    return groups
