"""The stopping rule."""

import json
import math

import numpy as np
import pytest

from scripts.calibrate_stopping import draw_contaminated, draw_normal, measure_coverage
from simstudy.engine.config import StoppingRule
from simstudy.engine.metrics import METRICS, Replicates
from simstudy.engine.run.stopping import evaluate_stopping_rule
from tests.engine.fake_study import assert_datasets_equal


def make_rule(error, max_count=100_000):
    return {"min": 100, "max": max_count, "until": {"bias": {"absolute": error}}}


def test_group_stops_at_first_checkpoint_where_all_cells_meet_target(run, store):
    dataset = run(store, replicates=make_rule(0.03), estimators={"plain": {}, "half": {"fail_every": 2}}).sel(
        n=4
    )
    count = 100
    while not (
        dataset.estimate[:, :count].std("replicate", ddof=1) / np.sqrt([count, count // 2]) <= 0.03
    ).all():
        count = math.ceil(count * 1.25)
    assert dataset.attempted.values.tolist() == [count, count] == dataset.requested.values.tolist()
    assert dataset.sizes["replicate"] == count > 2000
    assert dataset.target_met.all()


def test_tightened_target_matches_run_in_new_store(run, run_in_new_store, store, simulated):
    run(store, replicates=137, n=[1, 2])
    run(store, replicates=make_rule(0.05), n=[1])
    assert_datasets_equal(
        run(store, replicates=make_rule(0.03), n=[1, 2]),
        run_in_new_store(replicates=make_rule(0.03), n=[1, 2]),
    )
    simulated.clear()
    run(store, replicates=make_rule(0.03), n=[1, 2])
    assert not simulated


def test_zero_standard_error_does_not_meet_target(run, store):
    dataset = run(store, replicates=make_rule(0.1, max_count=700), estimators={"never": {"rare": 10}})
    assert (dataset.attempted.item(), dataset.bias_mcse.item(), dataset.target_met.item()) == (700, 0, False)


def test_target_without_standard_error_is_skipped_and_not_met():
    rule = StoppingRule(max=1000, until={"bias": {"absolute": 1}, "mse": {"relative": 1e-9}})
    cell = Replicates({"estimate": np.arange(10.0) / 10}, {"truth": 0, "finite_moments": 2})
    assert evaluate_stopping_rule(rule, METRICS, cell) == (True, False)


@pytest.mark.parametrize(("max_count", "expected"), [(200, 200), (5000, 500), (100_000, 5000)])
def test_default_min_depends_on_max(max_count, expected):
    assert StoppingRule(max=max_count, until={"bias": {"absolute": 1}}).min == expected


def test_removing_explicit_min_restores_default(run, store):
    rule = {"max": 20_000, "until": {"bias": {"absolute": 1}}}
    assert run(store, replicates=rule | {"min": 500}).attempted.item() == 500
    assert run(store, replicates=rule).attempted.item() == 1000


def test_stored_rule_keeps_released_default_min_until_it_changes(run, store):
    rule = {"max": 20_000, "until": {"bias": {"absolute": 1}}}
    run(store, replicates=rule | {"min": 500})
    # Release 0.1.0 stored the same config for the default `min`, and no such attribute.
    metadata = json.loads((store / "zarr.json").read_text())
    del metadata["attributes"]["explicit_min"]
    (store / "zarr.json").write_text(json.dumps(metadata))
    for _ in range(2):
        dataset = run(store, replicates=rule)
        assert dataset.attempted.item() == json.loads(dataset.attrs["config"])["replicates"]["min"] == 500
    assert run(store, replicates=rule | {"max": 30_000}).attempted.item() == 1500


def test_baseline_meets_relative_precision_target(run, store):
    rule = {"max": 2000, "until": {"relative_precision": {"absolute": 10}}}
    dataset = run(store, replicates=rule)
    assert (dataset.attempted.item(), dataset.target_met.item()) == (500, True)


def test_estimator_equal_to_baseline_so_far_does_not_stop():
    rule = StoppingRule(max=1000, until={"relative_precision": {"absolute": 10}})
    baseline = Replicates({"estimate": np.arange(10.0)}, {})
    assert evaluate_stopping_rule(rule, METRICS, Replicates(baseline.outputs, {}, baseline)) == (False, False)


def test_intervals_have_nominal_coverage_after_stopping():
    rule, run_count = StoppingRule(max=10_000, until={"mse": {"relative": 0.05}}), 4000
    tolerance = 5 * math.sqrt(0.95 * 0.05 / run_count)
    assert abs(measure_coverage(draw_normal, rule, 1, run_count) - 0.95) < tolerance
    assert abs(measure_coverage(draw_normal, rule, 1.04, run_count) - 0.95) > tolerance


def test_default_min_covers_mse_with_rare_outliers():
    rule = {"max": 100_000, "until": {"mse": {"relative": 0.1}}}
    assert measure_coverage(draw_contaminated, StoppingRule(**rule), 10.999, 300) >= 0.85
    assert measure_coverage(draw_contaminated, StoppingRule(**rule, min=500), 10.999, 100) < 0.5
