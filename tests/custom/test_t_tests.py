"""The shipped example against exact values."""

from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, stats

import simstudy

CONFIG = Path(__file__).parents[2] / "configs" / "t_tests.yaml"
SIZES = {"balanced": (20, 20), "small_second": (30, 10), "large_second": (10, 30)}


def compute_exact_rate(estimator, n1, n2, sd2, difference):
    """The two scaled sample variances are T·B and T·(1 − B), with T chi-squared and B beta, independent.

    Given B the statistic is a multiple of a noncentral t, and Welch's degrees of freedom are fixed.
    """
    total, spread = n1 + n2 - 2, np.sqrt(1 / n1 + sd2**2 / n2)
    distribution = stats.nct(total, difference / spread)

    def evaluate_integrand(fraction):
        first, second = total * fraction / (n1 - 1), sd2**2 * total * (1 - fraction) / (n2 - 1)
        if estimator == "student":
            variance, df = ((n1 - 1) * first + (n2 - 1) * second) / total * (1 / n1 + 1 / n2), total
        else:
            variance = first / n1 + second / n2
            df = variance**2 / ((first / n1) ** 2 / (n1 - 1) + (second / n2) ** 2 / (n2 - 1))
        critical = stats.t.ppf(0.975, df) * np.sqrt(variance) / spread
        return (distribution.sf(critical) + distribution.cdf(-critical)) * stats.beta.pdf(
            fraction, (n1 - 1) / 2, (n2 - 1) / 2
        )

    return integrate.fixed_quad(evaluate_integrand, 0, 1, n=100)[0]


def test_exact_rate_matches_noncentral_t_for_equal_variances():
    critical, distribution = stats.t.ppf(0.975, 38), stats.nct(38, 1 / np.sqrt(1 / 30 + 1 / 10))
    assert compute_exact_rate("student", 30, 10, 1, 0) == pytest.approx(0.05)
    assert compute_exact_rate("student", 30, 10, 1, 1) == pytest.approx(
        distribution.sf(critical) + distribution.cdf(-critical)
    )


@pytest.mark.slow
def test_size_power_and_coverage_match_the_exact_values(tmp_path):
    cells = simstudy.run(CONFIG, store=tmp_path / "t.zarr", workers=1, quiet=True).frame()
    assert len(cells) == 24

    def compute_z_scores(rates, estimators, differences):
        settings = zip(estimators, cells.scenario, cells.sd2, differences, strict=True)
        exact = np.array(
            [compute_exact_rate(name, *SIZES[sizes], sd, by) for name, sizes, sd, by in settings]
        )
        return np.abs(rates - exact) / np.sqrt(exact * (1 - exact) / cells.completed)

    assert compute_z_scores(cells.rejection_rate, cells.estimator, cells.difference).max() < 5
    assert compute_z_scores(1 - cells.coverage, cells.estimator, 0 * cells.difference).max() < 5
    # A planted error, which mistakes one test for the other, is caught even with equal variances.
    assert (
        compute_z_scores(cells.rejection_rate, ["student"] * 24, cells.difference)[cells.sd2 == 1].max() > 5
    )
