"""Arranging the rows of a data frame as a dataset of cells and replicates, for `summarise`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from simstudy.analysis.cells import get_own_name
from simstudy.analysis.frames import encode_estimators, encode_labels, get_column, join_labels
from simstudy.engine.errors import InvalidArgumentError, SelectionError, format_suggestion
from simstudy.engine.grid import MAX_CELLS
from simstudy.engine.selection import select_label

MAX_VALUES = 200_000_000
# Any other variable takes a trailing underscore if an axis has its name.
_FIXED_NAMES = frozenset({"replicate", "estimator", "attempted"})


class CellLayout:
    """The cell index and the replicate index of each row of a frame."""

    def __init__(
        self,
        frame: pd.DataFrame,
        by: list[str],
        estimator: Sequence[str],
        replicate: str | None,
        outputs: set[str],
    ) -> None:
        if conflicts := [name for name in by if name in _FIXED_NAMES | outputs or by.count(name) > 1]:
            raise InvalidArgumentError(
                f"by cannot include {conflicts[0]!r}, which is already in use: rename that column"
            )
        encoded = {name: encode_labels(get_column(frame, name), allow_missing=True) for name in by}
        encoded["estimator"] = encode_estimators(frame, estimator)
        self.labels = {axis: labels for axis, (_, labels) in encoded.items()}
        self.shape = tuple(map(len, self.labels.values()))
        if (count := math.prod(self.shape)) > MAX_CELLS:
            raise InvalidArgumentError(f"`by` gives {count:,} cells, more than the limit of {MAX_CELLS:,}")
        self.cells = np.ravel_multi_index([codes for codes, _ in encoded.values()], self.shape)
        self.paired = replicate is not None
        # The estimators and estimands of one scenario share their data.
        scenario_shape = [
            1 if axis in ("estimand", "estimator") else len(labels) for axis, labels in self.labels.items()
        ]
        self._scenarios = np.broadcast_to(
            np.arange(math.prod(scenario_shape)).reshape(scenario_shape), self.shape
        ).ravel()
        self.replicates = self._rank_replicates(frame, replicate)

    def _rank_replicates(self, frame: pd.DataFrame, column: str | None) -> np.ndarray:
        """Return each row's rank among its scenario's replicates, which is the same for all estimators."""
        if column is None:
            return pd.Series(self.cells).groupby(self.cells).cumcount().to_numpy()
        codes, labels = encode_labels(get_column(frame, column))
        order = np.argsort(np.argsort(labels))[codes]
        ranks = pd.Series(order).groupby(self._scenarios[self.cells]).rank(method="dense").to_numpy(int) - 1
        repeated = pd.MultiIndex.from_arrays([self.cells, ranks]).duplicated()
        if repeated.any():
            raise InvalidArgumentError(
                f"several rows have {column} = {labels[codes[repeated][0]]}: name the columns that "
                "distinguish them, with `estimator` or `by`"
            )
        return ranks

    def build_variable(self, values: Any, long_name: str, role: str) -> xr.Variable:
        values = np.full(self.shape, values) if np.ndim(values) == 0 else np.reshape(values, self.shape)
        return xr.Variable(list(self.labels), values, {"long_name": long_name, "role": role})

    def build_dataset(
        self, outputs: Mapping[str, np.ndarray], extra_outputs: Mapping[str, np.ndarray]
    ) -> xr.Dataset:
        """A replicate that is missing before a cell's last one counts as failed, as a NaN does.

        The `extra_outputs` do not complete a replicate, and are NaN where it failed.
        """
        count, max_replicates = math.prod(self.shape), int(self.replicates.max()) + 1
        if count * max_replicates * len(outputs) > MAX_VALUES:
            raise InvalidArgumentError(
                f"{count:,} cells of up to {max_replicates:,} replicates need more than {MAX_VALUES:,} "
                "values: summarise them separately"
            )
        dataset = xr.Dataset(coords={**self.labels, "replicate": np.arange(max_replicates)})
        usable = np.logical_or.reduce(
            [np.isfinite(column) for name, column in outputs.items() if name not in extra_outputs]
        )
        extra_outputs = {name: np.where(usable, column, np.nan) for name, column in extra_outputs.items()}
        for name, column in {**outputs, **extra_outputs}.items():
            values = np.full((count, max_replicates), np.nan)
            values[self.cells, self.replicates] = column
            attrs = {"long_name": name, "role": "output"}
            dataset[name] = [*self.labels, "replicate"], values.reshape(*self.shape, max_replicates), attrs
        attempted = np.zeros(count, int)
        np.maximum.at(attempted, self.cells, self.replicates + 1)
        completed = np.bincount(self.cells[usable], minlength=count)
        counts = {"attempted": attempted, "completed": completed, "failed": attempted - completed}
        for name, values in counts.items():
            dataset[get_own_name(dataset, name)] = self.build_variable(
                values, f"replicates {name}", "progress"
            )
        data_keys = self._scenarios.astype(str) if self.paired else ""
        dataset[get_own_name(dataset, "draw")] = self.build_variable(
            data_keys, "cells with the same draw share their data", "progress"
        )
        return dataset.assign_attrs(kind="custom", name="estimates")

    def reduce_to_cells(self, values: np.ndarray) -> np.ndarray:
        """Return the last of each cell's `values` that is not NaN."""
        has_value = ~np.isnan(values)
        by_cell = np.full(math.prod(self.shape), np.nan)
        by_cell[self.cells[has_value]] = values[has_value]
        return by_cell

    def is_constant(self, values: np.ndarray) -> bool:
        """Return whether `values` are constant within each cell, apart from NaN."""
        return bool(((self.reduce_to_cells(values)[self.cells] == values) | np.isnan(values)).all())

    def average_by_cell(self, values: np.ndarray) -> np.ndarray:
        return pd.Series(values).groupby(self.cells).mean().reindex(range(math.prod(self.shape))).to_numpy()

    def resolve_baseline(self, label: Any) -> str:
        """Return the estimator that `label` names: for several columns, a sequence of their values."""
        estimators = self.labels["estimator"].tolist()
        if label is None:
            return str(estimators[0]) if self.paired else ""
        text = join_labels(label) if isinstance(label, list | tuple) else str(label)
        try:
            baseline = select_label(estimators, "baseline", text)
        except SelectionError:
            raise InvalidArgumentError(
                f"baseline={label!r} is not an estimator; {format_suggestion(text, estimators)}"
            ) from None
        if not self.paired:
            raise InvalidArgumentError(
                f"baseline={label!r} needs `replicate`, the column that pairs the estimators"
            )
        return baseline
