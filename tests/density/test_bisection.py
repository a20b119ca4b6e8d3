import math

import numpy as np
import pytest
from scipy import special, stats

import simstudy
from simstudy.density.compiled.rank_tree import draw_order_statistics
from simstudy.density.samplers.bisection import breakpoints
from simstudy.density.weights import BetaWeights, UniformWeights, compute_rank_weights, compute_step_weights
from tests.density import bisection_errors
from tests.density.bisection_errors import (
    USER_KERNELS,
    Case,
    measure_conditional_errors,
    measure_coupled_errors,
)
from tests.density.support import (
    compute_bias_score,
    compute_variance_score,
    simulate_cells,
    simulate_single_cell,
)

KEY = (1, 2, 3)
ESTIMATORS = {kind: {"kind": kind} for kind in ("knn", "kernel", "double")}
MAX_MEAN_ERROR, MAX_VARIANCE_ERROR = 1e-4, 3e-4


def mark_most_slow(cases, step):
    return [
        pytest.param(case, id=str(index), marks=[pytest.mark.slow] if index % step else [])
        for index, case in enumerate(cases)
    ]


def assert_within_bounds(errors):
    # A large standard error means that the coupled estimates differ in single replicates.
    assert errors.mean_se < 3 * MAX_MEAN_ERROR
    assert abs(errors.mean) < MAX_MEAN_ERROR + 5 * errors.mean_se
    assert abs(errors.variance) < MAX_VARIANCE_ERROR + 5 * errors.variance_se


# Every third case keeps the slow tests short. `python -m tests.density.bisection_errors` runs all.
@pytest.mark.parametrize("case", mark_most_slow(bisection_errors.CONDITIONAL_CASES[::3], 10))
def test_blocks_match_exact_conditional_moments(case):
    assert_within_bounds(measure_conditional_errors(case))


@pytest.mark.parametrize("case", mark_most_slow(bisection_errors.COUPLED_CASES[::3], 11))
def test_blocks_match_coupled_order_statistics(case):
    assert_within_bounds(measure_coupled_errors(case))


@pytest.mark.parametrize(
    ("measure", "count"), [(measure_conditional_errors, 1e9), (measure_coupled_errors, 4000)]
)
def test_measurement_detects_unrefined_jump(monkeypatch, measure, count):
    monkeypatch.setattr(breakpoints, "TOLERANCE", math.inf)
    with pytest.raises(AssertionError):
        assert_within_bounds(measure(Case(1, 1e15, count, {"kind": "kernel", "kernel": USER_KERNELS[0]})))


@pytest.mark.parametrize(("n", "rank"), [(1, 1), (2, 2), (5, 2), (40, 17), (10**15, 1), (10**15, 10**12)])
def test_order_statistic_has_beta_distribution(n, rank):
    uniforms = draw_order_statistics(KEY, np.arange(50_000), n, rank, rank)[:, 0]
    mean = rank / (n + 1)
    deviation = math.sqrt(mean * (1 - mean) / (n + 2))
    expected = stats.norm(mean, deviation) if rank > 1e9 else stats.beta(rank, n + 1 - rank)
    assert stats.kstest(uniforms, expected.cdf).pvalue > 1e-6
    assert stats.kstest(uniforms + 0.05 * deviation, expected.cdf).pvalue < 1e-6


def test_expanded_tree_contains_each_single_path():
    rows = draw_order_statistics(KEY, np.arange(5), 10**12, 1, 3000)
    assert (np.diff(rows) > 0).all()
    for rank in (1, 1234, 3000):
        assert draw_order_statistics(KEY, np.array([3]), 10**12, rank, rank)[0, 0] == rows[3, rank - 1]


