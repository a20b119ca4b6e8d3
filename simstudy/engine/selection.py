"""Selection of cells by their labels, shared by `exclude`, `--where`, `--baseline` and `Results.select`."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from simstudy.engine.errors import SelectionError, format_suggestion
from simstudy.engine.labels import SCENARIO_AXIS, Label, are_values_equal, format_label, split_label

Axes = Mapping[str, Sequence[Label]]
# Each scenario argument's values, by scenario. A scenario without a value is absent, or has None.
ScenarioArguments = Mapping[str, Mapping[Label, Label | None]]


def collect_scenario_arguments(coordinates: Mapping[str, Any]) -> ScenarioArguments:
    """Return the values of those `study.Coordinate` records that are scenario arguments."""
    return {item.long_name: item.values for item in coordinates.values() if item.axis == SCENARIO_AXIS}


def match_labels(
    axes: Axes, where: Mapping[str, Any], arguments: ScenarioArguments | None = None
) -> dict[str, np.ndarray]:
    """Find the labels that satisfy every condition.

    Parameters
    ----------
    axes : mapping of str to sequence
        The labels of each axis.
    where : mapping
        Maps an axis, or else a swept option, or else a scenario argument, to a value or a collection of
        alternatives. The bare name of a sweep, or of a vector estimand, matches all of its labels.
    arguments : mapping, optional
        The values of each scenario argument, by scenario.

    Returns
    -------
    dict
        A boolean mask over the labels of each axis that `where` constrains.

    Raises
    ------
    SelectionError
        If a key is unknown or ambiguous, any one value matches no label, or no label satisfies every key.
    """
    masks: dict[str, np.ndarray] = {}
    for key, requested in where.items():
        if axis := _find_axis(axes, key, arguments or {}):
            mask = _match_values(axes[axis], key, None if key in axes else key, _list_values(requested))
        else:
            axis, values = SCENARIO_AXIS, (arguments or {})[key]
            mask = _match_values(
                [values.get(label) for label in axes[axis]], key, None, _list_values(requested)
            )
        masks[axis] = masks.get(axis, mask) & mask
        if not masks[axis].any():
            raise SelectionError(
                f"no {axis} matches all of {', '.join(where)}; {format_suggestion('', axes[axis])}", key
            )
    return masks


def match_cells(
    axes: Axes, where: Mapping[str, Any], arguments: ScenarioArguments | None = None
) -> np.ndarray:
    """Return a boolean mask over the grid of `axes`, of the cells whose labels `match_labels` accepts."""
    masks = match_labels(axes, where, arguments)
    selected = np.zeros([len(labels) for labels in axes.values()], dtype=bool)
    selected[np.ix_(*(masks.get(axis, range(len(labels))) for axis, labels in axes.items()))] = True
    return selected


def select_label(labels: Sequence[str], parameter: str, value: str) -> str:
    """Return the one label that `value` selects. Raise a `SelectionError` naming `parameter` otherwise."""
    if value in labels:
        return value
    matches = list(compress(labels, _match_values(labels, parameter, None, [value])))
    if len(matches) > 1:
        raise SelectionError(
            f"{parameter} = {value} matches several labels; {format_suggestion(value, matches)}", parameter
        )
    return matches[0]


def _get_options(label: Label | None) -> Mapping[str, str]:
    return split_label(label)[1] if isinstance(label, str) else {}


def _find_axis(axes: Axes, key: str, arguments: ScenarioArguments) -> str:
    """Return the axis that `key` names or is a swept option of, or "" if it is a scenario argument."""
    if key in axes:
        return key
    options = {
        axis: dict.fromkeys(option for label in labels for option in _get_options(label))
        for axis, labels in axes.items()
    }
    candidates = [axis for axis in axes if key in options[axis]]
    if not candidates and key in arguments:
        return ""
    if not candidates:
        kinds = "an axis, a scenario argument" if arguments else "an axis"
        known_keys = dict.fromkeys(
            [*axes, *arguments, *(option for names in options.values() for option in names)]
        )
        raise SelectionError(
            f"{key!r} is not {kinds} or a swept option; {format_suggestion(key, known_keys)}",
            key,
        )
    if len(candidates) > 1:
        raise SelectionError(
            f"{key!r} is a swept option of both {' and '.join(candidates)}: select full labels on one axis",
            key,
        )
    return candidates[0]


def _list_values(requested: Any) -> list[Any]:
    is_collection = isinstance(requested, Iterable) and not isinstance(requested, str | Mapping)
    if is_collection and getattr(requested, "ndim", 1) > 0:
        return [np.asarray(value).tolist() if hasattr(value, "ndim") else value for value in requested]
    return [np.asarray(requested).tolist() if hasattr(requested, "ndim") else requested]


def _match_values(
    labels: Sequence[Label | None], key: str, option: str | None, values: list[Any]
) -> np.ndarray:
    """Return the mask of the labels that equal one of `values`, or whose `option` does."""
    if not values:
        raise SelectionError(f"{key} needs at least one value, got an empty list", key)
    indices_by_text: dict[str, list[int]] = {}
    indices_by_sweep: dict[str, list[int]] = {}
    for index, label in enumerate(labels):
        if label is None:
            continue
        if option is None:
            indices_by_text.setdefault(format_label(label), []).append(index)
            if _get_options(label):
                indices_by_sweep.setdefault(split_label(str(label))[0], []).append(index)
            elif key == "estimand" and str(label).endswith("]"):
                indices_by_sweep.setdefault(str(label).partition("[")[0], []).append(index)
        elif option in _get_options(label):
            indices_by_text.setdefault(_get_options(label)[option], []).append(index)
    mask = np.zeros(len(labels), dtype=bool)
    for value in values:
        text = format_label(value)
        indices = indices_by_text.get(text, []) + indices_by_sweep.get(text, [])
        # The exact text has priority, because the text labels "3.1" and "3.10" are equal as numbers.
        if not indices:
            equal_texts = [candidate for candidate in indices_by_text if are_values_equal(candidate, text)]
            if len(equal_texts) > 1:
                raise SelectionError(
                    f"{key} = {text} is ambiguous; {format_suggestion('', equal_texts)}", key
                )
            if not equal_texts:
                raise SelectionError(
                    f"{key} = {text} matches nothing; {format_suggestion(text, indices_by_text)}", key
                )
            indices = indices_by_text[equal_texts[0]]
        mask[indices] = True
    return mask
