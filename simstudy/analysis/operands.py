"""The operands of comparisons and averages: each cell's metrics, ready to be linearized."""

import math
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
import xarray as xr

from simstudy.analysis.cells import build_cell_frame, get_basis_names
from simstudy.analysis.linearization import ComputedOperand, LinearizedValue, linearize_resamples
from simstudy.analysis.metrics import find_baseline_indices, list_builtin_metrics
from simstudy.analysis.replicates import CellIndex, ReplicateReader
from simstudy.analysis.study_kinds import get_study_kind
from simstudy.engine.metrics import Replicates
from simstudy.engine.metrics.evaluation import decode_resamples


class OperandSource:
    """Provides the metrics `names` of each cell: built-in ones from its replicates, others from the store."""

    def __init__(self, dataset: xr.Dataset, names: Sequence[str]) -> None:
        self.reader = ReplicateReader(dataset)
        builtin, basis_names = list_builtin_metrics(dataset), get_basis_names(dataset)
        self.builtin_metrics = {name: builtin[name] for name in names if name in builtin}
        self._stored = {
            name: [
                dataset[variable].values
                for variable in (name, basis_names[f"{name}_resamples"], basis_names[f"{name}_count"])
            ]
            for name in names
            if name not in builtin and f"{name}_resamples" in basis_names
        }
        cells = build_cell_frame(dataset, ["draw"])
        self.draws = np.asarray(cells.get("draw", [""] * len(cells))).reshape(self.reader.shape)
        axis = get_study_kind(dataset).estimand_axis
        self._estimand_position = self.reader.axes.index(axis) if axis in self.reader.axes else None

    def iterate_blocks(
        self, reference: int = -1
    ) -> Iterator[tuple[list[CellIndex], dict[CellIndex, Replicates]]]:
        """As `ReplicateReader.iterate_loaded_blocks`, with the baselines that the metrics need."""
        is_paired = any(metric.paired for metric in self.builtin_metrics.values())
        return self.reader.iterate_loaded_blocks(
            find_baseline_indices(self.reader) if is_paired else -1, reference
        )

    def build_operands(self, index: CellIndex, cell: Replicates) -> dict[str, ComputedOperand]:
        """Return the operands of the built-in metrics of the cell at `index`."""
        estimand = None if self._estimand_position is None else index[self._estimand_position]
        return {
            name: ComputedOperand(metric, cell, self._get_data_key(index), estimand)
            for name, metric in self.builtin_metrics.items()
        }

    def load_stored_value(self, name: str, index: CellIndex) -> LinearizedValue | None:
        """Return a user-defined metric, or None if the cell has no value or the store has no resamples."""
        if name not in self._stored:
            return None
        value, resamples, count = (array[index] for array in self._stored[name])
        if math.isnan(value):
            return None
        # Cells with different numbers of replicates have different resamples.
        data_key = self._get_data_key(index), int(self.reader.counts[index])
        return linearize_resamples(float(value), decode_resamples(resamples), data_key, int(count))

    def _get_data_key(self, index: CellIndex) -> Hashable:
        return self.draws[index] or index