@pytest.mark.parametrize(
    ("density", "p", "z"), [("normal", 1, 0), ("normal", 2, 2), ({"family": "student_t", "df": 1}, 1, 3)]
)
def test_bisection_matches_exact_values_at_largest_n(density, p, z):
    estimators = {"knn": "knn", "kernel": {"kind": "kernel", "kernel": ["epanechnikov", "gaussian"]}}
    config = {"densities": {"f": density}, "points": {"z": z}, "estimators": estimators}
    for cell in simulate_cells(10_000, dimensions=p, sample_sizes=1e15, **config).values():
        assert cell["sampler"] == "bisection"
        assert abs(compute_bias_score(cell, cell["bias_exact"])) < 5
        assert abs(compute_variance_score(cell, cell["variance_exact"])) < 5
        assert abs(compute_bias_score(cell, 0.7 * cell["bias_exact"])) > 5


@pytest.mark.parametrize("p", [1, 2, 8, 64])
def test_refined_table_is_accurate_at_largest_n(p):
    plan = simulate_single_cell(dimensions=p, sample_sizes=1e15, sampler="bisection").plan
    uniforms = np.geomspace(1e-15, 0.99, 5000)
    errors = special.chdtr(p, plan.table.evaluate_quantile(uniforms)) - uniforms
    assert np.abs(errors / np.sqrt(uniforms * (1 - uniforms) / 1e15)).max() < 2e-5


@pytest.mark.parametrize("k", [1e6, 1e12, 0.99e15])
def test_exact_knn_moments_match_closed_form_at_largest_n(k):
    config = {"densities": {"f": {"family": "uniform", "box": [-0.5, 0.5]}}, "sample_sizes": 1e15}
    cell = simulate_single_cell(dimensions=1, **config, estimators={"e": {"kind": "knn", "k": k}})
    variance = k * k * (1e15 - k + 1) / (1e15 * (k - 1) ** 2 * (k - 2))
    assert cell["bias_exact"] == pytest.approx(1 / (k - 1), abs=1e-5 * math.sqrt(variance))
    assert cell["variance_exact"] == pytest.approx(variance, rel=1e-5, abs=0)


def test_exact_knn_moments_match_closed_form_at_small_k():
    config = {"densities": {"f": {"family": "uniform", "box": [-0.5, 0.5]}}, "sample_sizes": [100, 1e3, 1e15]}
    cells = simulate_cells(dimensions=1, **config, estimators={"e": {"kind": "knn", "k": list(range(3, 60))}})
    for cell in cells.values():
        assert cell["bias_exact"] == pytest.approx(1 / (cell["k"] - 1), abs=1e-8)


@pytest.mark.parametrize("bandwidth", [1e-5, 1e-3, 2.5])
def test_exact_kernel_moments_match_closed_form_at_largest_n(bandwidth):
    estimators = {"e": {"kind": "kernel", "kernel": "uniform", "bandwidth": bandwidth}}
    cell = simulate_single_cell(dimensions=1, sample_sizes=1e15, estimators=estimators)
    mass = math.erf(bandwidth / math.sqrt(2))
    variance = mass * (1 - mass) / (4 * bandwidth**2 * 1e15)
    expected_bias = mass / (2 * bandwidth) - cell["truth"]
    assert cell["bias_exact"] == pytest.approx(expected_bias, abs=1e-5 * math.sqrt(variance))
    assert cell["variance_exact"] == pytest.approx(variance, rel=1e-5, abs=0)


@pytest.mark.parametrize(
    "weights",
    [UniformWeights(0.301, 0.7), UniformWeights(0.5, 0.5), BetaWeights(0.05, 2), BetaWeights(3, 0.1)],
)
def test_step_weights_match_rank_weights(weights):
    expected = np.zeros(5003)
    expected[: len(compute_rank_weights(weights, 5003))] = compute_rank_weights(weights, 5003)
    assert compute_step_weights(weights, 5003, np.arange(1, 5004), 0.0) == pytest.approx(expected, abs=1e-12)


