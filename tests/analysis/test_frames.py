"""`summarise` on data frames as other programs write them."""

import numpy as np
import pandas as pd
import pytest

import simstudy


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    frame = pd.MultiIndex.from_product(
        [[0.2, 0.7], [1.0, 2.0], range(30)], names=["x", "estimator", "replicate"]
    ).to_frame(index=False)
    return frame.assign(estimate=rng.normal(size=120), se=rng.uniform(0.5, 1.5, 120))


def compute_bias(frame, **options):
    return simstudy.summarise(frame, **{"truth": 0, "by": "x"} | options).frame()["bias"].tolist()


@pytest.mark.parametrize(
    "name", ["baseline", "method", "level", "truth", "df", "variance", "coverage", "failed", "note", "draw"]
)
def test_by_accepts_names_of_variables(frame, name):
    expected = simstudy.summarise(frame, truth=0, by="x")
    results = simstudy.summarise(frame.rename(columns={"x": name}), truth=0, by=name)
    actual = results.frame()
    assert actual[name].tolist() == [0.2, 0.2, 0.7, 0.7]
    for metric in ("bias", "relative_precision", "coverage"):
        assert actual[metric + "_" * (metric == name)].equals(expected.frame()[metric])
    assert "0.7" in results.summary(keep="se<1.4")
    assert results.compare(1).frame["difference"].equals(expected.compare(1).frame["difference"])


@pytest.mark.parametrize("dtype", ["float32", "Float32"])
def test_float32_labels_can_be_selected(frame, dtype):
    results = simstudy.summarise(frame.astype({"x": dtype}), truth=0, by="x")
    assert results.select(x=0.2).frame()["x"].tolist() == [0.2, 0.2]


def test_baseline_matches_numeric_code(frame):
    gains = simstudy.summarise(frame, by="x", baseline=2).frame()["relative_precision"]
    assert (gains == 0).tolist() == [False, True, False, True]


def test_missing_value_in_by_is_a_label(frame):
    results = simstudy.summarise(frame.assign(x=frame.x.where(frame.x > 0.5)), truth=0, by="x")
    assert results.select(x="missing").frame()["bias"].tolist() == compute_bias(frame)[:2]


def test_several_columns_identify_estimator(frame):
    results = simstudy.summarise(frame, truth=0, estimator=["estimator", "x"], baseline=(2, 0.7)).frame()
    assert results["estimator"].tolist() == ["1:0.2", "2:0.2", "1:0.7", "2:0.7"]
    assert results["bias"].tolist() == compute_bias(frame)
    assert results["relative_precision"].iloc[-1] == 0


def test_index_levels_serve_as_columns(frame):
    assert compute_bias(frame.set_index("x")) == compute_bias(frame)


@pytest.mark.parametrize("estimate", [["estimate1", "estimate2"], {"a": "estimate1", "b": "estimate2"}])
def test_wide_frame_equals_long_frame(frame, estimate):
    wide = frame.pivot(index=["x", "replicate"], columns="estimator")
    wide.columns = [f"{name}{code:.0f}" for name, code in wide.columns]
    wide = wide.reset_index().drop(columns="replicate")
    actual = simstudy.summarise(wide, truth=0, by="x", estimate=estimate, se=["se1", "se2"]).frame()
    expected = simstudy.summarise(frame, truth=0, by="x").frame()
    assert actual["estimator"].tolist() == list(estimate) * 2
    pd.testing.assert_frame_equal(actual.drop(columns="estimator"), expected.drop(columns="estimator"))
    with pytest.raises(simstudy.InvalidArgumentError, match="se must have a column for each"):
        simstudy.summarise(wide, by="x", estimate=estimate, se=["se1"])


def test_truth_that_varies_is_each_replicates_own(frame):
    shifted = frame.assign(truth=frame.replicate, estimate=frame.estimate + frame.replicate)
    actual, expected = (
        simstudy.summarise(shifted, by="x").frame(),
        simstudy.summarise(frame, truth=0, by="x").frame(),
    )
    assert actual["truth"].tolist() == [14.5] * 4
    pd.testing.assert_frame_equal(actual.drop(columns="truth"), expected.drop(columns="truth"))
    with pytest.raises(simstudy.InvalidArgumentError, match="varies within a cell"):
        simstudy.summarise(shifted.drop(columns="replicate"), by="x")


def test_metrics_may_name_further_columns(frame):
    losses = frame.rename(columns={"estimate": "loss"}).drop(columns="se")
    assert simstudy.summarise(losses, by="x", metrics="loss").frame()["mean_loss"].tolist() == compute_bias(
        frame
    )


def test_estimands_share_their_replicates(frame):
    doubled = pd.concat([frame.assign(estimand=name) for name in "ab"])
    average = simstudy.summarise(doubled, truth=0, by=["estimand", "x"]).frame(average="estimand")
    expected = simstudy.summarise(frame, truth=0, by="x").frame()
    assert average["bias_mcse"].tolist() == pytest.approx(expected["bias_mcse"].tolist())
