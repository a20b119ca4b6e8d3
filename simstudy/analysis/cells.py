"""A dataset's cells: sorting, selection, and a data frame with one row per cell."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from simstudy.engine.basis import FILTER_SPECS, FIT_SPECS, index_basis_names
from simstudy.engine.errors import Refusal
from simstudy.engine.labels import SCENARIO_AXIS
from simstudy.engine.selection import match_labels
from simstudy.engine.store.coordinates import is_missing_value
from simstudy.engine.store.variables import BASIS_ROLES, find_unused_name

Where = Mapping[str, Any]

STORED_ORDER = "stored_order"
# Precedes a basis variable's canonical name in a frame of cells, so that no user-defined name equals it.
BASIS_PREFIX = "basis:"
_PROGRESS = ("attempted", "completed", "failed", "lost", "requested", "summarised", "target_met")


class NoApplicableCellsError(Refusal):
    """No selected cell has the data that a plot or diagnostic needs. A report omits that section."""


def get_axis_names(dataset: xr.Dataset) -> list[str]:
    return [str(axis) for axis in dataset["attempted"].dims]


def get_axis_labels(dataset: xr.Dataset) -> dict[str, list[Any]]:
    return {axis: dataset[axis].values.tolist() for axis in get_axis_names(dataset)}


def get_scenario_arguments(dataset: xr.Dataset) -> pd.DataFrame:
    """Return a column for each scenario argument that is a coordinate, indexed by scenario."""
    columns = {
        coordinate.attrs.get("long_name", name): coordinate.values.tolist()
        for name, coordinate in dataset.coords.items()
        if coordinate.dims == (SCENARIO_AXIS,) and name != SCENARIO_AXIS
    }
    return pd.DataFrame(columns, dataset[SCENARIO_AXIS].values.tolist() if columns else []).sort_index(axis=1)


def get_variables_by_role(dataset: xr.Dataset, role: str) -> list[str]:
    return [str(name) for name, variable in dataset.data_vars.items() if variable.attrs.get("role") == role]


def get_basis_names(dataset: xr.Dataset) -> dict[str, str]:
    """Map the canonical name of each basis variable to its name in `dataset`."""
    return index_basis_names(name for role in BASIS_ROLES for name in get_variables_by_role(dataset, role))


def get_own_name(dataset: xr.Dataset, name: str) -> str:
    """Return the variable of a cell attribute or count, which has an underscore if an axis has its name."""
    return f"{name}_" if name in dataset.dims else name


def read_json_attribute(dataset: xr.Dataset, attribute: str, default: Any) -> Any:
    """Parse a root attribute that contains JSON, or return `default` if it is absent."""
    return json.loads(dataset.attrs[attribute]) if attribute in dataset.attrs else default


def sort_numeric_axes(dataset: xr.Dataset) -> xr.Dataset:
    """Sort numeric axes and drop unused replicates, without reading any."""
    order: dict[str, Any] = {
        axis: np.argsort(dataset[axis].values)
        for axis in get_axis_names(dataset)
        if dataset[axis].dtype.kind in "iuf" and not dataset.indexes[axis].is_monotonic_increasing
    }
    if "replicate" in dataset.dims:
        order["replicate"] = slice(int(dataset["attempted"].values.max(initial=0)))
    sorted_dataset = dataset.isel(order)
    # Selections inherit the encoding, which determines which of their cells share a chunk.
    sorted_dataset.encoding = {STORED_ORDER: get_axis_labels(dataset), **dataset.encoding}
    return sorted_dataset


def select_cells(dataset: xr.Dataset, where: Where) -> xr.Dataset:
    """Keep all axes and the cells that match `where`. Raise `SelectionError` if a value matches nothing."""
    arguments: dict[str, Any] = {
        str(name): {label: value for label, value in column.items() if not is_missing_value(value)}
        for name, column in get_scenario_arguments(dataset).items()
    }
    masks = match_labels(get_axis_labels(dataset), where, arguments)
    return dataset.isel({axis: np.flatnonzero(mask) for axis, mask in masks.items()})


def select_labels(dataset: xr.Dataset, labels: Mapping[str, list[Any]]) -> xr.Dataset:
    """Select `labels` in their order. xarray's `sel` would interpret boolean labels as a mask."""
    indexers = {}
    for axis, selected in labels.items():
        indices = {label: index for index, label in enumerate(dataset[axis].values.tolist())}
        indexers[axis] = [indices[label] for label in selected]
    return dataset.isel(indexers)


