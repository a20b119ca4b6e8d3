"""Sums and searches at many points of one sample, compared with direct NumPy evaluation."""

import numpy as np
import pytest
from scipy import stats

from simstudy.density import estimate
from simstudy.density.kernel_sums import sum_gaussian_on_plane, sum_on_line
from simstudy.density.kernels import KERNELS
from simstudy.density.sample import Sample
from tests.density.support import compute_reference_estimate

RNG = np.random.default_rng(5)
NORMAL = RNG.standard_normal(6000)
LINE_CASES = {
    "normal": (NORMAL, RNG.uniform(-7, 7, 100), 0.3),
    "ties_at_support_ends": (NORMAL.round(1), np.arange(-50, 51) / 10, 0.3),
    "duplicate_points": (NORMAL, np.repeat([-0.25, 0.0, 0.25], 4), 0.25),
    "large_offset": (NORMAL + 1e8, 1e8 + RNG.uniform(-4, 4, 50), 0.3),
    "outliers": (np.r_[NORMAL, -1e200, 1e15], RNG.uniform(-4, 4, 50), 0.3),
    "small_scale": (1e-60 * NORMAL, 1e-60 * RNG.uniform(-4, 4, 50), 3e-61),
    "wide_bandwidth": (NORMAL, RNG.uniform(-4, 4, 50), 1e4),
}


def sum_directly(x, points, kernel, bandwidth):
    squared_distances, support = (x.clip(-1e100) - points[:, None]) ** 2, kernel.get_squared_support(1)
    t = np.minimum(squared_distances / bandwidth**2, support)
    is_inside = squared_distances <= support * (bandwidth * bandwidth)
    return (kernel.evaluate_profile(t.ravel()).reshape(t.shape) * is_inside).sum(axis=1)


@pytest.mark.parametrize("case", LINE_CASES)
@pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)
def test_sum_on_line_matches_direct_sum(kernel, case):
    x, points, bandwidth = LINE_CASES[case]
    sums, expected = sum_on_line(x, points, kernel, bandwidth**2), sum_directly(x, points, kernel, bandwidth)
    np.testing.assert_allclose(sums, expected, rtol=1e-11, atol=1e-13)
    if kernel.name in ("uniform", "gaussian"):
        np.testing.assert_allclose(sums, expected, rtol=2e-10)


@pytest.mark.parametrize(("points", "bandwidth"), [([-1e6, 1e6], 0.3), ([1e15], 0.3), ([0.0], 1e-150)])
def test_sum_on_line_declines_sparse_or_unrepresentable_bins(points, bandwidth):
    assert sum_on_line(NORMAL, np.array(points), KERNELS["gaussian"], bandwidth**2) is None


@pytest.mark.parametrize(
    "options",
    [
        {"kind": "knn", "k": 1},
        {"kind": "knn", "k": 300},
        {"kind": "double", "k": 130, "b": 2.1},
        {"kind": "double", "k": 20, "b": 2, "kernel": "gaussian"},
        {"kind": "double", "k": 150, "b": 2, "kernel": "triangular"},
        *({"kind": "kernel", "bandwidth": 0.3, "kernel": name} for name in KERNELS),
    ],
    ids=str,
)
def test_estimate_on_sorted_line_matches_reference(options):
    data, points = NORMAL[:300], np.linspace(-3, 3, 21)
    expected = [
        compute_reference_estimate(data[:, None], z, omega=stats.uniform(), **options) for z in points
    ]
    np.testing.assert_allclose(estimate(data, points, **options), expected, rtol=1e-8, atol=1e-9)


def test_sum_gaussian_on_plane_meets_error_bound_for_single_term():
    points, norm = RNG.uniform(-3, 3, (4000, 2)), np.array([[1.25, 0], [0.5, 0.8]])
    for observation in RNG.uniform(-4, 4, (5, 2)):
        columns = np.tile(observation[:, None], 1000)
        expected = np.exp(-np.square((points - observation) @ norm.T).sum(axis=1) / (2 * 0.25))
        np.testing.assert_allclose(
            sum_gaussian_on_plane(columns, points, norm, 0.25) / 1000, expected, atol=3e-7
        )


def test_sum_kernel_uses_grid_only_on_gridded_sample():
    sample, points = Sample(NORMAL.reshape(2, -1)), RNG.uniform(-2, 2, (1000, 2))
    exact, approximate = (
        view.sum_kernel(KERNELS["gaussian"], points, np.eye(2)[None], 0.09)
        for view in (sample, sample.gridded)
    )
    assert 1e-10 < np.abs(approximate / exact - 1).max() < 1e-6
