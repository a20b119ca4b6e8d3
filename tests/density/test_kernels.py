"""The contract of `Kernel`, tested for every kernel in `KERNELS`."""

import numpy as np
import pytest
from scipy import stats

from simstudy.density.kernels import GAUSSIAN_OMITTED_MASS, KERNELS

REFERENCE_PROFILES = {
    "uniform": np.ones_like,
    "epanechnikov": lambda t: 1 - t,
    "biweight": lambda t: (1 - t) ** 2,
    "triweight": lambda t: (1 - t) ** 3,
    "triangular": lambda t: 1 - np.sqrt(t),
    "gaussian": lambda t: np.exp(-t / 2),
}


@pytest.mark.parametrize("name", KERNELS)
def test_definition_is_registered_name(name):
    assert KERNELS[name].definition == name


@pytest.mark.parametrize("name", KERNELS)
def test_evaluate_profile_matches_reference_on_widest_support(name):
    t = np.linspace(0, KERNELS[name].get_squared_support(64), 101)
    np.testing.assert_allclose(KERNELS[name].evaluate_profile(t), REFERENCE_PROFILES[name](t), rtol=1e-12)


@pytest.mark.parametrize("name", KERNELS)
def test_sum_profile_reads_only_counted_distances(name):
    kernel, counts, squared_radii = KERNELS[name], np.array([0, 1, 37]), np.array([1.0, 0.5, 4.0])
    t = np.random.default_rng(0).uniform(0, kernel.get_squared_support(2), (3, 40))
    expected = [REFERENCE_PROFILES[name](row[:count]).sum() for row, count in zip(t, counts, strict=True)]
    actual = kernel.sum_profile(t * squared_radii[:, None], counts, squared_radii)
    np.testing.assert_allclose(actual, expected, rtol=1e-12)


@pytest.mark.parametrize("p", [1, 2, 64])
def test_gaussian_support_is_smallest_integer_within_omitted_mass(p):
    squared_support = KERNELS["gaussian"].get_squared_support(p)
    assert stats.chi2(p).sf(squared_support) <= GAUSSIAN_OMITTED_MASS < stats.chi2(p).sf(squared_support - 1)
