"""Exact optima, higher-order bias and quadrature where the simple methods do not apply."""

import math
import re

import numpy as np
import pytest
from scipy import optimize

from simstudy.density.prepare import HIGHER_ORDER_BIAS
from tests.density.support import simulate_single_cell


def compute_gaussian_mse(log_bandwidth, n, p):
    """Return the exact MSE of a Gaussian kernel at the mode of N(0, I)."""
    variance = math.exp(2 * log_bandwidth)
    mean = (2 * math.pi * (1 + variance)) ** (-p / 2)
    second_moment = (4 * math.pi * variance * 2 * math.pi * (1 + variance / 2)) ** (-p / 2)
    return (second_moment - mean**2) / n + (mean - (2 * math.pi) ** (-p / 2)) ** 2


@pytest.mark.parametrize("p", [6, 8, 10, 20])
@pytest.mark.parametrize("n", [2790, 43_700, 842_000])
def test_optimal_exact_gaussian_kernel_matches_closed_form(p, n):
    estimators = {"e": {"kind": "kernel", "kernel": "gaussian", "a": "optimal_exact"}}
    cell = simulate_single_cell(dimensions=p, sample_sizes=n, estimators=estimators)
    expected = optimize.minimize_scalar(lambda x: math.log(compute_gaussian_mse(x, n, p)), bounds=(-3, 0))
    assert cell["bandwidth"] == pytest.approx(math.exp(expected.x), rel=1e-4)
    assert cell["mse_exact"] / math.exp(expected.fun) == pytest.approx(1, rel=1e-6)
    assert cell.note == ""


def prepare_tail_cell(z, n, **options):
    return simulate_single_cell(
        dimensions=1, sample_sizes=n, points={"z": z}, estimators={"e": {"kind": "kernel", **options}}
    )


def test_optimal_exact_reports_lower_later_minimum():
    first = prepare_tail_cell(2, 10_000, a="optimal_exact")
    bandwidth, ratio = map(float, re.search(r"bandwidth: (\S+) gives (\S+) times", first.note).groups())
    later = prepare_tail_cell(2, 10_000, bandwidth=bandwidth)
    assert ratio < 1
    assert later["mse_exact"] / first["mse_exact"] == pytest.approx(ratio, rel=0.05)


def test_optimal_exact_reports_minimum_at_bias_sign_change():
    cell = prepare_tail_cell(1.3, 30, a="optimal_exact")
    assert "bias changes sign" in cell.note
    narrower, wider = (
        prepare_tail_cell(1.3, 30, bandwidth=cell["bandwidth"] * factor) for factor in (0.5, 2)
    )
    assert narrower["bias_exact"] > 0 > wider["bias_exact"]


FOURTH_ORDER = {"kind": "kernel", "bandwidth": 1, "kernel": lambda r: (1 - r**2) * (3 - 7 * r**2)}


@pytest.mark.parametrize(
    ("p", "target", "estimator", "has_note"),
    [
        (1, {}, FOURTH_ORDER, True),
        (1, {"regions": {"r": {"box": [-1, 1]}}}, FOURTH_ORDER, True),
        (2, {}, {"kind": "double", "k": 50, "weights": "unbiased"}, True),
        (2, {"points": {"saddle": [2, 0]}}, {"kind": "knn", "k": 50, "norm": "optimal"}, True),
        (1, {}, {"kind": "kernel", "bandwidth": 1}, False),
    ],
)
def test_zero_first_order_bias_sets_note(p, target, estimator, has_note):
    cell = simulate_single_cell(dimensions=p, sample_sizes=1000, estimators={"e": estimator}, **target)
    assert (HIGHER_ORDER_BIAS in cell.note) == has_note


@pytest.mark.parametrize(("p", "half_width"), [(1, 1e5), (2, 1000), (3, 100), (6, 10), (10, 5)])
def test_region_theory_in_wide_box_matches_closed_form(p, half_width):
    n, variance = 1000, 0.25
    estimators = {"e": {"kind": "kernel", "kernel": "gaussian", "bandwidth": math.sqrt(variance)}}
    regions = {"r": {"box": [-half_width, half_width], "nodes": 256}}
    cell = simulate_single_cell(dimensions=p, sample_sizes=n, regions=regions, estimators=estimators)
    overlaps = (2 * math.pi * np.array([2 * variance, 2 + 2 * variance, 2 + variance, 2])) ** (-p / 2)
    # The quadrature's relative standard error is at most 2% in these cases.
    assert cell["mise_exact"] / (overlaps @ [1 / n, 1 - 1 / n, -2, 1]) == pytest.approx(1, abs=0.1)