def test_bisection_and_local_samplers_have_same_joint_distribution():
    estimators = {
        "knn": {"kind": "knn", "k": 900},
        "kernel": {"kind": "kernel", "bandwidth": 0.13},
        "double": {"kind": "double", "k": 600, "b": 2, "weights": {"beta": [2, 3]}},
    }
    first, second = (
        simulate_cells(10_000, dimensions=2, sample_sizes=1e5, estimators=estimators, sampler=sampler)
        for sampler in ("bisection", "local")
    )
    for a, b in [("knn", "kernel"), ("kernel", "double"), ("double", "knn"), ("double", "double")]:
        values = [2 * cells[a]["estimate"] - cells[b]["estimate"] for cells in (first, second)]
        assert stats.ks_2samp(*values).pvalue > 1e-6
    assert np.corrcoef(first["knn"]["estimate"], first["kernel"]["estimate"])[0, 1] > 0.8


def test_estimate_is_independent_of_batching_and_other_cells():
    config = {"dimensions": 1, "sample_sizes": 1e9}
    estimators = ESTIMATORS | {
        "gaussian": {"kind": "double", "kernel": "gaussian", "b": 8, "weights": {"beta": [2, 0.5]}},
        "step": {"kind": "double", "kernel": USER_KERNELS[0]},
    }
    together = simulate_cells(260, **config, estimators=estimators)
    for name, estimator in estimators.items():
        pieces = [
            simulate_single_cell(count, start=start, **config, estimators={"e": estimator})["estimate"]
            for start, count in [(0, 1), (1, 259)]
        ]
        assert np.concatenate(pieces).tolist() == together[name]["estimate"].tolist()


def test_user_function_receives_points_of_shared_tree(tmp_path):
    (tmp_path / "methods.py").write_text(
        "def estimate_knn(distances, n):\n    return len(distances) / (2 * n * distances[-1])\n\n"
        "def estimate_box(distances, n):\n    return len(distances) / (2e-9 * n)\n"
    )
    use = f"{tmp_path / 'methods.py'}:estimate_"
    estimators = {
        "knn": {"kind": "knn", "k": 700},
        "box": {"kind": "kernel", "kernel": "uniform", "bandwidth": 1e-9},
        "user_knn": {"use": use + "knn", "reach": {"k": 700}},
        "user_box": {"use": use + "box", "reach": {"radius": 1e-9}},
        "too_wide": {"use": use + "knn", "reach": {"k": 1e9}},
    }
    cells = simulate_cells(20, dimensions=1, sample_sizes=1e12, estimators=estimators)
    for name in ("knn", "box"):
        assert cells[f"user_{name}"]["estimate"] == pytest.approx(cells[name]["estimate"], rel=1e-12)
    assert "1,000,000,000 neighbours" in cells["too_wide"].note


def test_knn_in_unresolved_upper_tail_sets_note():
    cell = simulate_single_cell(dimensions=1, sample_sizes=1e15, estimators={"e": {"kind": "knn", "k": 1e15}})
    assert cell.plan is None
    assert "lower k" in cell.note


@pytest.mark.parametrize(("n", "expected"), [(25_000_000 - 1, "local"), (25_000_000, "bisection")])
def test_auto_selects_bisection_from_5000_neighbours(n, expected):
    assert simulate_single_cell(dimensions=4, sample_sizes=n)["sampler"] == expected


def test_auto_keeps_stored_sampler_only_where_it_has_replicates(tmp_path):
    config = {"seed": 1, "replicates": 3, "dimensions": 1, "sample_sizes": [1e5, 1e12]}
    config |= {"densities": {"f": "normal"}, "estimators": {"e": "knn"}}
    options = {"store": tmp_path / "store.zarr", "workers": 1, "quiet": True}
    summary = simstudy.run(config | {"sampler": "local"}, **options).summary()
    theory_only = str(summary).partition("Theory only")[2]
    assert "1e12" in theory_only
    assert "3.86e-11" in theory_only
    dataset = simstudy.run(config, **options).dataset
    assert dataset["sampler"].values.ravel().tolist() == ["local", "bisection"]
    assert dataset["completed"].values.ravel().tolist() == [3, 3]
