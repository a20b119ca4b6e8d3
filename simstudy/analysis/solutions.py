"""The solutions that `solve` recorded in a dataset, and their table."""

import math
from typing import Any

import pandas as pd
import xarray as xr

from simstudy.analysis import footnotes
from simstudy.analysis.cells import build_cell_frame, get_axis_names, read_json_attribute
from simstudy.analysis.scenarios import attach_scenario_arguments
from simstudy.analysis.tables import Block, Column, Table, build_key_columns
from simstudy.analysis.tables.arrangement import arrange_table
from simstudy.analysis.text_formatting import format_metric_name
from simstudy.engine.labels import escape_control_characters
from simstudy.engine.store.variables import find_unused_name

_VALUE_COLUMNS = ("solution", "lower", "upper")


def read_search_record(dataset: xr.Dataset) -> dict[str, Any] | None:
    """Return the attribute `solve`, unless a later run may have changed the replicates behind it."""
    record: dict[str, Any] | None = read_json_attribute(dataset, "solve", None)
    return record if record and record["run_count"] == len(read_json_attribute(dataset, "runs", [])) else None


def build_solution_frame(dataset: xr.Dataset, record: dict[str, Any]) -> pd.DataFrame:
    """Return a row for each solution, indexed by the axes other than the solved factor."""
    axes = [axis for axis in get_axis_names(dataset) if axis != record["factor"]]
    solutions = record["solutions"]
    index = pd.MultiIndex.from_tuples(
        [tuple(solution["labels"][axis] for axis in axes) for solution in solutions], names=axes
    )
    frame = pd.DataFrame(solutions, index, [*_VALUE_COLUMNS, "replicates", "note"])
    return frame.astype(dict.fromkeys(_VALUE_COLUMNS, float))


def format_solution(row: pd.Series, is_integer: bool) -> list[str]:
    """Format a solution and its limits, with two significant digits of the interval's width."""
    if math.isnan(row["solution"]):
        return [""] * len(_VALUE_COLUMNS)
    width = row["upper"] - row["lower"]
    decimals = 0 if is_integer else min(max(1 - math.floor(math.log10(width or 1e-5)), 0), 15)
    return [f"{row[name]:,.{decimals}f}" for name in _VALUE_COLUMNS]


def build_solution_table(dataset: xr.Dataset) -> Table:
    """Return the table of the search that last ran on `dataset`."""
    record = read_json_attribute(dataset, "solve", None)
    frame, factor = build_solution_frame(dataset, record), escape_control_characters(record["factor"])
    axes, cells = [str(axis) for axis in frame.index.names], build_cell_frame(dataset)
    rows = frame
    if "oracle" in cells:
        oracles = set(
            cells.index[cells["oracle"].astype(bool)]
            .droplevel(record["factor"])
            .to_frame()
            .itertuples(False, None)
        )
        rows = frame.assign(oracle=[labels in oracles for labels in frame.index])
    notes = list(dict.fromkeys(filter(None, frame["note"])))

    def build_blocks(shown: pd.DataFrame) -> list[Block]:
        texts = zip(*(format_solution(row, record["integer"]) for _, row in shown.iterrows()), strict=True)
        values = [Column(name, column) for name, column in zip(_VALUE_COLUMNS, texts, strict=True)]
        values.append(Column("replicates", [f"{count:,}" for count in shown["replicates"]]))
        marks = [f"[{notes.index(note) + 1}]" if note else "" for note in shown["note"]]
        values.append(Column("note", marks, numeric=False))
        return [Block("", build_key_columns(shown, axes), [column for column in values if any(column.cells)])]

    rounding = ", rounded up" if record["integer"] else ""
    title = f"{factor} at which the {format_metric_name(record['metric'])} is {record['target']:g}{rounding}"
    table = Table(
        title,
        frame.rename(columns=lambda name: find_unused_name(name, axes)),
        rows,
        build_blocks,
        [footnotes.HeaderLine("lower and upper bound a 95% interval for the Monte Carlo error.")],
        [
            *(f"[{number}] {escape_control_characters(note)}" for number, note in enumerate(notes, 1)),
            *footnotes.build_oracle_notes(rows),
        ],
    )
    return attach_scenario_arguments(arrange_table(table, dataset), dataset)
