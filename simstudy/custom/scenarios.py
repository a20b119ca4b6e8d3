"""Scenarios from a table: a CSV file, a list of rows or a data frame."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from simstudy.catalog.reserved_names import is_reserved_name
from simstudy.custom.scenario_file import LABEL_COLUMN, read_scenario_rows
from simstudy.engine.config.fields import MAX_NAME_LENGTH, describe_value
from simstudy.engine.config.supplied import get_supplied
from simstudy.engine.hashing import canonicalize, compute_digest, is_pandas_object, to_builtin
from simstudy.engine.labels import SCENARIO_AXIS, Label, format_label
from simstudy.engine.store.variables import find_unused_name
from simstudy.engine.study import Coordinate


def is_scenario_table(value: Any) -> bool:
    return isinstance(value, str | os.PathLike | list | tuple) or is_pandas_object(value)


def read_scenario_table(table: Any, directory: Path) -> dict[str, dict[str, Any]]:
    """Return each row's arguments by label. A path is relative to `directory`. Raises `ValueError`."""
    if isinstance(table, str | os.PathLike):
        rows: Sequence[Any] = read_scenario_rows(directory / Path(table).expanduser())
    else:
        rows = _list_frame_rows(table) if is_pandas_object(table) else list(map(get_supplied, table))
    if not rows:
        raise ValueError("the table has no rows")
    for number, row in enumerate(rows, 1):
        if not isinstance(row, Mapping):
            raise ValueError(f"row {number} should be a mapping of arguments, not {describe_value(row)}")
    has_labels = any(LABEL_COLUMN in row for row in rows)
    scenarios: dict[str, dict[str, Any]] = {}
    for number, row in enumerate(rows, 1):
        arguments = {name: value for name, value in row.items() if name != LABEL_COLUMN}
        if has_labels and LABEL_COLUMN not in row:
            raise ValueError(f"row {number} has no value in the column {LABEL_COLUMN}: {format_label(row)}")
        label = format_label(row[LABEL_COLUMN]) if has_labels else _build_label(arguments)
        if label in scenarios:
            raise ValueError(
                f"rows {list(scenarios).index(label) + 1} and {number} are both the scenario {label}"
            )
        scenarios[label] = arguments
    return scenarios


def _build_label(arguments: Mapping[str, Any]) -> str:
    """Return a label that depends on neither the row's position nor the order of the columns."""
    label = " ".join(f"{name}={format_label(arguments[name])}" for name in sorted(arguments, key=str))
    if len(label) > MAX_NAME_LENGTH:
        return f"{label[: MAX_NAME_LENGTH // 4]}… {compute_digest(label)[:12]}"
    return label or "base"


def _list_frame_rows(frame: Any) -> list[dict[str, Any]]:
    """Return the rows without missing values. A named index is a column, and a text one has the labels."""
    if frame.ndim != 2:
        raise ValueError("should be a data frame, not a Series")
    if any(frame.index.names):
        frame = frame.reset_index()
    elif LABEL_COLUMN not in frame and all(isinstance(label, str) for label in frame.index):
        frame = frame.rename_axis(LABEL_COLUMN).reset_index()
    if frame.columns.has_duplicates:
        raise ValueError(
            f"the data frame has the column {frame.columns[frame.columns.duplicated()][0]} twice"
        )
    # A float32 is converted through its shortest text, so that 0.2 does not become 0.20000000298.
    frame = frame.apply(
        lambda column: column.astype(str).astype(float) if column.dtype == "float32" else column
    )
    return [
        {name: value for name, value in row.items() if not _is_missing(value)}
        for row in frame.to_dict("records")
    ]


def _is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def build_argument_coordinates(
    scenarios: Mapping[str, Mapping[str, Any]],
    stored: Mapping[Label, Mapping[str, Any]],
    get_default: Callable[[str], Any],
) -> dict[str, Coordinate]:
    """Return a coordinate for each argument that is a number, text or a boolean in some scenario.

    `stored` has the definitions of the store's scenarios, which also need a value for a new argument.
    """
    coordinates: dict[str, Coordinate] = {}
    for name in dict.fromkeys(
        name for arguments in (*scenarios.values(), *stored.values()) for name in arguments
    ):
        default = get_default(name)
        values: dict[Label, Label | None] = {
            label: value
            for label, arguments in stored.items()
            if (value := _to_scalar(arguments.get(name, default))) is not None
        }
        values |= {label: _to_scalar(arguments.get(name, default)) for label, arguments in scenarios.items()}
        if any(value is not None for value in values.values()):
            stem = name.lstrip("_") or "argument"
            variable = find_unused_name(f"{stem}_" if is_reserved_name(stem) else stem, coordinates)
            coordinates[variable] = Coordinate(SCENARIO_AXIS, name, values)
    return coordinates


def _to_scalar(value: Any) -> Label | None:
    value = to_builtin(value)
    return canonicalize(value) if isinstance(value, int | float | str) else None
