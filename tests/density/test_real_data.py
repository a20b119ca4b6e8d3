import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.neighbors import KernelDensity

from simstudy.density import estimate

RNG = np.random.default_rng(5)
DATA = RNG.standard_normal((1500, 3)) @ [[1, 0.5, 0], [0, 1, 0.2], [0, 0, 0.7]]
POINTS = RNG.standard_normal((80, 3))
KINDS = ["kernel", "knn", "double"]


@pytest.mark.parametrize(
    ("kernel", "sklearn_kernel"),
    [
        ("gaussian", "gaussian"),
        ("uniform", "tophat"),
        ("epanechnikov", "epanechnikov"),
        ("triangular", "linear"),
    ],
)
def test_estimate_matches_scikit_learn(kernel, sklearn_kernel):
    expected = np.exp(KernelDensity(kernel=sklearn_kernel, bandwidth=0.8).fit(DATA).score_samples(POINTS))
    np.testing.assert_allclose(
        estimate(DATA, POINTS, kernel=kernel, bandwidth=0.8), expected, rtol=1e-7, atol=1e-10
    )


def test_estimate_matches_scipy_gaussian_kde():
    kde = stats.gaussian_kde(DATA.T)
    norm, bandwidth = (
        np.linalg.inv(np.linalg.cholesky(kde.covariance)),
        np.linalg.det(kde.covariance) ** (1 / 6),
    )
    actual = estimate(DATA, POINTS, kernel="gaussian", bandwidth=bandwidth, norm=norm)
    np.testing.assert_allclose(actual, kde(POINTS.T), rtol=1e-7, atol=1e-10)


@pytest.mark.parametrize("kind", KINDS)
def test_default_estimate_is_equivariant_under_unit_changes(kind):
    units, origins = np.array([1e-6, -3.0, 1e5]), np.array([0, 273.15, 1e7])
    transformed = estimate(DATA * units + origins, POINTS * units + origins, kind)
    np.testing.assert_allclose(transformed * abs(units.prod()), estimate(DATA, POINTS, kind), rtol=1e-8)


@pytest.mark.parametrize("kind", KINDS)
def test_estimate_is_independent_of_row_order_and_other_points(kind):
    np.testing.assert_allclose(
        estimate(DATA[::-1], POINTS[:2], kind), estimate(DATA, POINTS, kind)[:2], rtol=1e-10
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "distribution", [stats.norm(), stats.t(1), stats.lognorm(1)], ids=["normal", "cauchy", "lognormal"]
)
def test_default_estimate_recovers_density(kind, distribution):
    points = distribution.ppf(np.linspace(0.1, 0.9, 30))
    actual = estimate(distribution.rvs(20_000, random_state=1), points, kind)
    assert np.abs(actual / distribution.pdf(points) - 1).mean() < 0.06


def test_estimate_matches_frame_columns_by_name():
    data, points = (pd.DataFrame(array, columns=["a", "b", "c"]) for array in (DATA, POINTS))
    expected = estimate(DATA, POINTS, k=9, kind="knn")
    assert (
        estimate(data, points[["c", "a", "b"]].assign(label="x"), k=9, kind="knn").tolist()
        == expected.tolist()
    )
    assert estimate(data, points.iloc[3][["b", "c", "a"]], k=9, kind="knn").tolist() == [expected[3]]
    assert len(estimate(data["a"], [0, 1])) == 2
    assert len(estimate(data, points[:0])) == 0


FRAME = pd.DataFrame(DATA, columns=["a", "b", "c"])


@pytest.mark.parametrize(
    ("data", "points", "options", "message"),
    [
        (FRAME.mask(FRAME > 3), POINTS, {}, "NaN or infinite values, the first in row"),
        (FRAME.astype("Float64").mask(FRAME > 3), POINTS, {}, "NaN or infinite"),
        (np.ma.masked_greater(DATA, 3), POINTS, {}, "NaN or infinite"),
        (DATA, POINTS * np.nan, {}, "points has 240 NaN"),
        (FRAME.assign(b=2), POINTS, {}, "column 'b' is constant"),
        (FRAME.assign(b=FRAME.a * 2), POINTS, {}, "collinear"),
        (FRAME.assign(b="text"), POINTS, {}, "column 'b' is not numeric"),
        (np.repeat(DATA, 5, axis=0), DATA[:1], {"kind": "knn", "k": 4}, r"duplicate rows.*R\(k\) = 0"),
        (np.repeat(DATA, 5, axis=0), DATA[:1], {"kind": "double", "k": 4}, r"duplicate rows.*R\(k\) = 0"),
        (DATA, POINTS, {"kind": "knn", "k": 1501}, "more than n = 1,500"),
        (DATA, POINTS.T, {}, "should have 3 columns"),
        (DATA.T, POINTS, {}, "1 to 64 columns"),
        (FRAME, FRAME[["a", "b"]], {}, "no column 'c'"),
        (DATA, POINTS, {"a": "optimal"}, "needs the true density"),
        (DATA, POINTS, {"bandwith": 1}, "did you mean bandwidth"),
        (DATA, POINTS, {"kind": "kde"}, "choices: knn, kernel, double"),
    ],
)
def test_estimate_invalid_input_raises_value_error(data, points, options, message):
    with pytest.raises(ValueError, match=message):
        estimate(data, points, **options)


@pytest.mark.parametrize("fraction", [0.1, 0.5, 0.95])
def test_default_estimate_is_robust_to_heaping(fraction):
    rng = np.random.default_rng(1)
    heights, points = rng.normal(170, 9, 5000), [170, 170.25, 170.5]
    heaped = np.where(rng.random(5000) < fraction, heights.round(), heights.round(1))
    np.testing.assert_allclose(estimate(heaped, points), estimate(heights, points), rtol=0.03)
