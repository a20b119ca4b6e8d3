"""Repeated runs compute only the missing replicates, and never lose or mix stored ones."""

import json

import numpy as np
import pytest
import xarray

from simstudy.engine.cluster.options import ClusterOptions
from simstudy.engine.errors import Refusal
from simstudy.engine.run import forecast, sizing
from simstudy.engine.run.status import read_status
from simstudy.engine.store import open_dataset
from tests.engine import fake_study
from tests.engine.fake_study import assert_datasets_equal

TWO_ESTIMATORS = {"plain": {}, "shifted": {"shift": 1, "fail_every": 7}}


def count_replicates(simulated):
    return sum(len(replicates) for _, replicates in simulated)


def test_run_stores_simulator_outputs_and_incidents(run, store):
    dataset = run(store, replicates=3000, estimators=TWO_ESTIMATORS).sel(n=4)
    expected = fake_study.generate_noise(dataset.draw.values[0], range(3000))
    np.testing.assert_array_equal(dataset.estimate.sel(estimator="plain"), expected)
    shifted = dataset.sel(estimator="shifted")
    np.testing.assert_array_equal(shifted.estimate, np.where(np.arange(3000) % 7, expected + 1, np.nan))
    assert (shifted.attempted, shifted.completed, shifted.failed) == (3000, 2571, 429)
    (group,) = json.loads(shifted.incidents.item())["groups"]
    assert (group["message"], group["count"], group["replicate"]) == ("ValueError: bad 0", 429, 0)


def test_results_are_independent_of_workers_and_batching(run_in_new_store, store, monkeypatch):
    config = {"replicates": 1500, "n": [1, 2], "estimators": {**TWO_ESTIMATORS, "late": {"extra_from": 1200}}}
    expected = run_in_new_store(**config)
    monkeypatch.setattr(sizing, "TASK_VALUES", 200)
    assert_datasets_equal(fake_study.run_study(store, cluster_options=ClusterOptions(1), **config), expected)
    assert_datasets_equal(run_in_new_store(**config, payload_bytes=100_000), expected)


def test_extension_computes_only_missing_replicates(run, run_in_new_store, store, simulated):
    run(store, replicates=1000, n=[8])
    larger = {
        "replicates": 2500,
        "n": [2.5, 8],
        "estimators": TWO_ESTIMATORS,
        "metrics": ["mse", "bias", "variance"],
    }
    simulated.clear()
    extended = run(store, **larger)
    assert count_replicates(simulated) == 4 * 2500 - 1000 + 1  # one stored replicate is verified
    assert_datasets_equal(extended, run_in_new_store(**larger))


def test_smaller_request_keeps_results_and_starts_no_cluster(run, store):
    before = run(store, replicates=300, n=[1, 2], estimators=TWO_ESTIMATORS)
    less = {
        "replicates": 10,
        "n": [2],
        "metrics": ["bias"],
        "estimators": TWO_ESTIMATORS,
        "skip": ["shifted"],
    }
    assert_datasets_equal(
        fake_study.run_study(store, cluster_options=ClusterOptions(client="never used"), **less), before
    )


def test_run_resets_requested_when_replicates_is_lowered(run, store):
    slow = {"plain": {"sleep": 0.001}}
    stopped = run(store, replicates=1_000_000, estimators=slow, max_seconds=0.5)
    assert read_status(store, {}).state == "stopped"
    count = max(stopped.attempted.item(), 5)
    assert run(store, replicates=5, estimators=slow).sizes["replicate"] == count
    assert (read_status(store, {}).state, read_status(store, {}).requested) == ("complete", count)


def test_axis_labels_widen_from_integers_to_strings(run, store):
    first = run(store, replicates=10, n=[1])
    run(store, replicates=10, n=[1.0, 0.5])
    mixed = run(store, replicates=10, n=["auto", 1])
    assert mixed.n.values.tolist() == ["1", "0.5", "auto"]
    np.testing.assert_array_equal(mixed.estimate[0], first.estimate[0])


def test_new_axis_assigns_stored_cells_to_implied_label(run, run_in_new_store, store, simulated):
    run(store, replicates=1500, n=[1, 2], estimators=TWO_ESTIMATORS)
    wider = {"replicates": 1500, "n": [1, 2], "scenario": ["other", "base"], "estimators": TWO_ESTIMATORS}
    simulated.clear()
    extended = run(store, **wider)
    assert count_replicates(simulated) == 4 * 1500 + len(TWO_ESTIMATORS)
    assert_datasets_equal(extended, run_in_new_store(**wider))
    with pytest.raises(Refusal, match="has the axis 'scenario'"):
        run(store, replicates=10)


def test_renamed_label_keeps_replicates(run, run_in_new_store, store, simulated):
    run(store, replicates=200, estimators=TWO_ESTIMATORS)
    swept = {"plain": {}, "s[shift=1]": TWO_ESTIMATORS["shifted"], "s[shift=2]": {"shift": 2}}
    simulated.clear()
    renamed = run(store, replicates=200, estimators=swept)
    assert count_replicates(simulated) == 200 + len(TWO_ESTIMATORS)
    assert_datasets_equal(renamed, run_in_new_store(replicates=200, estimators=swept))


