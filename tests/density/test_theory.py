import itertools
import json
import math
from pathlib import Path

import numpy as np
import pytest

from tests.density.support import compute_mse, compute_variance_score, simulate_cells, simulate_single_cell

# Truth, CLT and exact values from SciPy's quadrature, made independently of this package.
REFERENCE_CASES = json.loads(Path(__file__).with_name("reference_values.json").read_text())
OPTIONS = ("kind", "a", "kernel", "b", "weights")
ELONGATED = {"f": {"family": "normal", "covariance": [1, 1 / 25]}}


@pytest.mark.parametrize(
    "case", REFERENCE_CASES, ids=lambda case: f"p={case['p']},n={case['n']:g},{case['norm']}"
)
def test_theory_matches_reference_values(case):
    density = (
        "normal" if isinstance(case["density"], str) else {"family": "normal_mixture", **case["density"]}
    )
    estimators = {
        f"e{index}": {key: entry[key] for key in OPTIONS if key in entry} | {"norm": case["norm"]}
        for index, entry in enumerate(case["estimators"])
    }
    cells = simulate_cells(
        dimensions=case["p"],
        sample_sizes=case["n"],
        densities={"f": density},
        points={"z": case["point"]},
        estimators=estimators,
    )
    for cell, entry in zip(cells.values(), case["estimators"], strict=True):
        assert cell["truth"] == pytest.approx(case["truth"], rel=1e-9)
        for name in entry.keys() - set(OPTIONS):
            at_saddle = name.startswith("bias") and entry["bias_clt"] == 0
            assert cell[name] == pytest.approx(entry[name], rel=1e-6, abs=1e-9 * case["truth"] * at_saddle), (
                name
            )


@pytest.mark.parametrize(("p", "printed", "corrected"), [(2, 5 / 3, 7 / 3), (4, 11 / 6, 79 / 30)])
def test_double_variance_matches_corrected_theorem_5_only(p, printed, corrected):
    cell = simulate_single_cell(
        6000, dimensions=p, sample_sizes=1e15, estimators={"e": {"kind": "double", "k": 3000}}
    )
    unit = cell["truth"] ** 2 / 3000
    assert (cell["variance_clt_printed"], cell["variance_clt"]) == pytest.approx(
        (printed * unit, corrected * unit), rel=1e-9, abs=0
    )
    assert abs(compute_variance_score(cell, cell["variance_clt"])) < 5
    assert compute_variance_score(cell, cell["variance_clt_printed"]) > 10


def test_double_with_gaussian_kernel_has_no_printed_variance():
    cell = simulate_single_cell(
        4000,
        dimensions=2,
        sample_sizes=1e15,
        estimators={"e": {"kind": "double", "k": 500, "kernel": "gaussian"}},
    )
    assert cell["variance_clt"] * 500 / cell["truth"] ** 2 == pytest.approx(0.649, abs=5e-4)
    assert abs(compute_variance_score(cell, cell["variance_clt"])) < 5
    assert math.isnan(cell["variance_clt_printed"])


def prepare_cell_at(kind, p, a):
    estimators = {"e": {"kind": kind, "a": a}}
    return simulate_single_cell(dimensions=p, sample_sizes=1e15, points={"z": 0.2}, estimators=estimators)


# At p = 64, a* gives knn and double too few neighbours for a 2% change of a to change k.
@pytest.mark.parametrize(
    ("kind", "p"), [*itertools.product(["knn", "kernel", "double"], [1, 3]), ("kernel", 64)]
)
def test_a_optimal_minimises_asymptotic_mse(kind, p):
    oracle = prepare_cell_at(kind, p, "optimal")
    lower, fixed, higher = (
        prepare_cell_at(kind, p, oracle["a_optimal"] * factor) for factor in (0.98, 1, 1.02)
    )
    assert oracle["oracle"] and not fixed["oracle"]
    assert oracle["mse_clt"] == fixed["mse_clt"] < min(lower["mse_clt"], higher["mse_clt"])


