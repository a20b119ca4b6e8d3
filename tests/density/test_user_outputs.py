"""Further outputs of user-defined density estimators."""

import time

import numpy as np
import pytest
from scipy import stats

import simstudy
from tests.density.support import create_study, simulate_cells

SIZES = {"dimensions": 1, "sample_sizes": 50}
TARGETS = {"points": {"left": -1, "centre": 0}, "regions": {"r": {"box": [-2, 2]}}}


def estimate_with_outputs(sample, points):
    h = sample.std() / 2
    estimates = stats.norm.pdf(points - sample.T, scale=h).mean(axis=1)
    return {"estimate": estimates, "h": h, "doubled": 2 * estimates, "seconds": time.perf_counter()}


def estimate_from_distances(distances):
    return {"estimate": len(distances) / (100 * distances[-1]), "radius": distances[-1]}


def test_run_stores_outputs_of_sample_function(tmp_path):
    config = {"seed": 1, "replicates": 5, "densities": {"f": "normal"}, **SIZES, **TARGETS}
    config["estimators"] = {"user": estimate_with_outputs, "builtin": "knn"}
    dataset = simstudy.run(config, store=tmp_path / "store.zarr", workers=1).dataset.squeeze()
    user = dataset.sel(estimator="user")
    assert (user["h"] > 0).all() and (user["h"] == user["h"].sel(point="r")).all()
    np.testing.assert_array_equal(user["doubled"], 2 * user["estimate"])
    assert user["doubled"].sel(point="left").notnull().all() and (user["ise"].sel(point="r") > 0).all()
    assert dataset["h"].sel(estimator="builtin").isnull().all()


@pytest.mark.parametrize("sampler", ["local", "full"])
def test_distance_function_outputs_match_estimates(sampler):
    estimators = {"e": {"use": estimate_from_distances, "reach": {"k": 5}}}
    cells = simulate_cells(4, **SIZES, **TARGETS, sampler=sampler, estimators=estimators)
    for label in TARGETS["points"]:
        np.testing.assert_allclose(cells[label]["radius"] * cells[label]["estimate"], 0.05)
    assert sampler == "local" or (cells["r"]["ise"] > 0).all()


def return_extra_output(sample, points, name, size, sign):
    return {"estimate": np.ones(len(points)), name: np.full(size, sign)}


def return_no_estimate(sample, points):
    return {"density": np.ones(len(points))}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "ise"}, "a name that the dataset needs"),
        ({"name": "bandwidth"}, "a name that the dataset needs"),
        ({"name": "h", "size": 3}, "as its h"),
        ({"name": "se", "sign": -1}, "a negative se"),
        (None, 'no "estimate"'),
    ],
)
def test_invalid_output_fails_replicate(options, message):
    entry = {"use": return_extra_output, "size": 1, "sign": 1} | options if options else return_no_estimate
    study = create_study(**SIZES, points=TARGETS["points"], estimators={"e": entry})
    plans = [cell.plan for cell in study.simulator.prepare_cells(study.list_cells(study.build_design(None)))]
    batch = study.simulator.simulate_replicates(plans, range(2))
    assert np.isnan(batch.outputs["estimate"]).all()
    assert len(batch.incidents) == 4 and all(message in incident.message for incident in batch.incidents)
