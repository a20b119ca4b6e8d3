import numpy as np
import pytest
from scipy import stats

from tests.density.support import compute_bias_score, compute_variance_score, simulate_cells

MIXTURE = {
    "family": "normal_mixture",
    "weights": [0.6, 0.4],
    "means": [0, {"leading": [1.5, 0.5]}],
    "covariances": [{"leading": [[1, 0.7], [0.7, 1]]}, {"leading": [0.3, 2]}],
}
ESTIMATORS = {
    "knn": {"kind": "knn", "k": 30},
    "kernel": {"kind": "kernel", "bandwidth": 0.7, "kernel": "triangular"},
    "double": {"kind": "double", "k": 20, "b": 2, "kernel": "gaussian"},
}
BASE_CONFIG = {
    "dimensions": 3,
    "sample_sizes": 600,
    "densities": {"f": MIXTURE},
    "points": {"z": [0.8, 0.2, -0.4]},
}


@pytest.mark.parametrize("sampler", ["local", "full"])
@pytest.mark.parametrize(
    ("density", "p"), [("normal", 1), ("normal", 8), (MIXTURE, 3), ({"family": "student_t", "df": 2}, 2)]
)
def test_simulated_moments_match_exact_values(density, p, sampler):
    norms = ["euclidean", "optimal", {"matrix": {"leading": [2]}}]
    estimators = {
        "knn": {"kind": "knn", "k": 40, "norm": norms},
        "kde": {"kind": "kernel", "bandwidth": p**0.5 / 2, "norm": norms},
    }
    cells = simulate_cells(
        6000,
        dimensions=p,
        sample_sizes=400,
        densities={"f": density},
        points={"z": 0.2},
        estimators=estimators,
        sampler=sampler,
    )
    for cell in cells.values():
        assert abs(compute_bias_score(cell, cell["bias_exact"])) < 5
        assert abs(compute_variance_score(cell, cell["variance_exact"])) < 5
    # An estimator that took the 41st neighbour for the 40th would be caught.
    knn = next(iter(cells.values()))
    assert abs(compute_bias_score(knn, knn["bias_exact"] - (knn["truth"] + knn["bias_exact"]) / 40)) > 5


@pytest.mark.parametrize(("p", "n"), [(1, 1e15), (8, 1e12), (64, 1e15), (2, 50)])
def test_local_sampler_matches_exact_values_at_extreme_sizes(p, n):
    cell = simulate_cells(20_000, dimensions=p, sample_sizes=n, estimators={"e": {"kind": "knn", "k": 50}})[
        ()
    ]
    assert abs(compute_bias_score(cell, cell["bias_exact"])) < 5
    assert abs(compute_variance_score(cell, cell["variance_exact"])) < 5


def test_local_and_full_samplers_have_same_joint_distribution():
    local, full = (
        simulate_cells(8000, **BASE_CONFIG, estimators=ESTIMATORS, sampler=sampler)
        for sampler in ("local", "full")
    )
    for first, second in [
        ("knn", "knn"),
        ("kernel", "kernel"),
        ("double", "double"),
        ("knn", "double"),
        ("kernel", "knn"),
    ]:
        values = [2 * cells[first]["estimate"] - cells[second]["estimate"] for cells in (local, full)]
        assert stats.ks_2samp(*values).pvalue > 1e-6
    assert stats.ks_2samp(local["double"]["estimate"] * 1.02, full["double"]["estimate"]).pvalue < 1e-6


@pytest.mark.parametrize(
    ("sampler", "density"),
    [
        ("local", MIXTURE),
        ("full", MIXTURE),
        ("full", {"family": "student_t", "df": 4}),
        ("full", {"family": "uniform", "box": [-3, 3]}),
    ],
)
def test_estimate_is_independent_of_batching_and_other_cells(sampler, density):
    config = BASE_CONFIG | {"densities": {"f": density}, "sample_sizes": 5000, "sampler": sampler}
    estimators = ESTIMATORS | {
        "skewed": {"kind": "double", "k": 9, "norm": {"matrix": [[1, 1, 0], [0, 1, 0], [0.2, 0, 1]]}}
    }
    together = simulate_cells(150, **config, estimators=estimators | {"wide": {"kind": "knn", "k": 200}})
    many_points = {
        "points": {"line": {"line": {"from": -0.5, "to": 0.5, "count": 20}}, **BASE_CONFIG["points"]}
    }
    with_many_points = simulate_cells(4, start=20, **config | many_points, estimators=estimators)
    for name, estimator in estimators.items():
        pieces = [
            simulate_cells(count, start, **config, estimators={"other": estimator})[()]
            for start, count in [(0, 1), (1, 149)]
        ]
        assert (
            np.concatenate([piece["estimate"] for piece in pieces]).tolist()
            == together[name]["estimate"].tolist()
        )
        assert with_many_points["z", name]["estimate"].tolist() == together[name]["estimate"][20:24].tolist()


def test_equivalent_configs_give_identical_estimates():
    def simulate_estimates(density, point, estimator, n):
        config = {"densities": {"f": density}, "points": {"z": point}, "estimators": {"e": estimator}}
        return simulate_cells(5, dimensions=2, sample_sizes=n, **config)[()]["estimate"].tolist()

    explicit_defaults = {
        "kind": "Double",
        "a": "OPTIMAL",
        "b": "1.0",
        "weights": {"beta": [1, 1]},
        "kernel": "Epanechnikov",
    }
    mixture = {
        "family": "normal_mixture",
        "weights": [1.0],
        "means": [[0, -0.0]],
        "covariances": [[[1, 0], [0, 1]]],
    }
    assert simulate_estimates("normal", 0, "double", 1000) == simulate_estimates(
        mixture, {"leading": [0.0]}, explicit_defaults, "1e3"
    )


def test_estimates_are_correlated_only_within_one_sample():
    estimators = {"e": {"kind": "knn", "k": 100, "norm": ["euclidean", {"matrix": [1, 1.1]}]}}
    for sampler in ("local", "full"):
        cells = simulate_cells(
            400, dimensions=2, sample_sizes=[1000, 1001], estimators=estimators, sampler=sampler
        )
        correlations = np.corrcoef([cell["estimate"] for cell in cells.values()])
        assert correlations[0, 1] > 0.9
        assert abs(correlations[0, 2]) < 5 / 20
