"""A study's design, in the ADEMP order of Morris, White and Crowther (2019)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import xarray as xr

from simstudy.analysis import footnotes
from simstudy.analysis.cells import build_cell_frame, get_axis_labels, read_json_attribute
from simstudy.analysis.metrics import list_stored_metrics
from simstudy.analysis.number_formatting import format_number
from simstudy.analysis.study_kinds import get_study_kind
from simstudy.analysis.text_formatting import (
    format_axis_label,
    format_count,
    format_list,
    format_metric_name,
    mark_oracle,
)
from simstudy.engine.labels import escape_control_characters, split_label

_MAX_LABELS = 30
_MAX_ENTRY_LENGTH = 400


@dataclass(frozen=True)
class DesignSection:
    """A heading, a paragraph, and a list of terms with their definitions."""

    heading: str
    text: str
    entries: list[tuple[str, str]]


def _format_config_value(value: Any) -> str:
    """Format `value` like YAML's flow style, omitting keys whose value is None."""
    if isinstance(value, Mapping):
        items = (f"{key}: {_format_config_value(item)}" for key, item in value.items() if item is not None)
        return f"{{{', '.join(items)}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_format_config_value, value))}]"
    return format_axis_label(value)


def _format_entry(name: str, value: Any) -> tuple[str, str]:
    text = _format_config_value(value)
    if isinstance(value, Mapping):
        text = text[1:-1]
    if len(text) > _MAX_ENTRY_LENGTH:
        text = text[:_MAX_ENTRY_LENGTH] + "…"
    return escape_control_characters(name), text


def _list_definitions(labels: list[Any], *sections: Any) -> list[tuple[str, str]]:
    """Return an entry for each name among `labels`, with its definition in the config's `sections`."""
    definitions = {
        name: section[name] for section in sections if isinstance(section, Mapping) for name in section
    }
    names = list(dict.fromkeys(split_label(str(label))[0] for label in labels))
    default = "not in the last config" if definitions else ""
    entries = [_format_entry(name, definitions.get(name, default)) for name in names[:_MAX_LABELS]]
    if len(names) > _MAX_LABELS:
        entries.append(("…", f"and {len(names) - _MAX_LABELS:,} more"))
    return entries


def describe_design(dataset: xr.Dataset) -> list[DesignSection]:
    """Return the aims, data-generating mechanisms, estimands, methods and performance measures."""
    config, labels = read_json_attribute(dataset, "config", {}), get_axis_labels(dataset)
    scenarios = format_count(
        math.prod(len(labels[axis]) for axis in labels if axis != "estimator"), "scenario"
    )
    estimators = format_count(len(labels["estimator"]), "estimator")
    measures = [
        (format_metric_name(name), escape_control_characters(dataset[name].attrs.get("long_name", "")))
        for name in list_stored_metrics(dataset)
    ]
    return [
        DesignSection(
            "Aims",
            f"To evaluate {estimators} in {scenarios}{get_study_kind(dataset).describe_further_aims()}.",
            [],
        ),
        _describe_mechanisms(dataset, config),
        _describe_estimands(dataset, config),
        _describe_methods(dataset, config),
        DesignSection("Performance measures", "Each is given with its Monte Carlo standard error.", measures),
    ]


def _describe_mechanisms(dataset: xr.Dataset, config: Mapping[str, Any]) -> DesignSection:
    study_kind, entries = get_study_kind(dataset), []
    for axis, labels in get_axis_labels(dataset).items():
        if section := config.get(study_kind.mechanism_sections.get(axis, "")):
            entries += [(f"{axis} {name}", text) for name, text in _list_definitions(labels, section)]
        elif axis not in ("estimator", study_kind.estimand_axis):
            text = format_list([format_axis_label(label) for label in labels], _MAX_LABELS)
            entries.append((escape_control_characters(axis), text))
    entries += [
        _format_entry(key, config[key]) for key in ("generate", "files", "exclude") if config.get(key)
    ]
    if samplers := study_kind.describe_samplers():
        entries.append(("sampler", samplers))
    if isinstance(config.get("replicates"), Mapping):
        entries.append(_format_entry("stopping rule", config["replicates"]))
    seed = f", from seed {config['seed']}" if "seed" in config else ""
    text = f"Each cell has {footnotes.format_replicate_range(build_cell_frame(dataset))}{seed}."
    return DesignSection("Data-generating mechanisms", text, entries)


def _describe_estimands(dataset: xr.Dataset, config: Mapping[str, Any]) -> DesignSection:
    study_kind = get_study_kind(dataset)
    labels = get_axis_labels(dataset).get(study_kind.estimand_axis, [])
    if text := study_kind.describe_estimands(config):
        return DesignSection(
            "Estimands", text, _list_definitions(labels, *map(config.get, study_kind.estimand_sections))
        )
    truths = build_cell_frame(dataset, ["truth"]).get("truth")
    text = "No true value is given."
    if truths is not None and truths.notna().any():
        low, high = format_number(truths.min(), 4), format_number(truths.max(), 4)
        text = f"The true value is {low}." if low == high else f"The true values range from {low} to {high}."
    entries = [("estimands", format_list(list(map(format_axis_label, labels))))] if labels else []
    entries += [
        _format_entry(key, config[key])
        for key in ("truth", "level", "null_value")
        if config.get(key) is not None
    ]
    return DesignSection("Estimands", text, entries)


def _describe_methods(dataset: xr.Dataset, config: Mapping[str, Any]) -> DesignSection:
    study_kind, cells = get_study_kind(dataset), build_cell_frame(dataset)
    oracle_labels = cells.index[cells["oracle"]].unique("estimator") if "oracle" in cells else []
    oracles = {escape_control_characters(split_label(label)[0]) for label in oracle_labels}
    estimators = config.get("estimators") or {}
    definitions = {name: study_kind.complete_estimator_options(estimators[name]) for name in estimators}
    entries = _list_definitions(get_axis_labels(dataset)["estimator"], definitions)
    entries = [(mark_oracle(name, name in oracles), text) for name, text in entries]
    return DesignSection("Methods", " ".join(footnotes.build_oracle_notes(cells)), entries)
