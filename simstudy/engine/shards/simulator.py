"""Computes a shard's replicates with the study's own simulator."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from simstudy.engine.shards.layout import ReplicateMap
from simstudy.engine.store.study_store import StudyStore
from simstudy.engine.study import AttributeSpec, Cell, OutputBatch, PreparedCell, Simulator

# The fields of each cell's `ReplicateMap`, in order.
MAP_ATTRIBUTES = {
    "shard_count": AttributeSpec("number of shards"),
    "shard_unit_size": AttributeSpec("replicates that are assigned to a shard together"),
    "shard_slot": AttributeSpec("position of this shard in each round of replicates"),
    "shard_skipped_count": AttributeSpec("replicates of this shard that the study's store already had"),
    "shard_reference_count": AttributeSpec("replicates that every shard computes"),
}
# Guards against a map that differs from the one that the replicates were computed under.
INDEX_OUTPUT = "study_replicate"


def read_replicate_maps(store: StudyStore) -> list[ReplicateMap | None]:
    """Return the map of each cell of a shard's store, or None where the cell was never prepared."""
    fields = np.column_stack([store.cells.get_column(name) for name in MAP_ATTRIBUTES])
    distinct_rows, positions = np.unique(np.nan_to_num(fields).astype(int), axis=0, return_inverse=True)
    maps = [ReplicateMap(*row) if row[0] else None for row in distinct_rows.tolist()]
    return [maps[position] for position in positions]


@dataclass(frozen=True)
class ShardSimulator:
    """A `Simulator` whose specs and plans are those of `simulator`, each paired with a `ReplicateMap`."""

    simulator: Simulator

    @property
    def runs_user_code(self) -> bool:
        return self.simulator.runs_user_code

    @property
    def block_size(self) -> int:
        return self.simulator.block_size

    def prepare_cells(self, cells: Sequence[Cell]) -> list[PreparedCell]:
        results = self.simulator.prepare_cells([replace(cell, spec=cell.spec[0]) for cell in cells])
        prepared_cells = []
        for cell, result in zip(cells, results, strict=True):
            replicate_map = cell.spec[1]
            fields = dict(zip(MAP_ATTRIBUTES, vars(replicate_map).values(), strict=True))
            plan = None if result.plan is None else (result.plan, replicate_map)
            prepared_cells.append(
                replace(result, cell_attributes={**result.cell_attributes, **fields}, plan=plan)
            )
        return prepared_cells

    def simulate_replicates(
        self, plans: Sequence[Any], replicates: range, debug: bool = False
    ) -> OutputBatch:
        rows_by_map: dict[ReplicateMap, list[int]] = {}
        for row, (_, replicate_map) in enumerate(plans):
            rows_by_map.setdefault(replicate_map, []).append(row)
        shape = (len(plans), len(replicates))
        outputs, incidents, seconds = {INDEX_OUTPUT: np.empty(shape)}, [], None
        for replicate_map, rows in rows_by_map.items():
            indices = replicate_map.to_study_indices(np.arange(replicates.start, replicates.stop))
            outputs[INDEX_OUTPUT][rows] = indices
            for columns in np.split(np.arange(len(indices)), np.flatnonzero(np.diff(indices) != 1) + 1):
                stripe = range(int(indices[columns[0]]), int(indices[columns[-1]]) + 1)
                batch = self.simulator.simulate_replicates([plans[row][0] for row in rows], stripe, debug)
                for name, values in batch.outputs.items():
                    if name not in outputs:
                        outputs[name] = np.full(shape, np.nan)
                    outputs[name][rows, columns[0] : columns[-1] + 1] = values
                shift = replicates[columns[0]] - stripe.start
                incidents += [
                    replace(item, cell=rows[item.cell], replicate=item.replicate + shift, is_listed=True)
                    for item in batch.incidents
                ]
                if batch.seconds is not None:
                    seconds = np.zeros(len(plans)) if seconds is None else seconds
                    seconds[rows] += batch.seconds
        return OutputBatch(outputs, incidents, seconds)
