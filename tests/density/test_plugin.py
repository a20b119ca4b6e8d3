import numpy as np
import pytest

from simstudy.density.local_fit import WhitenedSample
from tests.density.support import compute_mse, compute_z_score, simulate_cells


def test_local_fit_on_normal_data_is_unbiased_with_calibrated_error():
    rng, z, factor = np.random.default_rng(0), np.array([0.5, -0.2]), np.array([[1, 0], [0.6, 0.5]])
    precision = np.linalg.inv(factor @ factor.T)
    fits = [
        WhitenedSample(factor @ rng.standard_normal((2, 20_000))).fit_locally(z[None], 0.5)
        for _ in range(300)
    ]
    traces = np.array([fit.compute_traces(np.eye(2)) for fit in fits])
    assert abs(compute_z_score(traces, z @ precision @ precision @ z - np.trace(precision))) < 5
    assert np.mean([fit.compute_trace_errors(np.eye(2)) for fit in fits]) == pytest.approx(
        traces.std(), rel=5 / 600**0.5
    )
    log_f = -z @ precision @ z / 2 - np.log(2 * np.pi * np.linalg.det(factor))
    assert abs(compute_z_score(np.array([fit.log_f for fit in fits]), log_f)) < 5


def test_plugin_norm_attains_most_of_optimal_gain_on_mixture():
    covariances = [[[1, r], [r, 1]] for r in (0.9, -0.9)]
    mixture = {
        "family": "normal_mixture",
        "weights": [0.5, 0.5],
        "means": [[-2, 0], [2, 0]],
        "covariances": covariances,
    }
    estimators = {"e": {"kind": "kernel", "norm": ["euclidean", "optimal", "plugin"]}}
    cells = simulate_cells(
        300,
        dimensions=2,
        sample_sizes=20_000,
        densities={"f": mixture},
        points={"z": [-2, 0]},
        estimators=estimators,
    )
    euclidean, optimal, plugin = map(compute_mse, cells.values())
    assert (euclidean - plugin) / (euclidean - optimal) > 0.9
    assert cells["e[norm=plugin]"]["a"] == cells["e[norm=optimal]"]["a"]
    assert cells["e[norm=plugin]"]["sampler"] == "full"


@pytest.mark.parametrize("kind", ["knn", "kernel", "double"])
def test_plugin_smoothing_mse_is_near_oracle(kind):
    estimators = {"e": {"kind": kind, "a": ["optimal", "plugin"]}}
    oracle, plugin = simulate_cells(600, dimensions=2, sample_sizes=1000, estimators=estimators).values()
    assert compute_mse(plugin) < 1.3 * compute_mse(oracle)
    assert not plugin["oracle"] and plugin["a_plugin"].std() > 0


def test_plugin_with_empty_window_fails_only_for_singular_sample():
    estimators = {
        kind: {"kind": kind, "a": "plugin", "norm": "plugin"} for kind in ("knn", "kernel", "double")
    }
    cells = simulate_cells(5, dimensions=3, sample_sizes=[3, 200], points={"z": 4}, estimators=estimators)
    for (n, _), cell in cells.items():
        assert np.isfinite(cell["estimate"]).all() if n == 200 else np.isnan(cell["estimate"]).all()


def test_plugin_smoothing_on_region_is_near_oracle_for_claw():
    claw, estimators = (
        {"f": {"family": "marron_wand", "name": "claw"}},
        {"e": {"kind": "kernel", "a": ["optimal", "plugin"]}},
    )
    oracle, plugin = simulate_cells(
        30,
        dimensions=1,
        sample_sizes=5000,
        densities=claw,
        regions={"r": {"box": [-3, 3]}},
        estimators=estimators,
    ).values()
    assert plugin["ise"].mean() < 1.5 * oracle["ise"].mean()
