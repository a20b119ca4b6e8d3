"""User-defined densities, kernels and estimators in a density study."""

import textwrap
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import simstudy
from simstudy.engine.errors import ConfigError, UserCodeError
from tests.density.support import compute_bias_score, simulate_cells, simulate_single_cell

CODE = """
import math
import numpy as np

class Normal:
    def __init__(self, p, spread=1.0):
        self.p, self.spread = p, spread

    def sample(self, rng, n):
        return self.spread * rng.standard_normal((n, self.p))

    def pdf(self, x):
        return (np.exp(-((x / self.spread) ** 2) / 2) / (self.spread * math.sqrt(2 * math.pi))).prod(axis=1)

class GlobalRngNormal(Normal):
    def sample(self, n):
        return np.random.normal(size=(n, self.p))

class Transposed(Normal):
    def sample(self, rng, n):
        return rng.standard_normal((self.p, n))

def parabola(r):
    return 7 * (1 - r * r)

def scalar_only(r):
    return 1.0 if r < 0.5 else 0.0

def knn(distances, n, p):
    return len(distances) / n / (math.pi ** (p / 2) / math.gamma(p / 2 + 1) * distances[-1] ** p)

def count(distances, n):
    return len(distances) / n / (math.pi * 0.25)

def tophat(sample, points):
    values = [(np.linalg.norm(sample - z, axis=1) <= 0.5).mean() / (math.pi * 0.25) for z in points]
    sample[:] = 0
    return values

def raise_above_threshold(sample, points):
    if (points[:, 0] > 0.5).any():
        raise ValueError("too far")
    return tophat(sample, points)

def normalised(sample, points):
    return np.ones(len(points)) / len(points)
"""
SIZES = {"dimensions": 2, "sample_sizes": 300}
TOPHAT = {"kind": "kernel", "kernel": "uniform", "bandwidth": 0.5}


@pytest.fixture(autouse=True)
def user_module(tmp_path, monkeypatch):
    (tmp_path / "user.py").write_text(textwrap.dedent(CODE))
    monkeypatch.chdir(tmp_path)


def test_user_density_theory_matches_builtin_family():
    densities = {
        "user": {"use": "user.py:Normal", "spread": 2},
        "builtin": {"family": "normal", "covariance": 4},
    }
    cells = simulate_cells(
        1500,
        **SIZES,
        densities=densities,
        points={"z": [1, 0.3]},
        estimators={"e": {"kind": "knn", "norm": "optimal"}},
    )
    for name in ("truth", "k", "bias_clt", "variance_clt"):
        assert cells["user"][name] == pytest.approx(cells["builtin"][name], rel=1e-6)
    assert cells["user"]["sampler"] == "full"
    assert abs(compute_bias_score(cells["user"], cells["builtin"]["bias_exact"])) < 5


@pytest.mark.parametrize(
    "density", ["user.py:GlobalRngNormal", stats.multivariate_normal(np.zeros(2))], ids=["global", "scipy"]
)
def test_user_density_without_rng_parameter_is_reproducible(density):
    whole, part = (
        simulate_single_cell(count, start=start, **SIZES, densities={"f": {"use": density}})
        for start, count in [(0, 40), (30, 10)]
    )
    assert whole["estimate"][30:].tolist() == part["estimate"].tolist()
    assert len(set(whole["estimate"])) == 40


@pytest.mark.parametrize("sampler", ["local", "full"])
@pytest.mark.parametrize("kind", ["kernel", "double"])
def test_user_kernel_matches_builtin_kernel(kind, sampler):
    estimators = {"e": {"kind": kind, "kernel": ["epanechnikov", "user.py:parabola"]}}
    builtin, user = simulate_cells(20, **SIZES, estimators=estimators, sampler=sampler).values()
    np.testing.assert_allclose(user["estimate"], builtin["estimate"], rtol=1e-9)
    for name in builtin.attributes.keys() - {"sampler", "z", "oracle"}:
        assert user[name] == pytest.approx(builtin[name], rel=1e-8)


@pytest.mark.parametrize("sampler", ["local", "full"])
def test_distance_function_receives_same_data_as_builtin(sampler):
    estimators = {
        "knn": {"kind": "knn", "k": 12},
        "my_knn": {"use": "user.py:knn", "reach": {"k": 12}},
        "kde": TOPHAT,
        "my_kde": {"use": "user.py:count", "reach": {"radius": 0.5}},
    }
    cells = simulate_cells(60, **SIZES, estimators=estimators, sampler=sampler)
    for name in ("knn", "kde"):
        np.testing.assert_allclose(cells[f"my_{name}"]["estimate"], cells[name]["estimate"], rtol=1e-12)


def test_sample_function_is_isolated_at_points_and_on_regions():
    targets = {"points": {"a": 0, "b": 1}, "regions": {"r": {"box": [-1, 1], "nodes": 64}}}
    cells = simulate_cells(
        10,
        **SIZES,
        **targets,
        estimators={
            "first": "user.py:tophat",
            "raise_above_threshold": "user.py:raise_above_threshold",
            "builtin": TOPHAT,
        },
    )
    for label, output in [("a", "estimate"), ("b", "estimate"), ("r", "ise")]:
        np.testing.assert_allclose(cells[label, "first"][output], cells[label, "builtin"][output], rtol=1e-12)
    assert (
        cells["a", "raise_above_threshold"]["estimate"].tolist() == cells["a", "first"]["estimate"].tolist()
    )
    assert np.isnan(cells["b", "raise_above_threshold"]["estimate"]).all()


def test_sample_function_that_depends_on_other_points_raises():
    with pytest.raises(UserCodeError, match="depend on the other points"):
        simulate_cells(2, **SIZES, points={"a": 0, "b": 1}, estimators={"e": "user.py:normalised"})


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"densities": {"f": "user.py:Transposed"}}, r"densities.f.*shape \(2000, 2\)"),
        ({"densities": {"f": "user.py:parabola"}}, "densities.f.*TypeError"),
        (
            {"estimators": {"e": {"kind": "kernel", "kernel": "user.py:scalar_only"}}},
            "given an array of radii",
        ),
        ({"estimators": {"e": "user.py:knnn"}}, "did you mean knn"),
        ({"estimators": {"e": {"use": "user.py:tophat", "width": 1}}}, "takes no option width"),
    ],
)
def test_invalid_user_code_raises_config_error(config, message):
    with pytest.raises(ConfigError, match=message):
        simulate_cells(**SIZES, **config)


def test_scikit_learn_example_matches_builtin_kernel(tmp_path):
    config = Path(__file__).parents[2] / "configs" / "own_methods.yaml"
    data = simstudy.run(config, store=tmp_path / "user.zarr", workers=1).dataset
    sklearn, builtin = (data.estimate.sel(estimator=name) for name in ("scikit_learn", "kernel"))
    assert (data.failed == 0).all() and np.isfinite(data.tail_error_mcse).all()
    np.testing.assert_allclose(sklearn, builtin, rtol=1e-7)


def test_distance_function_on_region_matches_builtin():
    estimators = {"user": {"use": "user.py:knn", "reach": {"k": 15}}, "knn": {"kind": "knn", "k": 15}}
    region = {"r": {"box": [-1, 1], "nodes": 256}}
    user, built_in = simulate_cells(
        3, dimensions=1, sample_sizes=300, regions=region, estimators=estimators
    ).values()
    np.testing.assert_allclose(user["ise"], built_in["ise"], rtol=1e-12)
