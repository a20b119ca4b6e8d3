"""The mean and the median of any output, through a run."""

import math

import numpy as np
import pytest

import simstudy
from simstudy.engine.metrics import Replicates, evaluate_metric, find_metric

SOURCE = """
def small(data):
    return {"test_mse": np.square(data).mean(), "FDR": float(data[0] > 0), "seconds": data[1]}

def large(data):
    return {"test_mse": np.square(data).mean() + 1 + data[0] / 10, "FDR": 1.0, "seconds": data[1]}

def draw_shifted(rng, mean):
    return rng.normal(mean, size=5)

def with_median(data):
    return {"estimate": data.mean(), "median": data.max()}
"""


def evaluate_summary(name, values):
    return evaluate_metric(find_metric(name, {}), Replicates({"x": np.array(values, float)}, {}))


def test_summaries_need_no_estimate_or_truth(make_config):
    rule = {"min": 40, "max": 4000, "until": {"mean_FDR": {"absolute": 0.04}}}
    metrics = [{"mean": ["test_mse", "seconds"]}, {"median": "test_mse"}]
    config = make_config(SOURCE, ["small", "large"], truth=None, metrics=metrics, replicates=rule)
    config["replicates"]["max"] = 200
    results = simstudy.run(config, workers=1, quiet=True)
    losses, frame = results.dataset["test_mse"].values[0], results.frame()
    assert frame["mean_test_mse"].tolist() == pytest.approx(losses.mean(axis=1))
    assert frame["mean_test_mse_mcse"].tolist() == pytest.approx(losses.std(axis=1, ddof=1) / math.sqrt(200))
    assert frame["median_test_mse"].tolist() == pytest.approx(np.median(losses, axis=1))
    assert frame["mean_FDR_count"].tolist() == [200, 200]
    assert results.dataset["target_met"].values.ravel().tolist() == [True, False]
    # The store's own `mean_seconds` is the running time.
    assert frame["mean_seconds_"][0] == pytest.approx(results.dataset["seconds"].values[0, 0].mean())
    assert results.frame(metrics="test_mse")["mean_test_mse"].equals(frame["mean_test_mse"])
    row = results.compare("small", metrics="test_mse").frame.iloc[0]
    assert row["difference_mcse"] == pytest.approx(np.diff(losses, axis=0).std(ddof=1) / math.sqrt(200))
    assert results.plot("lollipop", metric="median_FDR").axes
    assert "mean test MSE" in results.report("report.html").read_text()


def test_user_names_displace_summaries_in_new_and_extended_stores(make_config):
    keys = {"factors": {"mean": [0, 3]}, "generate": "m.py:draw_shifted", "metrics": ["mean", "median"]}
    first = simstudy.run(make_config(SOURCE, **keys), workers=1, quiet=True).frame()
    assert first["mean"].tolist() == [0, 3]
    assert first["mean_"].tolist() == pytest.approx([0, 3], abs=0.35)
    results = simstudy.run(make_config(SOURCE, ["mean", "with_median"], **keys), workers=1, quiet=True)
    frame = results.frame()
    assert frame["median_"].tolist() == first["median"].repeat(2).tolist()
    assert frame["median__count"].tolist() == [40] * 4
    assert "mean_" in results.frame(metrics="mean")
    assert "mean_median" in results.frame(metrics="median")


def test_misspelt_output_raises_and_keeps_replicates(make_config):
    with pytest.raises(simstudy.UserCodeError, match=r"output tset_mse.*test_mse"):
        simstudy.run(make_config(SOURCE, ["small"], metrics={"mean": "tset_mse"}), workers=1, quiet=True)
    config = make_config(SOURCE, ["small"], metrics={"mean": "test_mse"})
    assert "tset" not in simstudy.run(config, workers=1, quiet=True).summary()


@pytest.mark.parametrize("entry", ["m.py:mean", {"mean": "m.py:mean"}, {"mean": {"use": "m.py:mean"}}])
def test_user_metric_may_be_named_mean(make_harness, entry):
    [metric] = make_harness(metrics=[entry]).study.metrics
    assert (metric.name, metric.summarised_output) == ("mean", None)


def test_infinite_values_are_not_omitted():
    assert evaluate_summary("mean_x", [1, 2, math.inf]).note == "some values are infinite"
    median = evaluate_summary("median_x", [1, 2, math.inf, math.nan])
    assert (median.value, median.count) == (2, 3)


def test_median_standard_error_matches_normal_theory():
    median = evaluate_summary("median_x", np.random.default_rng(0).standard_normal(100_000))
    # The estimate rests on 620 spacings, so its relative error is 4%.
    assert median.mcse == pytest.approx(math.sqrt(math.pi / 2 / 100_000), rel=0.2)
