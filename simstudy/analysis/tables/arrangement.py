"""Rearranging any table: display names, an axis as the columns, and no empty columns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
import xarray as xr

from simstudy.analysis.cells import get_axis_labels
from simstudy.analysis.number_formatting import ABSENT
from simstudy.analysis.tables.model import Block, Column, Table
from simstudy.analysis.tables.terminal import measure_column
from simstudy.analysis.text_formatting import format_axis_label, get_display_names
from simstudy.engine.errors import InvalidArgumentError, format_suggestion
from simstudy.engine.labels import escape_control_characters

# The columns of a group stay in one panel up to this total width.
_MAX_GROUP_WIDTH = 56


def arrange_table(table: Table, dataset: xr.Dataset, column_axis: str | None = None) -> Table:
    """Return `table` with display names, the labels of `column_axis` as columns, and no empty columns."""
    labels, display_names = get_axis_labels(dataset), get_display_names(dataset)
    row_indices = None
    if column_axis is not None:
        if column_axis not in labels:
            suggestion = format_suggestion(column_axis, labels)
            raise InvalidArgumentError(f"columns must name an axis, got {column_axis!r}; {suggestion}")
        if len(labels) > 1:
            row_indices = table.rows.index.droplevel(column_axis).factorize()[0]

    def build_blocks(rows: pd.DataFrame) -> list[Block]:
        blocks = [_rename_estimators(block, display_names) for block in table.layout(rows)]
        if column_axis is not None:
            blocks = [_pivot_block(block, column_axis, labels[column_axis]) for block in blocks]
        return [_drop_empty_columns(block) for block in blocks]

    return replace(table, layout=build_blocks, row_indices=row_indices)


def _rename_estimators(block: Block, display_names: Mapping[str, str]) -> Block:
    if not display_names:
        return block
    *keys, estimators = block.keys
    cells = [
        display_names[label] + cell.removeprefix(format_axis_label(label)) if label in display_names else cell
        for label, cell in zip(estimators.labels, estimators.cells, strict=True)
    ]
    return replace(block, keys=[*keys, replace(estimators, cells=cells)])


def _drop_empty_columns(block: Block) -> Block:
    values = [column for column in block.values if not set(column.cells) <= {"", ABSENT}]
    return replace(block, values=values or block.values)


def _take_rows(column: Column, indices: Sequence[int | None], **fields: Any) -> Column:
    """Return the cells of `column` at `indices`, with a dash for None."""
    return replace(
        column,
        cells=[ABSENT if index is None else column.cells[index] for index in indices],
        bold_rows=frozenset(row for row, index in enumerate(indices) if index in column.bold_rows),
        labels=(),
        **fields,
    )


def _pivot_block(block: Block, axis: str, axis_labels: Sequence[Any]) -> Block:
    """Split each column into one per label of `axis`. A count that the labels share stays one column."""
    pivot = next((key for key in block.keys if key.header == escape_control_characters(axis)), None)
    if pivot is None:
        return block
    keys = [key for key in block.keys if key is not pivot]
    indices_by_row: dict[tuple[Any, ...], dict[Any, int]] = {}
    headers: dict[Any, str] = {}
    for index, (label, text) in enumerate(zip(pivot.labels, pivot.cells, strict=True)):
        indices_by_row.setdefault(tuple(key.labels[index] for key in keys), {})[label] = index
        # The longer text has the oracle mark.
        header = text if axis == "estimator" else f"{pivot.header} = {text}"
        headers[label] = max(headers.get(label, ""), header, key=len)
    rows = list(indices_by_row.values())
    first_indices = [min(row.values()) for row in rows]
    shared_counts = [
        column
        for column in block.counts
        if all(len({column.cells[index] for index in row.values()}) == 1 for row in rows)
    ]
    values = []
    for column in [*block.values, *(column for column in block.counts if column not in shared_counts)]:
        group = [
            _take_rows(column, [row.get(label) for row in rows], header=headers[label], group=column.header)
            for label in axis_labels
            if label in headers
        ]
        fits = sum(measure_column(member) + 2 for member in group) <= _MAX_GROUP_WIDTH
        values += [replace(member, attached=fits and index > 0) for index, member in enumerate(group)]
    return Block(
        block.title,
        [_take_rows(key, first_indices) for key in keys],
        values,
        [_take_rows(column, first_indices) for column in shared_counts],
    )
