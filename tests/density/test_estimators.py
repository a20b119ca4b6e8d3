import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

from simstudy.density import estimate
from simstudy.density.kernels import KERNELS, compute_kernel_constants
from tests.density.support import (
    compute_ball_volume,
    compute_reference_estimate,
    evaluate_reference_kernel,
    simulate_cells,
)

WEIGHTS = [
    ("uniform", stats.uniform()),
    ({"uniform": [0.25, 0.75]}, stats.uniform(0.25, 0.5)),
    ({"beta": [2, 3]}, stats.beta(2, 3)),
]


@pytest.mark.parametrize("p", [1, 2, 5, 64])
@pytest.mark.parametrize("name", KERNELS)
def test_kernel_constants_match_quadrature(name, p):
    def integrate_radially(function):
        return integrate.quad(function, 0, 20 if name == "gaussian" else 1, epsabs=0, limit=200)[0]

    factor, m2, roughness = compute_kernel_constants(KERNELS[name], p)
    assert factor == pytest.approx(evaluate_reference_kernel(name, np.array(0.0), p), rel=1e-8)
    assert m2 == pytest.approx(
        integrate_radially(lambda r: r ** (p + 1) * evaluate_reference_kernel(name, r, p)), rel=1e-7
    )
    assert roughness == pytest.approx(
        integrate_radially(lambda r: p * r ** (p - 1) * evaluate_reference_kernel(name, r, p) ** 2), rel=1e-7
    )


@pytest.mark.parametrize("p", [1, 2, 3, 8])
@pytest.mark.parametrize("count", [3, 100], ids=["scan", "tree"])
def test_estimate_matches_reference_formula(p, count):
    rng = np.random.default_rng(p)
    data, points = rng.standard_normal((700, p)), 0.5 * rng.standard_normal((count, p))
    matrix = np.eye(p) + 0.3 * rng.standard_normal((p, p))
    cases = [({"kind": "knn", "k": k}, {}) for k in (1, 40, 700)]
    cases += [({"kind": "kernel", "kernel": name, "bandwidth": 0.6 * math.sqrt(p)}, {}) for name in KERNELS]
    cases += [({"kind": "double", "kernel": name, "k": 33, "b": 1.7}, {}) for name in KERNELS]
    cases += [
        ({"kind": "double", "k": 40}, {"weights": option, "omega": distribution})
        for option, distribution in WEIGHTS
    ]
    for options, weights in cases:
        for norm in (None, matrix):
            omega = weights.get("omega", stats.uniform())
            expected = [
                compute_reference_estimate(data, z, **options, omega=omega, matrix=norm) for z in points[:10]
            ]
            actual = estimate(data, points, **options, weights=weights.get("weights"), norm=norm)[:10]
            np.testing.assert_allclose(
                actual, expected, rtol=1e-6 if "gaussian" in options.values() else 1e-10
            )


@pytest.mark.parametrize("count", [1, 100], ids=["scan", "tree"])
def test_estimate_counts_ties_on_ball_boundary(count):
    data = np.array([(x, y) for x in range(-8, 9) for y in range(-8, 9)] * 2, dtype=float)
    origin = np.zeros((count, 2))
    assert estimate(data, origin, bandwidth=5, kernel="uniform")[0] == pytest.approx(
        81 / 289 / (25 * math.pi)
    )
    for options in ({"kind": "knn", "k": 4}, {"kind": "double", "k": 4, "kernel": "uniform"}):
        expected = compute_reference_estimate(data, origin[0], **options, omega=stats.uniform())
        assert estimate(data, origin, **options)[0] == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("sampler", ["local", "full"])
def test_double_with_all_weight_at_one_is_knn(sampler):
    double = {"kind": "double", "k": 25, "kernel": "uniform", "weights": {"uniform": [1, 1]}}
    estimators = {"knn": {"kind": "knn", "k": 25}, "double": double}
    cells = simulate_cells(50, dimensions=3, sample_sizes=500, estimators=estimators, sampler=sampler)
    np.testing.assert_allclose(cells["double"]["estimate"], cells["knn"]["estimate"], rtol=1e-12)
    assert cells["double"]["variance_clt"] == pytest.approx(cells["knn"]["variance_clt"])
    assert cells["double"]["bias_clt"] == pytest.approx(cells["knn"]["bias_clt"])


def test_streamed_sample_matches_reference_formula():
    covariance, matrix = [[1, 0.6, 0], [0.6, 2, 0.3], [0, 0.3, 0.5]], [[1, 0.5, 0], [0, 2, 0], [0.3, 0, 1]]
    mixture = {
        "family": "normal_mixture",
        "weights": [0.3, 0.7],
        "means": [0, 1],
        "covariances": [covariance, 1],
    }
    options = {"knn": {"k": 30}, "kernel": {"bandwidth": 0.7}, "double": {"k": 30, "b": 2}}
    estimators = {
        kind: {"kind": kind, "norm": {"matrix": matrix}, **smoothing} for kind, smoothing in options.items()
    }
    cells = simulate_cells(
        3,
        dimensions=3,
        sample_sizes=5001,
        densities={"f": mixture},
        points={"z": 0.4},
        estimators=estimators,
        sampler="full",
    )
    for kind, cell in cells.items():
        spec = cell.plan.sample
        samples = [spec.density.draw_sample(spec.key, replicate, spec.n).T for replicate in range(3)]
        expected = [
            compute_reference_estimate(x, 0.4, kind, **options[kind], omega=stats.uniform(), matrix=matrix)
            for x in samples
        ]
        np.testing.assert_allclose(cell["estimate"], expected, rtol=1e-11)


SMOOTHINGS = [
    {"kind": "knn", "k": 12},
    {"kind": "double", "k": 12, "b": 2},
    {"kind": "kernel", "bandwidth": 1.1},
]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.integers(1, 4),
    st.sampled_from(SMOOTHINGS),
    st.floats(-100, 100),
    st.floats(1e-3, 1e3),
    st.integers(0, 99),
)
def test_estimators_are_equivariant_under_shifts_and_scales(p, options, shift, scale, seed):
    data, points = np.split(np.random.default_rng(seed).standard_normal((203, p)), [200])
    scaled = options | ({"bandwidth": options["bandwidth"] * scale} if "bandwidth" in options else {})
    transformed = estimate((data + shift) * scale, (points + shift) * scale, **scaled)
    np.testing.assert_allclose(
        transformed * scale**p, estimate(data, points, **options), rtol=1e-8, atol=1e-13
    )


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(2, 4), st.sampled_from(SMOOTHINGS), st.integers(0, 999))
def test_norm_is_equivalent_to_change_of_coordinates(p, options, seed):
    rng = np.random.default_rng(seed)
    data, points = np.split(rng.standard_normal((203, p)), [200])
    first, second = np.eye(p) + 0.4 * rng.standard_normal((2, p, p))
    unit = second / abs(np.linalg.det(second)) ** (1 / p)
    transformed = estimate(data @ unit.T, points @ unit.T, **options, norm=first)
    np.testing.assert_allclose(
        estimate(data, points, **options, norm=first @ second), transformed, rtol=1e-8, atol=1e-13
    )


def test_knn_volume_is_accurate_in_64_dimensions():
    data = np.random.default_rng(0).standard_normal((300, 64))
    radius = np.sort(np.linalg.norm(data, axis=1))[9]
    assert estimate(data, np.zeros(64), "knn", k=10)[0] == pytest.approx(
        10 / 300 / compute_ball_volume(64) / radius**64, rel=1e-11, abs=0
    )
