"""One shard of a study, presented to the engine as a study of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from simstudy.engine.config import StoppingRule
from simstudy.engine.errors import InvalidArgumentError, StoreConflictError
from simstudy.engine.hashing import compute_digest
from simstudy.engine.labels import Label
from simstudy.engine.metrics import Replicates
from simstudy.engine.metrics.base import MetricValue, NotApplicableError
from simstudy.engine.progress import format_indented_list
from simstudy.engine.run.compatibility import select_changes_with_results
from simstudy.engine.run.design_diff import DesignDiff, diff_designs
from simstudy.engine.run.groups import group_by_data_key
from simstudy.engine.run.runner import describe_renames
from simstudy.engine.run.settings import list_changed_settings
from simstudy.engine.shards.layout import ReplicateMap, Shard, get_shard_location
from simstudy.engine.shards.simulator import MAP_ATTRIBUTES, ShardSimulator, read_replicate_maps
from simstudy.engine.store.backend import Location, open_backend
from simstudy.engine.store.study_store import StudyStore, validate_store_location
from simstudy.engine.study import Cell, Design, Scope, Study

SHARD_SCOPE = Scope("shard")


def _reject_metric(replicates: Replicates) -> MetricValue:
    raise NotApplicableError("a shard has no metrics: run `simstudy merge`")


class ShardStudy:
    """The part of `study` that `shard` computes and the store at `study_location` lacks.

    Attributes
    ----------
    location : str
        The shard's own store.

    Raises
    ------
    InvalidArgumentError
        If the config has a stopping rule.
    StoreConflictError
        If the shard could not be merged into the study's store.
    """

    def __init__(self, study: Study, shard: Shard, study_location: Location) -> None:
        if isinstance(study.config.replicates, StoppingRule):
            raise InvalidArgumentError(
                "shard cannot be used with a stopping rule, which needs the replicates in order: "
                "set `replicates` to a count, and apply the rule with a plain run after the merge"
            )
        self._study, self._shard, self._replicate_count = study, shard, study.config.replicates
        self.simulator = ShardSimulator(study.simulator)
        self.cell_attributes = {**study.cell_attributes, **MAP_ATTRIBUTES}
        # The store lists the metrics for `merge`. Values from a part of the replicates would mislead.
        self.metrics = [
            replace(metric, compute=_reject_metric, required_variables=()) for metric in study.metrics
        ]
        self.builtin_metrics: dict[str, Any] = {}

        backend = open_backend(study_location)
        validate_store_location(backend)
        study_store = StudyStore(backend)
        self._diff = diff_designs(study, study_store)
        self._cells = study.list_cells(self._diff.design)
        self._held_counts = np.zeros(len(self._cells), dtype=int)
        if study_store.exists:
            _validate_mergeable(self._diff, study_store)
            indices = self._diff.locate_cells(self._cells, self._diff.before)
            self._held_counts = np.where(indices < 0, 0, study_store.cells.attempted[indices])

        requested = [position for position, cell in enumerate(self._cells) if not cell.skip_reason]
        self._groups = group_by_data_key(self._cells, requested)
        self._unit_size = study.simulator.block_size if study.simulator.runs_user_code else 1
        group_keys = [
            self._cells[group[0]].data_key or self._cells[group[0]].labels for group in self._groups
        ]
        self.location = get_shard_location(study_location, shard, compute_digest(group_keys, self._unit_size))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._study, name)

    def build_design(self, stored: Design | None) -> Design:
        """Return the design of a plain run on the study's store, whatever the shard's store holds."""
        design = self._diff.design
        shard = {"index": self._shard.index, "count": self._shard.count}
        return replace(design, definitions={**design.definitions, SHARD_SCOPE: shard})

    def list_cells(self, design: Design) -> list[Cell]:
        maps = self._build_maps()
        maps |= self._read_stored_maps(maps)
        counts = {}
        for position, replicate_map in maps.items():
            is_complete = self._held_counts[position] >= self._replicate_count
            assigned_count = 0 if is_complete else replicate_map.count_assigned(self._replicate_count)
            counts[position] = max(assigned_count - replicate_map.skipped_count, 0)
        has_work, cells = any(counts.values()), list(self._cells)
        for position, replicate_map in maps.items():
            cell, count = cells[position], counts[position] + has_work * replicate_map.reference_count
            cells[position] = replace(cell, spec=(cell.spec, replicate_map), max_replicates=count)
        return cells

    def restore_cell(
        self, labels: Mapping[str, Label], design: Design, definitions: Mapping[Scope, Any]
    ) -> Cell | None:
        return None

    def _build_maps(self) -> dict[int, ReplicateMap]:
        """Return the map of each requested cell, by its position in the config."""
        shard, unit_size, maps = self._shard, self._unit_size, {}
        reference_positions = _select_reference_cells(self._cells, self._groups)
        for group_index, group in enumerate(self._groups):
            # Rotating the slots spreads the groups' incomplete last rounds over the shards.
            slot = (shard.index - 1 - group_index * shard.count // len(self._groups)) % shard.count
            whole_map = ReplicateMap(shard.count, unit_size, slot)
            for position in group:
                held_count = whole_map.count_assigned(int(self._held_counts[position]))
                skipped_count = held_count - held_count % unit_size
                needs_reference = position in reference_positions and (slot > 0 or skipped_count > 0)
                reference_count = unit_size if needs_reference else 0
                maps[position] = replace(
                    whole_map, skipped_count=skipped_count, reference_count=reference_count
                )
        return maps

    def _read_stored_maps(self, new_maps: Mapping[int, ReplicateMap]) -> dict[int, ReplicateMap]:
        """Return the maps that the shard's store already uses, since the study's store may have grown."""
        store = StudyStore(open_backend(self.location))
        if not store.exists:
            return {}
        diff, stored_maps, maps = diff_designs(self, store), read_replicate_maps(store), {}
        indices = diff.locate_cells(self._cells, diff.before)
        for position, new_map in new_maps.items():
            if (index := indices[position]) < 0:
                continue
            stored_map = stored_maps[index]
            if stored_map is None and not store.cells.attempted[index]:
                continue
            if stored_map is None or stored_map.skipped_count > new_map.skipped_count:
                cause = (
                    "is damaged"
                    if stored_map is None
                    else "skipped replicates that the study's store has lost"
                )
                raise StoreConflictError(f"{self.location} {cause}: delete it, and run the shard again")
            maps[position] = stored_map
        return maps


def _select_reference_cells(cells: Sequence[Cell], groups: Sequence[list[int]]) -> set[int]:
    """Select each estimator's cells in the last group that has it. The first is often a null case."""
    last_groups = {cells[position].labels[-1]: group for group in groups for position in group}
    return {
        position
        for label, group in last_groups.items()
        for position in group
        if cells[position].labels[-1] == label
    }


def _validate_mergeable(diff: DesignDiff, store: StudyStore) -> None:
    """Raise `StoreConflictError` if the config does more than add to the study's store."""
    changes = [
        *map(str, select_changes_with_results(diff, store)),
        *describe_renames(diff),
        *(f"the axis {axis} is new" for axis in diff.before if axis not in store.axes),
        *(f"{name} has changed" for name in list_changed_settings(diff.design, store)),
    ]
    if changes:
        raise StoreConflictError(
            f"shards can only add to {store.backend.location}, and the config differs from it:"
            f"{format_indented_list(changes)}\n"
            "Apply the change first, by a run without --shard and with `replicates: 1`."
        )
