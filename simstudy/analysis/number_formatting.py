"""Formatting of numbers with as many digits as their standard errors support: 0.950 (0.005)."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from simstudy.engine.errors import InvalidArgumentError

ABSENT = "–"
DIGITS_NOTE = "Brackets hold the Monte Carlo standard error."
SUPERSCRIPTS = "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"

_NOTES = {
    "decimal": [DIGITS_NOTE],
    "compact": ["Brackets hold the Monte Carlo standard error: 0.0123 (4) is 0.0123 ± 0.0004."],
    "none": [],
}
_MAX_DECIMALS = 4
_MAX_DIGITS = 7
_MAX_REQUESTED_DIGITS = 17


@dataclass(frozen=True)
class NumberStyle:
    """How a column's numbers are formatted. `Results.summary` documents the fields."""

    digits: int | None = None
    scale: float | None = None
    percent: bool = False
    mcse: str = "decimal"

    def __post_init__(self) -> None:
        digits, scale = self.digits, self.scale
        if digits is not None and not (isinstance(digits, Integral) and 0 <= digits <= _MAX_REQUESTED_DIGITS):
            raise InvalidArgumentError(
                f"digits must be an integer from 0 to {_MAX_REQUESTED_DIGITS}, got {digits!r}"
            )
        if scale is not None and not (isinstance(scale, Real) and 0 < scale < math.inf):
            raise InvalidArgumentError(f"scale must be a positive number, got {scale!r}")
        if self.mcse not in _NOTES:
            raise InvalidArgumentError(f"mcse must be one of {', '.join(_NOTES)}, got {self.mcse!r}")

    @property
    def notes(self) -> list[str]:
        """The table notes that define the brackets."""
        return _NOTES[self.mcse]


DEFAULT_STYLE = NumberStyle()


def _get_exponent(value: float) -> int:
    return math.floor(math.log10(abs(value))) if value and math.isfinite(value) else 0


def _get_last_digit_exponent(value: float, error: float) -> int:
    """Return the power of ten of the last digit shown. An error keeps two digits if its first is 1."""
    if not 0 < error < math.inf:
        return _get_exponent(value) - 2 if value else 0
    exponent = _get_exponent(error / 1.95)
    return max(exponent, _get_exponent(value) - _MAX_DIGITS) if value else exponent


def _format_fixed(value: float, decimals: int) -> str:
    return f"{value:z.{max(decimals, 0)}f}" if math.isfinite(value) else format_number(value)


def format_number(value: float, digits: int = 3) -> str:
    """Format a `value` that has no Monte Carlo error, with `digits` significant digits."""
    if not math.isfinite(value):
        return ABSENT if math.isnan(value) else str(value)
    if value == 0:
        return "0"
    if not -4 <= _get_exponent(value) < 6:
        mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
        return f"{mantissa}e{int(exponent)}"
    return _format_fixed(value, digits - 1 - _get_exponent(value))


def _format_with_error(value: float, error: float, decimals: int, mcse: str, suffix: str = "") -> str:
    """Format `value` and `error` with `decimals` places. `suffix` is the exponent of both."""
    if not math.isfinite(value):
        return ABSENT
    text, unit = _format_fixed(value, decimals) + suffix, 10.0 ** -max(decimals, 0)
    if mcse == "none":
        return text
    if not math.isfinite(error):
        return f"{text} (?)"
    bound = ""
    if 0 < error <= unit / 2:
        bound, error = "<", unit
    if mcse == "compact":
        return f"{text} ({bound}{round(error / unit)})"
    return f"{text} ({bound}{_format_fixed(error, decimals)}{suffix})"


def _choose_exponent(magnitudes: np.ndarray, last_digit: int) -> int:
    """Return the power of ten to factor out of values whose last digit is at 10 ** `last_digit`."""
    if not len(magnitudes):
        return 0
    exponent = _get_exponent(float(np.quantile(magnitudes, 0.5, method="lower")))
    is_tiny = last_digit < -_MAX_DECIMALS and exponent < -2
    return max(exponent, last_digit) if is_tiny or exponent >= 5 else 0


def _format_single(value: float, error: float, mcse: str) -> str:
    """Format `value` with its own digits and exponent."""
    last_digit = _get_last_digit_exponent(value, error)
    exponent = _choose_exponent(_get_magnitudes(np.array([value]), np.array([error])), last_digit)
    unit, suffix = 10.0**exponent, f"e{exponent}" if exponent else ""
    return _format_with_error(value / unit, error / unit, exponent - last_digit, mcse, suffix)


def _get_magnitudes(values: np.ndarray, errors: np.ndarray) -> np.ndarray:
    magnitudes = np.fmax(np.abs(values), np.where(np.isfinite(errors), errors, 0))
    return magnitudes[np.isfinite(values) & (magnitudes > 0)]


def _choose_last_digit(values: np.ndarray, errors: np.ndarray) -> int:
    """Return the last digit of the most precise value. An error of 0 or of rounding size is ignored."""
    rows = np.column_stack([values, errors])[np.isfinite(values)].tolist()
    is_informative = [abs(value) * 1e-12 < error < math.inf for value, error in rows]
    digits = [
        _get_last_digit_exponent(value, error if has_error else 0)
        for (value, error), has_error in zip(rows, is_informative, strict=True)
        if has_error or value
    ]
    return min(digits, default=0)


def _format_multiplier(scale: float, exponent: int) -> str:
    if exponent == 0 and abs(power := round(math.log10(scale))) > 3 and math.isclose(scale, 10.0**power):
        exponent = -power
    if exponent:
        return " × 10" + str(-exponent).translate(str.maketrans("-0123456789", SUPERSCRIPTS))
    return "" if scale == 1 else f" × {scale:.15g}"


def format_metric_values(
    values: Iterable[float],
    errors: Iterable[float],
    *references: Iterable[float],
    style: NumberStyle = DEFAULT_STYLE,
) -> tuple[str, list[list[str]]]:
    """Return a suffix for the headers, and the columns: `values` with `errors`, then each reference.

    All have the same decimal places and multiplier, unless that would take more than 8 digits.
    """
    scale = 100 if style.percent else style.scale or 1
    value_array, error_array, *reference_arrays = (
        np.asarray(column, dtype=float) * scale for column in (values, errors, *references)
    )
    exponent, decimals, is_fixed = 0, style.digits or 0, True
    if style.digits is None:
        magnitudes = _get_magnitudes(value_array, error_array)
        last_digit = _choose_last_digit(value_array, error_array)
        is_fixed = _get_exponent(magnitudes.max(initial=0)) - last_digit <= _MAX_DIGITS
        if is_fixed and style.scale is None and not style.percent:
            exponent = _choose_exponent(magnitudes, last_digit)
        decimals = exponent - last_digit
    unit = 10.0**exponent
    pairs = zip((value_array / unit).tolist(), (error_array / unit).tolist(), strict=True)
    columns = [
        [
            _format_with_error(*pair, decimals, style.mcse) if is_fixed else _format_single(*pair, style.mcse)
            for pair in pairs
        ]
    ]
    for array in reference_arrays:
        numbers = (array / unit).tolist()
        columns.append([_format_fixed(x, decimals) if is_fixed else format_number(x) for x in numbers])
    return " (%)" if style.percent else _format_multiplier(scale, exponent), columns


def format_ratios(
    values: Iterable[float], errors: Iterable[float], style: NumberStyle = DEFAULT_STYLE
) -> list[str]:
    """Format `values` that are mostly near 1, with the digits and brackets of `style` and no multiplier."""
    return format_metric_values(values, errors, style=NumberStyle(style.digits, 1, mcse=style.mcse))[1][0]
