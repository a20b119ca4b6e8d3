import pickle

import numpy as np
import pytest
from scipy import stats
from sklearn import datasets

from simstudy.density import estimate, fit
from tests.density.r_datasets import PRECIP


@pytest.mark.parametrize("kind", ["kernel", "knn", "double"])
@pytest.mark.parametrize(("mean", "sd", "n"), [(0, 1, 5000), (68, 3, 500_000)])
def test_default_recovers_density_of_rounded_data(mean, sd, n, kind):
    data, points = np.random.default_rng(0).normal(mean, sd, n).round(), mean + np.array([0, 0.5, 1])
    expected = stats.norm.pdf(points, mean, sd)
    if kind != "kernel":
        # Jittered data have the histogram's density, which at an edge is the mean of two bins.
        masses = np.diff(stats.norm.cdf([-0.5, 0.5, 1.5], 0, sd))
        expected = [masses[0], masses.mean(), masses[1]]
    np.testing.assert_allclose(estimate(data, points, kind), expected, rtol=0.15)


def test_default_ignores_distant_heap_in_rounded_data():
    prices, points = stats.lognorm(0.6, scale=6), [5, 5.25, 5.5]
    data = np.r_[(2 * prices.rvs(19_000, random_state=0)).round() / 2, np.full(1000, 99.0)]
    np.testing.assert_allclose(estimate(data, points), 0.95 * prices.pdf(points), rtol=0.1)


def test_default_ignores_duplicated_rows():
    data = np.random.default_rng(0).normal(size=(300, 2))
    assert fit(np.repeat(data, 5, axis=0)).bandwidth == pytest.approx(fit(data).bandwidth, rel=0.01)


@pytest.mark.parametrize("p", [5, 15])
def test_default_matches_scipy_on_normal_data(p):
    data, points = np.random.default_rng(0).normal(size=(2, 500, p))
    np.testing.assert_allclose(estimate(data, points), stats.gaussian_kde(data.T)(points.T), rtol=0.1)


@pytest.mark.parametrize("name", ["iris", "wine", "diabetes"])
def test_default_is_positive_on_held_out_rows(name):
    table = getattr(datasets, f"load_{name}")().data
    assert (estimate(table[::2], table[1::2]) > 0).all()


@pytest.mark.parametrize("kind", ["kernel", "knn", "double"])
def test_default_resolves_separated_modes(kind):
    rng = np.random.default_rng(0)
    data = np.r_[rng.normal(2, 0.24, 95), rng.normal(4.3, 0.43, 177)]
    assert estimate(data, [2], kind) == pytest.approx(0.58, rel=0.25)


@pytest.mark.parametrize("p", [1, 3])
def test_logpdf_matches_scipy_far_from_data(p):
    data = np.random.default_rng(0).normal(size=(200, p))
    points, kde = np.outer(np.geomspace(0.1, 1e4, 30), np.ones(p)), stats.gaussian_kde(data.T)
    bandwidth, norm = (
        np.linalg.det(kde.covariance) ** (0.5 / p),
        np.linalg.inv(np.linalg.cholesky(kde.covariance)),
    )
    fitted = fit(data, kernel="gaussian", bandwidth=bandwidth, norm=norm)
    np.testing.assert_allclose(fitted.logpdf(points), kde.logpdf(points.T), rtol=1e-5)


def test_fit_attributes_reproduce_estimate():
    data = datasets.load_iris().data
    fitted = pickle.loads(pickle.dumps(fit(data)))
    expected = estimate(data, data, kernel="gaussian", bandwidth=fitted.bandwidth, norm=fitted.norm)
    np.testing.assert_allclose(fitted.pdf(data), expected, rtol=1e-10)
    assert (fit(data, "knn", k=9).k, fit(data, "knn", k=9).bandwidth) == (9, None)


def test_fit_accepts_named_and_user_rules():
    assert fit(PRECIP, kernel="gaussian", bandwidth="silverman").bandwidth == pytest.approx(3.84789224)
    assert fit(PRECIP, bandwidth="silverman").bandwidth == pytest.approx(3.84789224)
    assert fit(PRECIP, bandwidth=lambda sample: sample.std(axis=0)).bandwidth == pytest.approx(PRECIP.std())
    with pytest.raises(ValueError, match="must be positive"):
        fit(PRECIP, bandwidth=lambda sample: 0)
