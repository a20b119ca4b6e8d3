"""Scenario arguments, which are coordinates along `scenario`, as columns and as an axis."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from simstudy.analysis.cells import get_axis_names, get_scenario_arguments
from simstudy.analysis.tables.model import Block, Column, Table
from simstudy.analysis.text_formatting import format_axis_label
from simstudy.engine.errors import SelectionError
from simstudy.engine.labels import format_label
from simstudy.engine.store.coordinates import is_missing_value


def attach_scenario_arguments(table: Table, dataset: xr.Dataset) -> Table:
    """Return `table` with columns for the scenario arguments of `dataset`."""
    arguments = get_scenario_arguments(dataset)
    if arguments.empty or "scenario" not in table.frame.index.names:
        return table
    return replace(
        table, scenario_arguments=arguments, layout=partial(_build_blocks, table.layout, arguments)
    )


def _build_blocks(
    layout: Callable[[pd.DataFrame], list[Block]], arguments: pd.DataFrame, rows: pd.DataFrame
) -> list[Block]:
    """Add a key column for each argument that varies. They replace labels that only repeat them."""
    varying = arguments.loc[:, arguments.nunique(dropna=False) > 1]
    texts = varying.map(lambda value: "" if is_missing_value(value) else format_axis_label(value))
    texts.index = pd.Index(map(format_axis_label, arguments.index))
    are_labels_redundant = not texts.duplicated().any() and all(
        label.partition("=")[0] in arguments for label in arguments.index
    )

    def expand_column(column: Column) -> list[Column]:
        if column.header != "scenario" or texts.empty or not texts.index.is_unique:
            return [column]
        columns = [
            Column(str(name), texts[name][list(column.cells)].tolist(), numeric=False) for name in texts
        ]
        return columns if are_labels_redundant else [column, *columns]

    return [
        replace(block, keys=[column for key in block.keys for column in expand_column(key)])
        for block in layout(rows)
    ]


def split_scenario_axis(dataset: xr.Dataset, name: str) -> xr.Dataset:
    """If `name` is a numeric scenario argument, make it an axis, and label `scenario` by the other arguments.

    The result has no replicates. A combination that is not a scenario becomes a cell without results.
    """
    arguments = get_scenario_arguments(dataset)
    if name in get_axis_names(dataset) or name not in arguments or arguments[name].dtype.kind not in "if":
        return dataset
    others = arguments.drop(columns=name)
    others = others.loc[:, others.nunique(dropna=False) > 1]
    has_value = arguments[name].notna().to_numpy()
    labels = [
        " ".join(f"{key}={format_label(value)}" for key, value in row.items() if not is_missing_value(value))
        or "all"
        for row in others.to_dict("records") or [{}] * len(others)
    ]
    rows, series_labels = pd.factorize(pd.Series(labels)[has_value])
    columns, values = pd.factorize(arguments[name][has_value], sort=True)
    indices = np.full((len(series_labels), len(values)), -1)
    indices[rows, columns] = np.flatnonzero(has_value)
    if (indices >= 0).sum() < has_value.sum():
        raise SelectionError(
            f"two scenarios have the same {name} and differ only in arguments that are not numbers, text or "
            "booleans: select scenarios with `where`"
        )
    cells = dataset.drop_dims("replicate", errors="ignore")
    cells = cells.drop_vars(
        [key for key, coordinate in cells.coords.items() if coordinate.dims == ("scenario",)]
    )
    cells = cells.drop_vars(name, errors="ignore").rename_dims(scenario="stored scenario")
    cells = cells.isel({"stored scenario": xr.Variable(("scenario", name), indices)})
    is_present = xr.Variable(("scenario", name), indices >= 0)
    fill_values = {"f": np.nan, "i": 0, "b": False}
    filled = {
        key: variable.variable.where(is_present, fill_values.get(variable.dtype.kind, ""))
        for key, variable in cells.data_vars.items()
    }
    return cells.assign(filled).assign_coords({"scenario": list(series_labels), name: values.to_numpy()})
