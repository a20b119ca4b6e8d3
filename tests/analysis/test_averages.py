"""Averages over estimands, and paired comparisons of metrics that are not means."""

import math

import numpy as np
import pytest

from simstudy import InvalidArgumentError, Results
from tests.analysis.datasets import build_dataset, build_density_results

COUNT = 400


def build_results(estimate, **variables):
    axes = {"estimand": [f"beta[{index}]" for index in range(len(estimate))], "estimator": ["a", "b"]}
    return Results(build_dataset(axes, estimate, **{"draw": "shared"} | variables))


@pytest.fixture
def estimate():
    rng = np.random.default_rng(0)
    return rng.normal(size=COUNT) + rng.normal(size=(5, 2, COUNT)) / 2


def test_average_equals_mean_of_replicate_averages(estimate):
    losses, results = np.square(estimate).mean(axis=0), build_results(estimate)
    frame = results.frame(average="estimand")
    assert frame["estimand"].tolist() == ["average of 5"] * 2
    assert frame["mse"].tolist() == pytest.approx(losses.mean(axis=1))
    assert frame["mse_mcse"].tolist() == pytest.approx(losses.std(axis=1, ddof=1) / math.sqrt(COUNT))
    row = results.compare("a", metrics="mse", average="estimand").frame.iloc[0]
    assert row["difference"] == pytest.approx(np.diff(losses, axis=0).mean())
    assert row["difference_mcse"] == pytest.approx(np.diff(losses, axis=0).std(ddof=1) / math.sqrt(COUNT))


def test_average_of_independent_estimands_adds_variances(estimate):
    results = build_results(estimate, draw=np.array(list("vwxyz"))[:, None])
    errors = results.dataset["bias_mcse"].values
    assert results.frame(average="estimand")["bias_mcse"].tolist() == pytest.approx(
        np.linalg.norm(errors, axis=0) / 5
    )


def test_average_is_missing_if_an_estimand_has_no_value(estimate):
    results = build_results(estimate, truth=np.array([0.0, 1, 1, 1, 1])[:, None])
    frame = results.frame(metrics="relative_bias", average="estimand")
    assert frame["relative_bias"].isna().all()
    assert "4 of 5 estimands" in frame["note"][0]


def test_average_raises_for_other_axes(estimate):
    with pytest.raises(InvalidArgumentError, match="average must be 'estimand'"):
        build_results(estimate).summary(average="estimator")


def test_average_applies_to_points_of_density_study():
    assert "average of 1" in build_density_results(20).summary(average="estimand", keep="estimate>0")


@pytest.mark.parametrize("metric", ["median", "median_bias"])
def test_paired_median_error_matches_normal_theory(metric):
    count, correlation = 4000, 0.8
    estimate = np.random.default_rng(0).multivariate_normal(
        [0, 0], [[1, correlation], [correlation, 1]], (10, count)
    )
    rows = build_results(estimate.transpose(0, 2, 1)).compare("a", metrics=metric).frame
    # The medians have variance π / 2m and covariance arcsin(ρ) / m. One bootstrap error is within about 15%.
    expected = math.sqrt((math.pi - 2 * math.asin(correlation)) / count)
    assert rows["difference_mcse"].mean() == pytest.approx(expected, rel=0.24)


def test_compare_relative_precision_uses_its_own_baseline():
    estimate = np.random.default_rng(0).normal(size=(3, COUNT))
    results = Results(
        build_dataset({"estimator": list("abc")}, estimate, ["relative_precision"], baseline="a")
    )
    [difference] = results.compare("b", {"estimator": "c"}).frame["difference"]
    variances = estimate.var(axis=1)
    assert difference == pytest.approx(variances[0] / variances[2] - variances[0] / variances[1])
