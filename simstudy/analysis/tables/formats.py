"""Rendering of a table in any format. CSV and JSON keep full precision."""

import json
import math
import re
from typing import Any

import numpy as np
import pandas as pd

from simstudy.analysis.cells import to_long_format
from simstudy.analysis.tables import latex, markup, terminal
from simstudy.analysis.tables.model import Block, Table
from simstudy.analysis.text_formatting import format_axis_label, get_varying_axes
from simstudy.engine.errors import InvalidArgumentError, format_suggestion
from simstudy.engine.labels import escape_control_characters, split_label

_FORMATS = ("table", "csv", "json", "markdown", "latex", "html")
_DEFAULT_ROW_LIMIT = 120
_MAX_ROWS_WITHOUT_HINT = 40
_RENDERERS = {
    "table": terminal.render_text,
    "markdown": markup.render_markdown,
    "latex": latex.render_latex,
    "html": markup.render_html,
}


class Text(str):
    """A string that an interactive prompt displays without quotes or escapes."""

    def __repr__(self) -> str:
        return str(self)


class RenderedTable(Text):
    """The text of a table. A notebook displays it as HTML, and `frame` has its values."""

    table: Table
    format_name: str

    @property
    def frame(self) -> pd.DataFrame:
        """All rows at full precision, with a column for each axis."""
        return to_long_format(self.table.frame, self.table.scenario_arguments)

    def _repr_html_(self) -> str | None:
        if self.format_name not in ("table", "html"):
            return None
        return render_table(self.table, "html", _DEFAULT_ROW_LIMIT)


def parse_table_format(format: str) -> str:
    """Return `format` in lower case. Raise `InvalidArgumentError` if it is unknown."""
    name = format.lower()
    if name not in _FORMATS:
        raise InvalidArgumentError(f"unknown format {format!r}; {format_suggestion(format, _FORMATS)}")
    return name


def render_table(table: Table, format: str, limit: int | None = None) -> RenderedTable:
    """Render `table` as text.

    Parameters
    ----------
    table : Table
    format : {"table", "csv", "json", "markdown", "latex", "html"}
    limit : int, optional
        The maximum number of rows, or 0 for all. The default is 120 for "table" and otherwise all.
        CSV and JSON always have all rows.

    Returns
    -------
    RenderedTable

    Raises
    ------
    InvalidArgumentError
        If `format` is unknown.
    """
    name = parse_table_format(format)
    if name in _RENDERERS:
        limit = _DEFAULT_ROW_LIMIT if limit is None and name == "table" else limit
        indices = np.arange(len(table.rows)) if table.row_indices is None else table.row_indices
        rows = table.rows[indices < limit] if limit else table.rows
        blocks = table.layout(rows) if len(rows) else []
        notes, row_count = [*table.notes, *_build_mark_notes(blocks, name)], indices.max(initial=-1) + 1
        if is_truncated := len(rows) < len(table.rows):
            notes.append(f"Only the first {limit:,} of {row_count:,} rows are shown; csv and json have all.")
        if name == "table" and (is_truncated or row_count > _MAX_ROWS_WITHOUT_HINT):
            notes.append(
                _format_filter_hint(table.rows) + (" --all shows every row." if is_truncated else "")
            )
        text = _RENDERERS[name](table.title, [line.text for line in table.header_lines], blocks, notes)
    else:
        frame = to_long_format(table.frame, table.scenario_arguments)
        text = _render_csv(frame) if name == "csv" else _render_json(frame)
    rendered = RenderedTable(text)
    rendered.table, rendered.format_name = table, name
    return rendered


def _build_mark_notes(blocks: list[Block], format_name: str) -> list[str]:
    if not any(column.bold_rows for block in blocks for column in block.values):
        return []
    return [
        f"{'*' if format_name == 'table' else 'Bold:'} the estimator nearest the metric's ideal value in its "
        "scenario, and those within 1.96 standard errors of the paired difference from it."
    ]


def _format_filter_hint(rows: pd.DataFrame) -> str:
    labels = {axis: format_axis_label(rows.index.unique(axis)[0]) for axis in get_varying_axes(rows.index)}
    conditions = (f"{axis}={split_label(label)[0]}" for axis, label in labels.items())
    # The example must be safe to paste into a shell without quoting.
    example = next((text for text in conditions if re.fullmatch(r"[\w.=+-]+", text)), "AXIS=LABEL")
    return f"Narrow the table with --where {example} or --metrics."


def escape_formula(value: Any) -> Any:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    if not isinstance(value, str):
        return value
    text = escape_control_characters(value)
    return f"'{text}" if re.match(r"\s*[=+\-@]", text) and not re.fullmatch(r"[+-][\d.]+", text) else text


def _render_csv(frame: pd.DataFrame) -> str:
    escaped = frame.copy()
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        escaped[name] = frame[name].map(escape_formula)
    return escaped.rename(columns=escape_formula).to_csv(index=False, lineterminator="\n").removesuffix("\n")


def _render_json(frame: pd.DataFrame) -> str:
    """Render a list of records. `DataFrame.to_json` would round the values."""
    records = (
        {
            name: None if isinstance(value, float) and not math.isfinite(value) else value
            for name, value in row.items()
        }
        for row in frame.to_dict("records")
    )
    return "[\n" + ",\n".join(map(json.dumps, records)) + "\n]"
