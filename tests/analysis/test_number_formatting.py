import math
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simstudy.analysis import number_formatting
from simstudy.analysis.text_formatting import format_axis_label


@pytest.mark.parametrize(
    ("value", "error", "suffix", "text"),
    [
        (0.95, 0.005, "", "0.950 (0.005)"),
        (0.012345, 0.00012, "", "0.01235 (0.00012)"),
        (-0.00001, 0.003, "", "0.000 (0.003)"),
        (1234.4, 56, "", "1234 (56)"),
        (1.234e-7, 4e-9, " × 10⁷", "1.23 (0.04)"),
        (1.234e9, 4e7, " × 10⁻⁹", "1.23 (0.04)"),
        (1, 0, "", "1.00 (0.00)"),
        (0, 0, "", "0 (0)"),
        (0.51234, math.nan, "", "0.512 (?)"),
        (math.nan, math.nan, "", "–"),
    ],
)
def test_format_metric_values_matches_digits_to_error(value, error, suffix, text):
    assert number_formatting.format_metric_values([value], [error]) == (suffix, [[text]])


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.floats(-10, 10), st.floats(1e-6, 100), st.integers(-200, 200))
def test_format_metric_values_round_trips(mantissa, error_mantissa, decade):
    value, error = mantissa * 10.0**decade, error_mantissa * 10.0**decade
    suffix, ((text,),) = number_formatting.format_metric_values([value], [error])
    power = suffix.removeprefix(" × 10").translate(str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789"))
    number, bracket = (
        float(x) / 10.0 ** int(power or 0) for x in re.fullmatch(r"(.+) \((.+)\)", text).groups()
    )
    assert abs(number - value) <= 0.26 * error
    assert bracket == pytest.approx(error, rel=0.26, abs=0)


def test_format_metric_values_shares_digits_and_exponent():
    assert number_formatting.format_metric_values([1.01e-7, 2e-6], [3e-9, 4e-8], [9.9e-8, 2.1e-6]) == (
        " × 10⁷",
        [["1.01 (0.03)", "20.00 (0.40)"], ["0.99", "21.00"]],
    )


@pytest.mark.parametrize(
    ("options", "suffix", "text"),
    [
        ({"mcse": "compact"}, "", "0.950 (5)"),
        ({"mcse": "none"}, "", "0.950"),
        ({"percent": True}, " (%)", "95.0 (0.5)"),
        ({"scale": 10, "digits": 3}, " × 10", "9.500 (0.049)"),
        ({"digits": 1}, "", "0.9 (<0.1)"),
    ],
)
def test_format_metric_values_applies_style(options, suffix, text):
    style = number_formatting.NumberStyle(**options)
    assert number_formatting.format_metric_values([0.95], [0.0049], style=style) == (suffix, [[text]])


@pytest.mark.parametrize(
    ("label", "text"),
    [
        (1000, "1e3"),
        (10**12, "1e12"),
        (25000, "2.5e4"),
        (1500, "1500"),
        (100, "100"),
        ("1000", "1000"),
        (0.5, "0.5"),
    ],
)
def test_format_axis_label_abbreviates_round_numbers(label, text):
    assert format_axis_label(label) == text
