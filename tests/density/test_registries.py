"""The contract that each entry of the estimator, selector and sampler registries must satisfy."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from simstudy.density import prepare
from simstudy.density.estimators.registry import ESTIMATORS
from simstudy.density.neighbours import NeighbourQuery, NeighbourRows
from simstudy.density.samplers.registry import SAMPLERS
from simstudy.density.selectors.registry import SELECTORS
from tests.density.support import (
    compute_bias_score,
    compute_variance_score,
    compute_z_score,
    create_study,
    simulate_single_cell,
)

SIZES = {"dimensions": 2, "sample_sizes": 400}
REGION = {"regions": {"r": {"box": [-1, 1], "nodes": 16}}}


def prepare_estimator(kind):
    return simulate_single_cell(**SIZES, estimators={"e": {"kind": kind, "a": 1}}).plan.estimator


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_estimator_matches_its_asymptotic_constants(kind):
    # k = 4,000, for which the finite-sample corrections are below one standard error.
    estimators = {"e": {"kind": kind, "a": 4e-7}}
    cell = simulate_single_cell(1000, dimensions=2, sample_sizes=1e15, estimators=estimators)
    assert abs(compute_bias_score(cell, cell["bias_clt"])) < 5
    assert abs(compute_variance_score(cell, cell["variance_clt"])) < 5
    assert abs(compute_variance_score(cell, 1.5 * cell["variance_clt"])) > 5


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_estimator_reads_only_neighbours_in_its_query(kind):
    estimator = prepare_estimator(kind)
    squared = np.sort(np.random.default_rng(1).chisquare(2, (5, 400)), axis=1)
    radii = np.reshape(estimator.query.compute_squared_radii(NeighbourRows(squared.copy())), (-1, 1))
    in_query = (np.arange(400) < estimator.query.count) | (squared <= radii)
    assert not in_query.all()
    actual = estimator.estimate_from_neighbours(NeighbourRows(np.where(in_query, squared, np.inf)))
    assert actual.tolist() == estimator.estimate_from_neighbours(NeighbourRows(squared)).tolist()


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_estimator_is_serializable_and_hashable(kind):
    estimator = prepare_estimator(kind)
    assert {pickle.loads(pickle.dumps(estimator))} == {estimator}
    assert json.loads(json.dumps(estimator.definition)) == estimator.definition


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_estimator_smoothing_option_reproduces_estimates(kind):
    key, value = prepare_estimator(kind).smoothing_option
    expected, actual = (
        simulate_single_cell(5, **SIZES, estimators={"e": {"kind": kind, **smoothing}})["estimate"]
        for smoothing in ({"a": 1}, {key: value})
    )
    assert actual.tolist() == expected.tolist()


@pytest.mark.parametrize("kind", ["knn", "kernel"])
@pytest.mark.parametrize("name", [name for name in SELECTORS if name != "optimal_ise"])
def test_selector_matches_its_declared_properties(name, kind):
    selector = SELECTORS[name]
    cell = simulate_single_cell(3, **SIZES, estimators={"e": {"kind": kind, "a": name}})
    assert cell["oracle"] == selector.is_oracle
    assert cell["sampler"] == ("full" if selector.uses_sample else "local")
    assert ("k" in cell.attributes) != selector.uses_sample
    assert cell.outputs.keys() == {"estimate", *selector.outputs}
    assert np.isfinite(list(cell.outputs.values())).all()


@pytest.mark.parametrize("name", SELECTORS)
def test_selector_on_region_gives_losses_or_note(name):
    cell = simulate_single_cell(2, **SIZES, **REGION, estimators={"e": {"kind": "kernel", "a": name}})
    assert (cell["ise"] > 0).all() if cell.plan else name in cell.note


def draw_kth_distances(name, replicates, query):
    plan = simulate_single_cell(
        **SIZES, sampler=name, estimators={"e": {"kind": "knn", "k": query.count}}
    ).plan
    values = {}
    for batch, neighbours in SAMPLERS[name].draw_neighbours([plan], query, np.array(replicates)):
        assert values.keys().isdisjoint(batch)
        values |= zip(batch, neighbours.find_kth(query.count), strict=True)
    return np.array([values[replicate] for replicate in replicates])


@pytest.mark.parametrize("name", SAMPLERS)
def test_sampler_draws_order_statistic_with_beta_moments(name):
    probabilities = stats.chi2(2).cdf(draw_kth_distances(name, range(3000), NeighbourQuery(20)))
    expected = stats.beta(20, 381)
    assert abs(compute_z_score(probabilities, expected.mean())) < 5
    assert abs(compute_z_score((probabilities - expected.mean()) ** 2, expected.var())) < 5
    assert abs(compute_z_score(probabilities, stats.beta(21, 380).mean())) > 5


@pytest.mark.parametrize("name", SAMPLERS)
def test_sampler_is_independent_of_batching_and_query(name):
    expected = draw_kth_distances(name, range(10), NeighbourQuery(20))[[3, 7]]
    assert draw_kth_distances(name, [3, 7], NeighbourQuery(20, 1.0)).tolist() == expected.tolist()


@pytest.mark.parametrize("name", SAMPLERS)
def test_sampler_supports_region_only_with_full_sample(name):
    cell = simulate_single_cell(**SIZES, **REGION, sampler=name)
    assert (cell.plan is not None) == SAMPLERS[name].draws_full_sample


def select_sampler(stored=None, **config):
    design = create_study(**SIZES, **config).build_design(stored)
    [sampler] = [value for scope, value in design.definitions.items() if scope.category == "sampler"]
    return sampler


# The uniform's distance distribution is known only within its support, which ends at distance 0.5.
@pytest.mark.parametrize(("bandwidth", "expected"), [(0.1, "local"), (0.9, "full")])
def test_auto_sampler_is_selected_without_computing_theory(monkeypatch, bandwidth, expected):
    monkeypatch.delattr(prepare, "compute_asymptotics")
    monkeypatch.delattr(prepare._CellPreparer, "_record_exact_moments")
    config = {"densities": {"f": {"family": "uniform", "box": [-0.5, 0.5]}}}
    assert select_sampler(**config, estimators={"e": {"kind": "kernel", "bandwidth": bandwidth}}) == expected


@pytest.mark.parametrize("name", SAMPLERS)
def test_auto_sampler_keeps_stored_choice(name):
    assert select_sampler(create_study(**SIZES, sampler=name).build_design(None)) == name


def test_new_estimator_selector_and_sampler_need_only_registry_entries():
    # A new interpreter, since the config models are built from the registries at import.
    command = [sys.executable, "-m", "tests.density.example_components"]
    process = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    cells = json.loads(process.stdout)
    assert cells["sampler"]["sampler"] == "sorted_uniforms"
    assert abs(compute_z_score(np.array(cells["sampler"]["estimate"]), 1.0)) < 5
    assert abs(compute_z_score(np.array(cells["sampler"]["estimate"]), 5 / 4)) > 5
    assert cells["selector"]["sampler"] == "full"
    assert cells["selector"]["selected_k"] == cells["expected_k"]