@pytest.mark.parametrize("kind", ["knn", "kernel", "double"])
@pytest.mark.parametrize("p", [1, 3, 64])
def test_a_optimal_determines_ratio_of_squared_bias_to_variance(kind, p):
    cell = prepare_cell_at(kind, p, 100)
    expected = p / 4 * (cell["a"] / cell["a_optimal"]) ** (1 + 4 / p)
    assert cell["bias_clt"] ** 2 / cell["variance_clt"] == pytest.approx(expected, rel=1e-6, abs=0)


@pytest.mark.parametrize(("n", "ratio"), [(1e6, 0.82), (1e9, 0.93), (1e12, 0.98)])
def test_exact_to_clt_variance_ratio_in_eight_dimensions(n, ratio):
    cell = simulate_single_cell(dimensions=8, sample_sizes=n)
    assert cell["variance_exact"] / cell["variance_clt"] == pytest.approx(ratio, abs=0.005)


def test_k_rounds_to_nearest_integer():
    assert (
        simulate_single_cell(dimensions=2, sample_sizes=1e6, estimators={"e": {"kind": "knn", "a": 1}})["k"]
        == 10_000
    )


@pytest.mark.parametrize("kind", ["knn", "kernel", "double"])
def test_optimal_norm_gain_is_power_of_eigenvalue_mean_ratio(kind):
    estimators = {"e": {"kind": kind, "norm": ["euclidean", "optimal"]}}
    default, best = simulate_cells(
        dimensions=2, sample_sizes=1e9, densities=ELONGATED, estimators=estimators
    ).values()
    assert default["mse_clt"] / best["mse_clt"] == pytest.approx((13 / 5) ** (2 / 3), rel=1e-6)


@pytest.mark.parametrize(("n", "gain"), [(1e4, 4.7), (1e6, 16.5)])
def test_optimal_norm_gain_at_saddle_grows_with_n(n, gain):
    def compute_min_mse(norm):
        estimators = {"e": {"kind": "kernel", "norm": norm, "bandwidth": np.linspace(0.2, 1, 81).round(2)}}
        cells = simulate_cells(dimensions=2, sample_sizes=n, points={"z": [2, 0]}, estimators=estimators)
        return min(cell["mse_exact"] for cell in cells.values())

    assert compute_min_mse("euclidean") / compute_min_mse("optimal") == pytest.approx(gain, abs=0.05)


@pytest.mark.parametrize(("kind", "key"), [("knn", "k"), ("kernel", "bandwidth")])
@pytest.mark.parametrize("norm", ["euclidean", "optimal"])
def test_optimal_exact_is_local_minimum_at_saddle(kind, key, norm):
    def prepare_saddle_cell(**smoothing):
        estimators = {"e": {"kind": kind, "norm": norm, **smoothing}}
        return simulate_single_cell(
            dimensions=2, sample_sizes=1e5, points={"z": [2, 0]}, estimators=estimators
        )

    best = prepare_saddle_cell(a="optimal_exact")
    adjacent_values = (
        [best[key] - 1, best[key] + 1] if kind == "knn" else [best[key] * 0.999, best[key] * 1.001]
    )
    assert best["mse_exact"] <= min(
        prepare_saddle_cell(**{key: value})["mse_exact"] for value in adjacent_values
    )
    assert ("a_optimal" in best.attributes) == (norm == "euclidean")


def test_unbiased_weights_cancel_first_order_bias():
    estimators = {"e": {"kind": "double", "a": 10, "weights": ["unbiased", {"beta": [1, 4]}, "uniform"]}}
    unbiased, explicit, default = simulate_cells(
        300, dimensions=2, sample_sizes=1e5, estimators=estimators
    ).values()
    assert unbiased["bias_clt"] == explicit["bias_clt"] == 0
    np.testing.assert_allclose(unbiased["estimate"], explicit["estimate"], rtol=1e-9)
    assert compute_mse(unbiased) < compute_mse(default) / 3


