"""Formatting, parsing and comparison of axis labels, and expansion of sweeps into labels."""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from simstudy.engine.errors import ConfigError
from simstudy.engine.hashing import canonicalize
from simstudy.engine.redaction.credentials import mask_credentials

Label = str | int | float | bool
SCENARIO_AXIS = "scenario"
_LONG_DECIMAL = re.compile(r"(?<![\d.])(?=[\d.]{15})\d+\.\d+(?:e[+-]\d+)?")


def format_label(value: Any) -> str:
    """Format `value` for a label. Lists and mappings use no commas, since commas separate options."""
    value = canonicalize(value)
    if isinstance(value, dict):
        return " ".join(_format_label_item(key, item) for key, item in value.items())
    if isinstance(value, list):
        return f"({' '.join(map(format_label, value))})"
    if value is None:
        return "null"
    if isinstance(value, str):
        return mask_credentials(value, with_digest=True)
    return str(value).lower() if isinstance(value, bool) else str(value)


def round_label(text: str) -> str:
    """Remove floating-point residue from the numbers in a label: 0.09999999999999999 becomes 0.1.

    This is for display and selection. A stored label, like the value that user code receives, is exact.
    """
    return _LONG_DECIMAL.sub(_round_decimal, text)


def _round_decimal(match: re.Match[str]) -> str:
    rounded = float(f"{float(match[0]):.12g}")
    return format_label(rounded) if math.isclose(rounded, float(match[0]), rel_tol=2e-14) else match[0]


def _format_label_item(key: str, value: Any) -> str:
    if key == "value":
        return format_label(value)
    return key + format_label(value if isinstance(value, list) else [value])


def format_sweep_label(name: str, options: Mapping[str, Any]) -> str:
    """Return a label such as `knn[a=1,b=2]`, or `name` if there are no `options`."""
    formatted_options = ",".join(f"{key}={format_label(options[key])}" for key in sorted(options))
    return f"{name}[{formatted_options}]" if options else name


def expand_sweep(
    name: str, options: Mapping[str, Any], to_label_data: Callable[[Any], Any] = canonicalize
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the label and the options of each combination of the list-valued `options`.

    `to_label_data` converts a value to the data in its label. Raises `ConfigError` if two labels are equal.
    """
    swept = {key: values for key, values in options.items() if isinstance(values, list)}
    labels: set[str] = set()
    for combination in itertools.product(*swept.values()):
        selected = dict(zip(swept, combination, strict=True))
        label = format_sweep_label(name, {key: to_label_data(value) for key, value in selected.items()})
        if label in labels:
            raise ConfigError(
                f"estimators.{name}: two combinations of the sweep have the label {label}: "
                "move one to an entry of its own"
            )
        labels.add(label)
        yield label, {**options, **selected}


@lru_cache(maxsize=1 << 16)
def split_label(label: str) -> tuple[str, Mapping[str, str]]:
    """Split a label into its name and swept options: `knn[a=1]` into `knn` and `{"a": "1"}`."""
    parts = re.fullmatch(r"(.+?)\[(\w+=.*)\]", label, re.DOTALL)
    if parts is None:
        return label, {}
    pairs = (option.split("=", 1) for option in re.split(r",(?=\w+=)", parts[2]))
    return parts[1], dict(pairs)


def are_values_equal(label: Any, value: Any) -> bool:
    """Return whether two values have the same text or numeric value, as 1000, "1e3" and "1_000" are."""
    left, right = round_label(format_label(label)), round_label(format_label(value))
    try:
        return left == right or float(left) == float(right)
    except ValueError:
        return False


def escape_control_characters(text: str) -> str:
    """Escape non-printable characters, which could control a terminal or reorder a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def escape_multiline_text(text: str) -> str:
    """Escape non-printable characters other than newlines."""
    return "\n".join(map(escape_control_characters, text.split("\n")))


def format_cell_labels(axes: Iterable[str], labels: Iterable[Label]) -> str:
    """Format one label for each axis, as in `n=20, estimator=mean`."""
    return ", ".join(
        f"{axis}={round_label(format_label(label))}" for axis, label in zip(axes, labels, strict=True)
    )
