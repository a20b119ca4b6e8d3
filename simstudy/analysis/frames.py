"""Reading the columns of a data frame for `summarise`, and reshaping it to one row for each estimate."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from simstudy.engine.errors import InvalidArgumentError, format_suggestion
from simstudy.engine.labels import format_label
from simstudy.engine.store.variables import find_unused_name

# One column, or one for each estimator: as a list, or by the estimator's label.
Columns = str | Sequence[str] | Mapping[str, str] | None

MISSING_LABEL = "missing"
LABEL_SEPARATOR = ":"


def list_columns(columns: Any) -> list[Any]:
    """Return a column's name, a collection of names or None as a list."""
    if columns is None:
        return []
    return list(columns) if pd.api.types.is_list_like(columns) else [columns]


def get_column(frame: pd.DataFrame, name: str) -> pd.Series:
    if pd.api.types.is_list_like(name) and not isinstance(name, tuple):
        raise InvalidArgumentError(f"expected the name of one column, got {name!r}")
    if name not in frame and name is not None and name in frame.index.names:
        return frame.index.get_level_values(name).to_series(frame.index)
    if name not in frame:
        raise InvalidArgumentError(
            f"the frame has no column {name!r}; {format_suggestion(name, frame.columns)}"
        )
    if isinstance(frame[name], pd.DataFrame):
        raise InvalidArgumentError(f"the frame has two columns named {name!r}")
    return frame[name]


def read_numbers(frame: pd.DataFrame, name: str) -> np.ndarray:
    column = get_column(frame, name)
    try:
        return pd.to_numeric(column).to_numpy(float, na_value=np.nan, copy=True)
    except (ValueError, TypeError) as error:
        raise InvalidArgumentError(f"the column {name!r} must be numeric: {error}") from None


def encode_labels(column: pd.Series, allow_missing: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's label index, and the labels in order of appearance, with a missing one last."""
    codes, distinct = pd.factorize(column)
    labels = np.asarray(distinct)
    if labels.dtype.kind == "f" and labels.dtype.itemsize < 8:
        # The shortest text that identifies a float32 is the number that was typed: 0.2, not 0.20000000298.
        labels = labels.astype(str).astype(float)
    elif labels.dtype.kind not in "biuf":
        labels = labels.astype(str)
    if (codes < 0).any():
        if not allow_missing:
            raise InvalidArgumentError(
                f"the column {column.name!r} identifies rows, so it must have no missing values"
            )
        texts = list(map(format_label, labels))
        codes, labels = (
            np.where(codes < 0, len(labels), codes),
            np.array([*texts, find_unused_name(MISSING_LABEL, texts)]),
        )
    # Values such as 1 and "1" have the same label.
    merged_codes, merged = pd.factorize(labels)
    return merged_codes[codes], np.asarray(merged, dtype=labels.dtype)


def encode_estimators(frame: pd.DataFrame, columns: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """As `encode_labels`, with text labels that join the values of all `columns`."""
    if not columns:
        return np.zeros(len(frame), dtype=int), np.array(["estimate"])
    if len(columns) == 1:
        codes, labels = encode_labels(get_column(frame, columns[0]))
        return codes, labels.astype(str)
    encoded = [encode_labels(get_column(frame, name), allow_missing=True) for name in columns]
    codes, combinations = pd.MultiIndex.from_arrays([codes for codes, _ in encoded]).factorize()
    texts = [
        join_labels([labels[code] for (_, labels), code in zip(encoded, combination, strict=True)])
        for combination in combinations
    ]
    if len(set(texts)) < len(texts):
        raise InvalidArgumentError(
            f"estimator={list(columns)!r} gives two estimators one label, as their values contain "
            f"{LABEL_SEPARATOR!r}: combine those columns into one"
        )
    return codes, np.array(texts)


def join_labels(values: Sequence[Any]) -> str:
    return LABEL_SEPARATOR.join(map(format_label, values))


def stack_estimators(
    frame: pd.DataFrame, arguments: Mapping[str, Any]
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Reshape a frame with a column for each estimator. A row of it is one replicate.

    `arguments` has the keywords of `summarise` that name columns. Returns the long frame and its keywords.
    """
    wide = {
        role: columns
        for role, columns in arguments.items()
        if role not in ("estimator", "replicate") and pd.api.types.is_list_like(columns)
    }
    if not wide:
        return frame, dict(arguments)
    first_role, first = next(iter(wide.items()))
    labels = list(first)
    sources = {}
    for role, columns in wide.items():
        is_keyed = isinstance(columns, Mapping)
        if not labels or len(columns) != len(labels) or (is_keyed and set(columns) != set(labels)):
            raise InvalidArgumentError(
                f"{role} must have a column for each estimator in {first_role}={first!r}, got {columns!r}"
            )
        sources[role] = [columns[label] for label in labels] if is_keyed else list(columns)
    stacked = {role: [get_column(frame, name) for name in names] for role, names in sources.items()}
    shared = frame.drop(columns=[name for names in sources.values() for name in names], errors="ignore")
    long_frame = pd.concat([shared] * len(labels))
    added: dict[str, Any] = {role: pd.concat(columns).array for role, columns in stacked.items()}
    added["estimator"] = np.repeat(list(map(str, labels)), len(frame))
    if arguments["replicate"] is None and "replicate" not in frame:
        added["replicate"] = np.tile(np.arange(len(frame)), len(labels))
    names = {role: find_unused_name(role, shared.columns) for role in added}
    long_frame = long_frame.assign(**{names[role]: values for role, values in added.items()})
    other_keys = list_columns(arguments["estimator"]) or (["estimator"] if "estimator" in frame else [])
    return long_frame, {**arguments, **names, "estimator": [*other_keys, names["estimator"]]}
