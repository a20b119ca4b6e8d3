import numpy as np
import pytest
from scipy import optimize, spatial, stats

from simstudy.density.estimators.base import Pilots
from simstudy.density.estimators.kernel import KernelEstimator
from simstudy.density.kernels import KERNELS
from simstudy.density.sample import Sample
from simstudy.density.selectors.base import SampleContext
from simstudy.density.selectors.registry import BANDWIDTH_RULES
from tests.density.r_datasets import ERUPTIONS, PRECIP
from tests.density.support import simulate_single_cell

REGION = {"regions": {"r": {"box": [-3, 3]}}}


def select_bandwidth(name, data, kernel="gaussian"):
    sample = Sample(np.atleast_2d(data.T))
    smoother = KernelEstimator(n=sample.n, p=sample.p, kernel=KERNELS[kernel])
    context = SampleContext(sample, None, np.eye(sample.p), Pilots(data[:0]))
    return BANDWIDTH_RULES[name].select_for_sample(smoother, context).bandwidth


# bw.nrd0(x) and bw.SJ(x, nb = 1e6, tol = 1e-10).
@pytest.mark.parametrize(
    ("name", "data", "expected", "tolerance"),
    [
        ("silverman", PRECIP, 3.84789224, 1e-8),
        ("silverman", ERUPTIONS, 0.334777034, 1e-8),
        ("sheather_jones", PRECIP, 3.94201598, 1e-4),
        ("sheather_jones", ERUPTIONS, 0.139683130, 1e-4),
    ],
)
def test_rule_matches_r(name, data, expected, tolerance):
    assert select_bandwidth(name, data) == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize(
    "data",
    [
        PRECIP,
        ERUPTIONS,
        stats.cauchy.rvs(size=200, random_state=1),
        stats.norm.rvs(size=(150, 3), random_state=1),
    ],
    ids=["precip", "eruptions", "cauchy", "normal"],
)
def test_lscv_is_largest_local_minimum_of_direct_score(data):
    rows = data.reshape(len(data), -1)
    (n, p), squares = rows.shape, spatial.distance.pdist(rows, "sqeuclidean")

    def compute_score(h):
        wide, narrow = (2 * np.exp(-squares / (2 * v)).sum() for v in (2 * h * h, h * h))
        return ((n + wide) / (n * n * 2 ** (p / 2)) - 2 * narrow / (n * (n - 1))) / h**p

    actual = select_bandwidth("lscv", data)
    expected = optimize.minimize_scalar(compute_score, bounds=(actual / 1.2, actual * 1.2)).x
    assert actual == pytest.approx(expected, rel=1e-3)
    assert (np.diff([compute_score(h) for h in actual * np.geomspace(1.01, 30, 60)]) > 0).all()


def test_normal_reference_is_converted_to_epanechnikov_kernel():
    expected = (40 * np.sqrt(np.pi) / len(PRECIP)) ** 0.2 * PRECIP.std(ddof=1)
    assert select_bandwidth("normal_reference", PRECIP, "epanechnikov") == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("target", [{}, REGION], ids=["point", "region"])
@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("name", BANDWIDTH_RULES)
def test_rule_in_study_stores_bandwidth_or_note(name, p, target):
    estimators = {"e": {"kind": "kernel", "kernel": "gaussian", "bandwidth": name}}
    cell = simulate_single_cell(3, dimensions=p, sample_sizes=200, estimators=estimators, **target)
    if p > 1 and BANDWIDTH_RULES[name].is_univariate:
        assert "requires p = 1" in cell.note
    else:
        assert len(set(cell["selected_bandwidth"])) == 3
        assert (cell["ise" if target else "estimate"] > 0).all()


def select_constant(sample):
    return sample.shape[0] / 400


def select_negative(sample):
    return -1.0


@pytest.mark.parametrize("target", [{}, REGION], ids=["point", "region"])
def test_user_rule_equals_fixed_bandwidth(target):
    config = {"dimensions": 1, "sample_sizes": 200, "sampler": "full"}
    config |= {"regions": {"r": {"box": [-3, 3], "nodes": 64}}} if target else {}
    actual, expected, invalid = (
        simulate_single_cell(3, estimators={"e": {"kind": "kernel", "bandwidth": bandwidth}}, **config)
        for bandwidth in (select_constant, 0.5, select_negative)
    )
    output = "ise" if target else "estimate"
    assert actual["selected_bandwidth"].tolist() == [0.5] * 3
    np.testing.assert_allclose(actual[output], expected[output], rtol=1e-12)
    assert np.isnan(invalid[output]).all()
