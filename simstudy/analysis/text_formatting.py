"""Formatting of labels, cells and counts. Control characters in users' text are escaped."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import xarray as xr

from simstudy.analysis.cells import read_json_attribute
from simstudy.engine.labels import escape_control_characters, format_label, round_label, split_label

ORACLE = "†"

_DISPLAY_WORDS = {word: word.upper() for word in ("mse", "rmse", "mae", "mise", "miae", "se", "clt")}
_DISPLAY_WORDS |= {"hellinger": "Hellinger", "kolmogorov": "Kolmogorov"}
_MAX_LABEL_LIST_LENGTH = 44


def format_axis_label(label: Any) -> str:
    """Format `label`, with round numbers from 1,000 up in exponent notation: 1e3, 2.5e6."""
    text = round_label(format_label(label.item() if hasattr(label, "item") else label))
    if not isinstance(label, str) and (parts := re.fullmatch(r"([1-9])(\d?)(0{3,})", text)):
        fraction = f".{parts[2]}" if parts[2].strip("0") else ""
        return f"{parts[1]}{fraction}e{len(text) - 1}"
    return escape_control_characters(text)


def mark_oracle(text: str, is_oracle: bool) -> str:
    """Append the oracle mark to `text` if `is_oracle`."""
    return text + ORACLE if is_oracle else text


def get_display_names(dataset: xr.Dataset) -> dict[str, str]:
    """Map the estimators' labels to their `display_name`, if any, followed by their swept options."""
    entries = read_json_attribute(dataset, "config", {}).get("estimators") or {}
    names = {}
    for label in dataset["estimator"].values.tolist():
        name = split_label(str(label))[0]
        if display_name := entries.get(name, {}).get("display_name"):
            options = format_axis_label(label).removeprefix(format_axis_label(name))
            names[label] = f"{escape_control_characters(str(display_name))} {options}".strip()
    return names


def format_estimator_labels(cells: pd.DataFrame, display_names: Mapping[str, str] | None = None) -> list[str]:
    """Return the estimator of each row of `cells`, with oracles marked."""
    labels = cells.index.get_level_values("estimator")
    texts = {label: format_axis_label(label) for label in labels.unique()} | dict(display_names or {})
    oracles = cells.get("oracle", [False] * len(cells))
    return [mark_oracle(texts[label], is_oracle) for label, is_oracle in zip(labels, oracles, strict=True)]


def format_metric_name(name: str) -> str:
    """Format a metric's variable name for display: `relative_mse` becomes "relative MSE"."""
    return " ".join(_DISPLAY_WORDS.get(word, word) for word in escape_control_characters(name).split("_"))


def format_metric_title(dataset: xr.Dataset, metric: str) -> str:
    """Return the long name of `metric` in sentence case."""
    return to_sentence_case(escape_control_characters(str(dataset[metric].attrs.get("long_name", metric))))


def to_sentence_case(text: str) -> str:
    """Capitalise the first character of `text` and leave the others unchanged."""
    return text[:1].upper() + text[1:]


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by the singular or plural of `noun`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(items: Sequence[str], max_items: int = 6) -> str:
    """Join `items` with commas. Beyond `max_items`, the last entry counts the omitted items."""
    if len(items) <= max_items:
        return ", ".join(items)
    return f"{', '.join(items[: max_items - 1])} and {len(items) - max_items + 1:,} more"


def format_span(low: str, high: str) -> str:
    """Return "`low` to `high`", or one of them if they are equal."""
    return low if low == high else f"{low} to {high}"


def format_multiline_text(text: str) -> str:
    """Escape the control characters in `text`, except for line breaks and tabs."""
    return "\n".join(map(escape_control_characters, text.expandtabs().splitlines()))


def format_labels(labels: Mapping[Any, Any]) -> str:
    """Format a mapping from axes to labels as "p = 2, n = 1e3"."""
    return ", ".join(
        f"{escape_control_characters(axis)} = {format_axis_label(label)}" for axis, label in labels.items()
    )


def get_varying_axes(index: pd.Index) -> list[str]:
    """Return the axes on which the cells of `index` have more than one label."""
    return [str(axis) for axis in index.names if len(index.unique(axis)) > 1]


def get_constant_labels(index: pd.Index) -> dict[str, Any]:
    """Return the labels that all cells of `index` share, except the estimator, which tables always show."""
    if index.empty:
        return {}
    excluded = {*get_varying_axes(index), "estimator"}
    return {
        str(axis): label for axis, label in zip(index.names, index[0], strict=True) if axis not in excluded
    }


def describe_cells(subset: pd.Index, all_cells: pd.Index) -> str:
    """Describe `subset` by the axes on which it has fewer labels than `all_cells`: "4 cells (p = 1, 2)"."""
    if len(subset) == len(all_cells) > 1:
        return f"all {len(subset):,} cells"
    conditions, matching_count = [], 1
    for axis in subset.names:
        all_labels = all_cells.unique(axis)
        labels = [format_axis_label(label) for label in all_labels[all_labels.isin(subset.unique(axis))]]
        matching_count *= len(labels)
        if len(labels) < len(all_labels):
            max_items = 4 if len(format_list(labels, 4)) <= _MAX_LABEL_LIST_LENGTH else 2
            conditions.append(f"{escape_control_characters(str(axis))} = {format_list(labels, max_items)}")
    count = format_count(len(subset), "cell")
    qualifier = "among " if matching_count > len(subset) else ""
    return f"{count} ({qualifier}{'; '.join(conditions)})" if conditions else count