def test_newtonian_density_is_super_efficient():
    estimators = {"kernel": {"kind": "kernel", "bandwidth": 0.3}, "knn": {"kind": "knn", "k": 20}}
    cells = simulate_cells(
        dimensions=3,
        sample_sizes=[1e4, 1e8],
        densities={"f": "newtonian"},
        points={"z": [0.5, 0, 0]},
        estimators=estimators,
    )
    small_sample, large_sample, knn = cells[1e4, "kernel"], cells[1e8, "kernel"], cells[1e8, "knn"]
    assert small_sample["bias_clt"] == 0
    assert small_sample["mse_exact"] / large_sample["mse_exact"] == pytest.approx(1e4)
    assert knn["bias_exact"] == pytest.approx(knn["truth"] / 19)


UNSUPPORTED_CELLS = [
    ({"dimensions": 1, "points": {"z": 1}}, "there is no a*"),
    ({"points": {"z": [1, 1]}}, "there is no a*"),
    ({"points": {"z": [1, 0]}, "estimators": {"e": {"kind": "knn", "k": 9, "norm": "optimal"}}}, "singular"),
    ({"points": {"z": 2}, "densities": {"f": "uniform"}}, "f(z) = 0"),
    ({"points": {"z": 30}}, "too extreme"),
    ({"estimators": {"e": {"kind": "knn", "k": 1001}}}, "more than n"),
    ({"estimators": {"e": {"kind": "double", "k": 600, "b": 2}}}, "1,200 neighbours"),
    ({"estimators": {"e": {"kind": "knn", "a": 1e-5}}}, "below 1"),
    (
        {"estimators": {"e": {"kind": "double", "a": 1, "kernel": "uniform", "weights": "unbiased"}}},
        "no weights",
    ),
    ({"sample_sizes": 1e15, "sampler": "local"}, "in memory"),
    ({"sample_sizes": 1e12, "sampler": "full", "dimensions": 8}, "use sampler: local"),
    ({"sampler": "local", "estimators": {"e": {"kind": "knn", "a": "plugin"}}}, "use sampler: full"),
    (
        {
            "sampler": "local",
            "densities": {"f": "uniform"},
            "points": {"z": 0.01},
            "estimators": {"e": {"kind": "knn", "k": 9}},
        },
        "use sampler: full",
    ),
    ({"densities": {"f": "uniform"}, "points": {"z": "mode"}}, "no single mode"),
]


@pytest.mark.parametrize(("config", "reason"), UNSUPPORTED_CELLS)
def test_prepare_unsupported_cell_sets_note(config, reason):
    cell = simulate_single_cell(**{"dimensions": 2, "sample_sizes": 1000} | config)
    assert cell.plan is None
    assert reason in cell.note


def test_nondifferentiable_point_has_exact_values_but_no_clt():
    laplace = {"f": {"family": "scipy", "name": "laplace"}}
    estimators = {"e": {"kind": "kernel", "kernel": "uniform", "bandwidth": 0.5}}
    cell = simulate_single_cell(dimensions=1, sample_sizes=100, densities=laplace, estimators=estimators)
    assert "bias_clt" not in cell.attributes and "not twice differentiable" in cell.note
    assert cell["bias_exact"] == pytest.approx(-math.expm1(-0.5) - 0.5, rel=1e-8)


def test_knn_with_few_neighbours_has_no_exact_variance():
    cells = simulate_cells(dimensions=2, sample_sizes=100, estimators={"e": {"kind": "knn", "k": [1, 2, 3]}})
    finite = [np.isfinite([cell["bias_exact"], cell["variance_exact"]]).tolist() for cell in cells.values()]
    assert finite == [[False, False], [True, False], [True, True]]
