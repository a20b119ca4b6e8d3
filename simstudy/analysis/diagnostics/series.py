"""Series of cells: those that differ only in their label on one numeric axis."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr

from simstudy.analysis.cells import (
    NoApplicableCellsError,
    get_axis_labels,
    get_axis_names,
    get_scenario_arguments,
)


def get_numeric_labels(dataset: xr.Dataset, axis: str, purpose: str) -> np.ndarray:
    """Return the labels of `axis`. If it is no numeric axis, raise an error that names `purpose`."""
    numeric_axes = [name for name in get_axis_names(dataset) if dataset[name].dtype.kind in "iuf"]
    if axis not in numeric_axes:
        numeric_axes += map(
            str, get_scenario_arguments(dataset).select_dtypes("number").columns.difference([axis])
        )
        raise NoApplicableCellsError(
            f"{purpose} needs a numeric axis {axis!r}; this study has: {', '.join(numeric_axes) or 'none'}"
        )
    return dataset[axis].values


class CellSeries:
    """The `cells` of `dataset`, arranged with one row per series and one column per label of `axis`."""

    def __init__(self, dataset: xr.Dataset, cells: pd.DataFrame, axis: str) -> None:
        self._shape, self._axis_index = dataset["attempted"].shape, get_axis_names(dataset).index(axis)
        labels = get_axis_labels(dataset)
        del labels[axis]
        self.index = pd.MultiIndex.from_product(list(labels.values()), names=list(labels))
        self._cells = cells

    def reshape_values(self, values: pd.Series | np.ndarray) -> np.ndarray:
        """Reshape one value per cell to (series, labels of the axis)."""
        grid = np.moveaxis(np.asarray(values).reshape(self._shape), self._axis_index, -1)
        return grid.reshape(len(self.index), -1)

    def build_frame(self, columns: Mapping[str, object]) -> pd.DataFrame:
        """Return `columns` with a row per series. A series is an oracle if any of its cells is."""
        frame = pd.DataFrame(columns, self.index)
        if "oracle" in self._cells:
            frame["oracle"] = self.reshape_values(self._cells["oracle"]).any(axis=1)
        return frame
