"""The content of a table, independent of its output format."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from simstudy.analysis.footnotes import HeaderKind, HeaderLine
from simstudy.analysis.text_formatting import format_axis_label, format_estimator_labels
from simstudy.engine.basis import FIT_SPECS
from simstudy.engine.labels import escape_control_characters


@dataclass(frozen=True)
class Column:
    """A column of formatted text.

    Attributes
    ----------
    header : str
    cells : sequence of str
        The text of each row.
    numeric : bool
        Whether the cells are numbers that this package formatted. They are aligned, and set as mathematics
        in LaTeX, so users' text must never be marked numeric.
    attached : bool
        Whether the column qualifies the previous one, so that the two stay in one panel.
    group : str
        A header that spans the adjacent columns with the same one.
    bold_rows : frozenset of int
        The indices of the cells that are marked as best.
    labels : sequence
        In a key column, the axis label of each row.
    """

    header: str
    cells: Sequence[str]
    numeric: bool = True
    attached: bool = False
    group: str = ""
    bold_rows: frozenset[int] = frozenset()
    labels: Sequence[Any] = ()

    @property
    def full_header(self) -> str:
        """The header, preceded by any group."""
        return f"{self.group}: {self.header}" if self.group else self.header

    def align_cells(self) -> list[str]:
        """Return the cells, with numbers padded to one width and aligned on their units digits."""
        if not self.numeric:
            return list(self.cells)
        integer_widths = [len(re.split(r"[. (e*]", cell, maxsplit=1)[0]) for cell in self.cells]
        max_width = max(integer_widths, default=0)
        padded = [
            " " * (max_width - width) + cell for width, cell in zip(integer_widths, self.cells, strict=True)
        ]
        total_width = max(map(len, padded), default=0)
        return [cell.ljust(total_width) for cell in padded]


def list_header_spans(columns: Sequence[Column]) -> list[tuple[str, int, int]]:
    """Return each run of `columns` with one group as (group, start, stop). Empty if none has a group."""
    spans, start = [], 0
    for group, members in groupby(column.group for column in columns):
        stop = start + len(list(members))
        spans.append((group, start, stop))
        start = stop
    return spans if any(column.group for column in columns) else []


@dataclass(frozen=True)
class Block:
    """A titled group of columns. If `values` are split into panels, each repeats `keys` and `counts`."""

    title: str
    keys: Sequence[Column]
    values: Sequence[Column]
    counts: Sequence[Column] = ()

    @property
    def columns(self) -> list[Column]:
        """All columns, from left to right."""
        return [*self.keys, *self.values, *self.counts]

    def format_rows(self, align: bool = False) -> list[list[str]]:
        """Return each row's cells. Leading keys that repeat the row above are blank, except the last key."""
        rows = []
        previous_keys: Sequence[str] = ()
        for row in zip(
            *(column.align_cells() if align else column.cells for column in self.columns), strict=True
        ):
            repeat_count = 0
            while repeat_count < len(previous_keys) and row[repeat_count] == previous_keys[repeat_count]:
                repeat_count += 1
            rows.append([""] * repeat_count + list(row[repeat_count:]))
            previous_keys = row[: len(self.keys) - 1]
        return rows


@dataclass(frozen=True)
class Table:
    """A table at full precision, and its layout.

    Attributes
    ----------
    title : str
    frame : pandas.DataFrame
        The data of csv and json, indexed by the axes.
    rows : pandas.DataFrame
        The rows of the other formats, in display order.
    layout : callable
        Formats some of `rows` as blocks. It receives only the rows that are displayed.
    header_lines : sequence of HeaderLine
    notes : sequence of str
    row_indices : numpy.ndarray, optional
        The displayed row of each of `rows`, if several share one.
    scenario_arguments : pandas.DataFrame or None
        Further columns of csv and json, indexed by scenario.
    """

    title: str
    frame: pd.DataFrame
    rows: pd.DataFrame
    layout: Callable[[pd.DataFrame], list[Block]]
    header_lines: Sequence[HeaderLine] = ()
    notes: Sequence[str] = ()
    row_indices: np.ndarray | None = None
    scenario_arguments: pd.DataFrame | None = None

    @property
    def partial_notices(self) -> list[str]:
        """The header lines which state that the study is unfinished."""
        return [line.text for line in self.header_lines if line.kind is HeaderKind.PARTIAL]


def build_key_columns(rows: pd.DataFrame, axes: Sequence[str]) -> list[Column]:
    """Return the labels of `rows` on `axes`, and last the estimator, with oracles marked."""
    columns = []
    for axis in axes:
        if axis != "estimator":
            labels = rows.index.get_level_values(axis).tolist()
            texts = [format_axis_label(label) for label in labels]
            columns.append(Column(escape_control_characters(axis), texts, numeric=False, labels=labels))
    labels = rows.index.get_level_values("estimator").tolist()
    return [*columns, Column("estimator", format_estimator_labels(rows), numeric=False, labels=labels)]


def build_count_columns(rows: pd.DataFrame, with_replicates: bool) -> list[Column]:
    """Return the counts of replicates. Those lost with a worker do not count as the estimator's failures."""
    counts = {"replicates": rows["summarised"]} if with_replicates else {}
    failures = {"failed": rows["failed"] - rows["lost"], "lost": rows["lost"]}
    counts |= {header: values for header, values in failures.items() if values.any()}
    return _format_counts(counts)


def build_fit_columns(rows: pd.DataFrame, name_prefix: str = "", header_prefix: str = "") -> list[Column]:
    """Return the counts of warnings and of unconverged fits, from the columns that start `name_prefix`."""
    names = {header_prefix + name.replace("_", " "): name_prefix + name for name in FIT_SPECS}
    return _format_counts(
        {header: rows[name] for header, name in names.items() if name in rows and rows[name].any()}
    )


def _format_counts(counts: dict[str, pd.Series]) -> list[Column]:
    return [Column(header, [f"{count:,}" for count in values]) for header, values in counts.items()]
