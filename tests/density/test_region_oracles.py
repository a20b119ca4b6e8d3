"""The oracles on a region, `box: auto`, sweeps over a catalogue, and the default node counts."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from simstudy.density.config.densities import load_catalogue
from simstudy.engine.errors import ConfigError
from tests.density.support import compute_z_score, create_study, simulate_cells, simulate_single_cell

AUTO = {"dimensions": 1, "sample_sizes": 100, "regions": {"r": {"box": "auto"}}}
GAUSSIAN = {"kind": "kernel", "kernel": "gaussian"}


def select_marron_wand(number):
    return {"f": {"family": "marron_wand", "number": number}}


def compute_closed_form_mise(number, n, bandwidths):
    """Marron and Wand's (1992) formula."""
    mixture = list(load_catalogue("marron_wand").values())[number - 1]
    weights, means, deviations = (np.array(mixture[key]) for key in ("weights", "means", "sds"))

    def compute_overlap(extra):
        variances = np.add.outer(deviations**2, deviations**2) + extra * bandwidths[:, None, None] ** 2
        return weights @ stats.norm.pdf(np.subtract.outer(means, means), scale=np.sqrt(variances)) @ weights

    variance = 1 / (2 * np.sqrt(np.pi) * n * bandwidths)
    return variance + (1 - 1 / n) * compute_overlap(2) - 2 * compute_overlap(1) + compute_overlap(0)


@pytest.mark.parametrize(("number", "n"), [(1, 100), (10, 50), (10, 60), (11, 100)])
def test_optimal_exact_attains_global_minimum_of_closed_form_mise(number, n):
    # The claw's global minimum moves from the wide to the narrow local minimum near n = 54.
    estimators = {"e": GAUSSIAN | {"a": "optimal_exact"}}
    cell = simulate_single_cell(
        **AUTO | {"sample_sizes": n}, densities=select_marron_wand(number), estimators=estimators
    )
    bandwidths = np.geomspace(0.02, 1, 3000)
    mise = compute_closed_form_mise(number, n, bandwidths)
    assert cell["bandwidth"] == pytest.approx(bandwidths[mise.argmin()], rel=5e-3)
    assert cell["mise_exact"] == pytest.approx(mise.min(), rel=1e-3)


def test_mise_on_interval_matches_closed_form():
    estimators = {"e": GAUSSIAN | {"bandwidth": 0.1}}
    cell = simulate_single_cell(**AUTO, densities=select_marron_wand(11), estimators=estimators)
    mise = cell.plan.estimator.compute_mise_on_interval(cell.plan.sample.density, cell.plan.region)
    assert mise == pytest.approx(cell["mise_exact"], rel=1e-6)


def test_optimal_notes_ratio_to_least_mise():
    estimators = {"asymptotic": "kernel", "exact": {"kind": "kernel", "a": "optimal_exact"}}
    cells = simulate_cells(300, **AUTO, densities=select_marron_wand(11), estimators=estimators)
    assert "only asymptotically optimal: its exact MISE is 10 times" in cells["asymptotic"].note
    plan = cells["exact"].plan
    least_mise = plan.estimator.compute_mise_on_interval(plan.sample.density, plan.region)
    assert abs(compute_z_score(cells["exact"]["ise"], least_mise)) < 5
    assert abs(compute_z_score(cells["asymptotic"]["ise"], 10 * least_mise)) < 5
    assert "asymptotically" not in simulate_single_cell(**AUTO, estimators={"e": "kernel"}).note


@pytest.mark.parametrize(
    ("options", "key", "values", "number"),
    [
        (GAUSSIAN, "bandwidth", np.geomspace(0.02, 1, 40).tolist(), 10),
        ({"kind": "kernel"}, "bandwidth", np.geomspace(0.05, 3, 40).tolist(), 1),
        ({"kind": "knn"}, "k", list(range(3, 101, 4)), 10),
    ],
)
def test_optimal_ise_is_at_most_ise_of_any_fixed_smoothing(options, key, values, number):
    estimators = {"best": options | {"a": "optimal_ise"}, "fixed": options | {key: values}}
    config = AUTO | {"regions": {"r": {"box": [-3, 3], "nodes": 512}}}
    cells = simulate_cells(10, **config, densities=select_marron_wand(number), estimators=estimators)
    best = cells.pop("best")
    ratios = best["ise"] / np.min([cell["ise"] for cell in cells.values()], axis=0)
    assert best["oracle"] and np.ptp(best[f"selected_{key}"]) > 0
    assert ratios.max() < 1.001 and np.median(ratios) > 0.95