def test_changed_definition_raises_unless_redo(run, run_in_new_store, store, simulated):
    before = run(store, replicates=200, n=[1, 2], estimators=TWO_ESTIMATORS)
    changed = {"replicates": 100, "n": [1], "estimators": {"plain": {}, "shifted": {"shift": 2}}}
    with pytest.raises(
        Refusal, match=r"estimator shifted: fail_every was 7, is now not given; shift was 1, is now 2"
    ):
        run(store, **changed)
    with pytest.raises(Refusal, match="seed was 1, is now 2"):
        run(store, replicates=200, seed=2)
    assert forecast.forecast_run(fake_study.FakeStudy(**changed), store).redo_discards == 400
    open_snapshot = open_dataset(store)
    assert_datasets_equal(open_dataset(store), before)
    simulated.clear()
    redone = run(store, redo=True, **changed)
    assert count_replicates(simulated) == 100 + 1
    assert redone.attempted.values.tolist() == [[200, 100], [200, 0]]
    assert redone.estimate.sel(n=2, estimator="shifted").isnull().all()
    cell = {"n": [1], "estimator": ["shifted"], "replicate": slice(0, 99)}
    assert_datasets_equal(redone.sel(cell), run_in_new_store(**changed).sel(cell))
    with pytest.raises(Refusal, match="redone after it was opened"):
        open_snapshot.estimate.load()


def test_changed_truth_recomputes_only_metrics(run, run_in_new_store, store, simulated):
    run(store, replicates=200)
    simulated.clear()
    moved = run(store, replicates=200, truth=5)
    assert not simulated
    assert_datasets_equal(moved, run_in_new_store(replicates=200, truth=5))


def test_paired_metric_updates_when_baseline_grows(run, store):
    both = {"plain": {}, "other": {"shift": 1}}
    run(store, replicates=50, estimators=both, metrics=["pairs"])
    ahead = run(store, replicates=80, estimators=both, metrics=["pairs"], skip=["plain"])
    assert ahead.pairs.sel(estimator="other") == 50
    caught_up = run(store, replicates=80, estimators=both, metrics=["pairs"])
    assert caught_up.pairs.sel(estimator="other") == 80


def test_dropped_metric_is_kept_until_stale(run, store):
    run(store, replicates=50, metrics=["pairs"])
    assert run(store, replicates=50, metrics=["bias"]).pairs.item() == 50
    grown = run(store, replicates=60, metrics=["bias"])
    assert np.isnan(grown.pairs.item())
    assert "no longer in the config" in grown.note.item()
    assert run(store, replicates=60, metrics=["pairs"]).pairs.item() == 60


def test_cells_without_replicates_have_notes(run, store):
    run(store, replicates=10, n=[1], estimators={"plain": {}, "gone": {"shift": 3}})
    estimators = {"plain": {}, "none": {"absent": True}, "out": {"shift": 1}}
    notes = run(store, replicates=10, n=[2], estimators=estimators, skip=["out"]).note.sel(n=2)
    omitted_note = "the config does not ask for this cell"
    assert notes.values.tolist() == ["", omitted_note, "it does not exist", "excluded"]


def test_upgrade_requires_reproducible_replicates(run, run_in_new_store, store):
    before = run(store, replicates=100)
    with pytest.raises(
        Refusal, match=r"(?s)change of versions.*n=4, estimator=plain: estimate of replicate 0 was"
    ):
        run(store, replicates=200, libraries=["scipy"], drift=1e-6)
    assert_datasets_equal(open_dataset(store), before)
    assert run(store, replicates=200, libraries=["scipy"], drift=1e-14).attempted == 200
    redone = run(store, replicates=50, libraries=["pandas"], drift=1, redo=True)
    assert_datasets_equal(redone, run_in_new_store(replicates=50, drift=1))


def test_code_edit_raises_unless_accepted_by_replay(run, store):
    run(store, replicates=100, n=[1, 2])
    edited = {"replicates": 100, "code": {"plain": "new"}}
    with pytest.raises(Refusal, match=r"(?s)estimator plain: edited: f.*--accept-edit"):
        run(store, n=[1], **edited)
    with pytest.raises(Refusal, match="after the edit"):
        run(store, n=[1], accept_edit=True, drift=1, **edited)
    accepted = run(store, n=[1], accept_edit=True, **edited)
    assert json.loads(accepted.runs)[-1]["accepted_edits"] == ["estimator plain: edited: f"]
    # The cell that the config omitted is verified when it is next requested.
    with pytest.raises(Refusal, match=r"(?s)after the edit.*n=2"):
        run(store, n=[1, 2], drift=1, **edited)


def test_always_failing_estimator_raises_before_store_is_created(run, store):
    with pytest.raises(Refusal, match=r"(?s)broken failed in every replicate.*Traceback"):
        run(
            store,
            replicates=10,
            n=[1, 2],
            processes=True,
            estimators={"plain": {}, "broken": {"fail_every": 1}},
        )
    assert not store.exists()
    sometimes = run(store, replicates=10, processes=True, estimators={"flaky": {"fail_every": 2}})
    assert sometimes.failed == 5


@pytest.mark.filterwarnings("error")
def test_open_zarr_matches_open_dataset_without_warnings(run, store):
    run(store, replicates=10)
    dataset = run(store, replicates=2000, n=[4, 5], estimators=TWO_ESTIMATORS)
    xarray.testing.assert_identical(xarray.open_zarr(store).load(), dataset)
    assert all({"long_name", "role"} <= set(variable.attrs) for variable in dataset.data_vars.values())


def test_forecast_counts_work_and_writes_nothing(run, store):
    config = {"replicates": 500, "n": [1, 2], "estimators": {"plain": {}, "none": {"absent": True}}}
    run_forecast = forecast.forecast_run(fake_study.FakeStudy(**config), store)
    assert (run_forecast.cells, run_forecast.replicates_left, store.exists()) == (4, 1000, False)
    assert run_forecast.not_applicable == {
        "it does not exist": ["n=1, estimator=none", "n=2, estimator=none"]
    }
    run(store, **{**config, "replicates": 100})
    assert forecast.forecast_run(fake_study.FakeStudy(**config), store).replicates_left == 800