def build_cell_frame(dataset: xr.Dataset, names: Iterable[str] = ()) -> pd.DataFrame:
    """Return the progress variables, `note`, `oracle` and those of `names` that exist, indexed by the axes.

    The counts of warnings and of unconverged fits, and each metric's count and method, are the columns
    that start with `BASIS_PREFIX`.
    """
    axes = get_axis_names(dataset)
    index = pd.MultiIndex.from_product(list(get_axis_labels(dataset).values()), names=axes)
    requested = dict.fromkeys([*names, "oracle", *_PROGRESS, "note"])
    # A user-defined output may have the name of another kind of study's cell attribute.
    cell_variables = {
        name for name, variable in dataset.data_vars.items() if "replicate" not in variable.dims
    }
    # A metric with a trailing underscore is requested under that name, never under the axis's.
    cell_variables -= {name for name in get_variables_by_role(dataset, "metric") if name not in requested}
    variables = {
        name: variable for name in requested if (variable := get_own_name(dataset, name)) in cell_variables
    }
    basis_names = get_basis_names(dataset)
    for name in [
        *(f"{name}_{role}" for name in variables for role in ("count", "method")),
        *FIT_SPECS,
        *FILTER_SPECS,
    ]:
        if name in basis_names:
            variables[BASIS_PREFIX + name] = basis_names[name]
    columns = {column: dataset[name].transpose(*axes).values.ravel() for column, name in variables.items()}
    texts = {name: values.tolist() for name, values in columns.items() if values.dtype.kind in "OTU"}
    frame = pd.DataFrame(columns | texts, index=index)
    # A dataset from `summarise` lacks the variables that only a run writes.
    attempted = frame["attempted"]
    defaults = {
        "failed": 0,
        "lost": 0,
        **dict.fromkeys(("completed", "requested", "summarised"), attempted),
        "note": "",
    }
    return frame.assign(**{name: value for name, value in defaults.items() if name not in frame})


def compute_unfinished_mask(cells: pd.DataFrame) -> pd.Series:
    return (cells["attempted"] < cells["requested"]) & ~cells.get("target_met", np.False_)


def count_usable_replicates(cells: pd.DataFrame) -> pd.Series:
    """Count the replicates that each cell's metrics use. Mid-run, later failures make it too low."""
    return (cells["summarised"] - cells["failed"]).clip(lower=0)


def rename_basis_columns(frame: pd.DataFrame, dataset: xr.Dataset) -> pd.DataFrame:
    """Give the basis columns of `build_cell_frame` their names in `dataset`."""
    names = get_basis_names(dataset)
    return frame.rename(columns={BASIS_PREFIX + canonical: name for canonical, name in names.items()})


def to_long_format(frame: pd.DataFrame, scenario_arguments: pd.DataFrame | None = None) -> pd.DataFrame:
    """Move the axes to columns, with any `scenario_arguments` after `scenario`.

    A column with the name of an axis, or an argument with that of a column, gets a trailing underscore.
    """
    used_names = [*frame.index.names, *frame.columns]
    renamed = {
        name: find_unused_name(name, used_names) for name in frame.columns if name in frame.index.names
    }
    long_frame = frame.rename(columns=renamed).reset_index()
    if scenario_arguments is not None and SCENARIO_AXIS in frame.index.names:
        start = list(long_frame).index(SCENARIO_AXIS) + 1
        for position, (name, column) in enumerate(scenario_arguments.items(), start):
            unused_name = find_unused_name(str(name), long_frame) if name in long_frame else name
            long_frame.insert(position, unused_name, long_frame[SCENARIO_AXIS].map(column))
    return long_frame