@pytest.mark.parametrize(
    ("config", "estimator", "note"),
    [
        ({"dimensions": 1, "sample_sizes": 100}, GAUSSIAN | {"a": "optimal_ise"}, "requires a region"),
        (AUTO, {"kind": "knn", "a": "optimal_exact"}, "requires kind: kernel"),
        (AUTO | {"densities": {"f": {"family": "student_t", "df": 1}}}, "kernel", "cannot resolve the box"),
        (AUTO | {"densities": {"f": {"family": "scipy", "name": "cauchy"}}}, "knn", "cannot resolve the box"),
        (AUTO | {"regions": {"r": {"box": [-1e7, 1e7]}}}, "kernel", "cannot resolve the box"),
    ],
)
def test_prepare_unsupported_region_cell_sets_note(config, estimator, note):
    cell = simulate_single_cell(**config, estimators={"e": estimator})
    assert cell.plan is None and note in cell.note


@pytest.mark.parametrize(
    ("density", "p", "marginal"),
    [
        ("normal", 1, stats.norm()),
        ({"family": "normal", "mean": 1e4, "covariance": 1e-6}, 2, stats.norm(1e4, 1e-3)),
        ({"family": "student_t", "df": 5}, 1, stats.t(5)),
        ({"family": "scipy", "name": "gamma", "a": 3}, 1, stats.gamma(3)),
        ({"use": stats.logistic()}, 1, stats.logistic()),
    ],
)
def test_automatic_box_omits_at_most_one_millionth(density, p, marginal):
    cell = simulate_single_cell(
        **AUTO | {"dimensions": p}, densities={"f": density}, estimators={"e": {"kind": "knn", "k": 20}}
    )
    low, high = np.transpose(json.loads(cell["box"]))
    assert 1e-8 < (marginal.cdf(low) + marginal.sf(high)).sum() <= 1e-6


def test_automatic_box_of_uniform_density_is_its_support():
    cell = simulate_single_cell(**AUTO, densities={"f": {"family": "uniform", "box": [0.1, 0.7]}})
    assert cell["box"] == "[[0.1, 0.7]]"


def test_box_that_omits_much_mass_sets_note():
    cells = simulate_cells(**AUTO | {"regions": {"narrow": {"box": [-1, 1]}, "wide": {"box": [-2, 2]}}})
    assert "holds only 68% of the mass" in cells["narrow"].note and "mass" not in cells["wide"].note


def test_catalogue_sweep_has_labels_and_streams_of_single_entries():
    config = {"dimensions": 1, "sample_sizes": 50, "estimators": {"e": {"kind": "knn", "k": 5}}}
    study = create_study(**config, densities=select_marron_wand("all"))
    assert study.build_design(None).axes["density"].labels == [f"f[number={i}]" for i in range(1, 16)]
    swept = simulate_cells(3, **config, densities=select_marron_wand([2, 10]))["f[number=10]"]
    single = simulate_single_cell(3, **config, densities=select_marron_wand(10))
    np.testing.assert_array_equal(swept["estimate"], single["estimate"])


@pytest.mark.parametrize("selection", [[], [1, 1], [1, 16], [[1]]])
def test_catalogue_sweep_rejects_invalid_list(selection):
    with pytest.raises(ConfigError, match="number"):
        create_study(dimensions=1, sample_sizes=50, densities=select_marron_wand(selection))


def estimate_with_scipy(sample, points):
    return stats.gaussian_kde(sample.T)(points.T)


@pytest.mark.parametrize("p", [1, 2])
def test_user_estimator_has_node_count_near_builtin(p):
    estimators = {"user": estimate_with_scipy, "builtin": GAUSSIAN}
    cells = simulate_cells(**AUTO | {"dimensions": p}, estimators=estimators)
    assert cells["builtin"]["nodes"] <= cells["user"]["nodes"] <= 4 * cells["builtin"]["nodes"]


def test_region_stored_without_method_keeps_first_release_integration():
    study = create_study(**AUTO | {"regions": {"r": {"box": [-4, 4]}}}, estimators={"e": estimate_with_scipy})
    design = study.build_design(None)
    definitions = {
        scope: value for scope, value in design.definitions.items() if scope.category != "integration"
    }
    plans = [
        study.simulator.prepare_cells(study.list_cells(study.build_design(stored)))[0].plan
        for stored in (design, replace(design, definitions=definitions))
    ]
    assert [(plan.integration, plan.node_count) for plan in plans] == [("fast", 256), ("direct", 2048)]
