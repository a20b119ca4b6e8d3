"""Differences and ratios against a baseline estimator."""

import numpy as np
import pytest

from simstudy.analysis import Results
from simstudy.engine.errors import InvalidArgumentError
from tests.analysis.datasets import build_dataset, build_density_results


def simulate_pairs(study_count, count, shared=True, skewed=False):
    """Two estimators of 0 with correlation 0.9: variances 1 and 1.44, biases 0 and 0.3."""
    rng = np.random.default_rng(1)
    draw = (lambda size: rng.standard_gamma(4, size) / 2 - 2) if skewed else rng.standard_normal
    common, noise, independent = draw((3, study_count, count))
    comparator = 0.3 + 1.2 * (0.9 * (common if shared else independent) + np.sqrt(0.19) * noise)
    return {"study": range(study_count), "estimator": ["base", "comparator"]}, np.stack(
        [common, comparator], axis=1
    )


def compute_z_scores(frame, metric, column, target):
    rows = frame[frame["metric"] == metric]
    return (rows[column] - target) / rows[f"{column}_mcse"]


@pytest.mark.parametrize(("shared", "skewed"), [(True, False), (True, True), (False, False)])
def test_compare_intervals_have_nominal_coverage(shared, skewed):
    study_count = 1000
    draws = {} if shared else {"draw": ["one", "other"]}
    results = Results(build_dataset(*simulate_pairs(study_count, 500, shared, skewed), metrics=(), **draws))
    frame = results.compare("base", metrics="bias,variance,mse,empirical_se", format="csv").frame
    assert set(frame["paired"]) == {shared}
    targets = [("bias", "difference", 0.3), ("variance", "ratio", 1.44), ("empirical_se", "difference", 0.2)]
    for target in [*targets, ("mse", "difference", 0.53), ("mse", "ratio", 1.53)]:
        covered = (compute_z_scores(frame, *target).abs() < 1.96).mean()
        assert abs(covered - 0.95) < 5 * np.sqrt(0.95 * 0.05 / study_count), target


def test_compare_overcovers_when_paired_samples_are_marked_independent():
    results = Results(build_dataset(*simulate_pairs(1000, 200), metrics=(), draw=""))
    frame = results.compare("base", metrics="mse", format="csv").frame
    assert (compute_z_scores(frame, "mse", "difference", 0.53).abs() < 1.96).mean() > 0.95 + 5 * np.sqrt(
        0.95 * 0.05 / 1000
    )


def test_compare_uses_only_complete_pairs():
    axes, estimate = simulate_pairs(1, 100)
    estimate[0, 0, :5] = estimate[0, 1, 3:9] = np.nan
    row = (
        Results(build_dataset(axes, estimate, attempted=[100, 80]))
        .compare("base", metrics="mse")
        .frame.iloc[0]
    )
    differences = np.square(estimate[0, 1, 9:80]) - np.square(estimate[0, 0, 9:80])
    assert row["replicates"] == 71
    assert [row["difference"], row["difference_mcse"]] == pytest.approx(
        [differences.mean(), differences.std(ddof=1) / np.sqrt(71)]
    )


def test_compare_truth_error_cancels_in_bias_but_not_in_mse():
    exact, simulated = (
        Results(build_dataset(*simulate_pairs(1, 400), truth_mcse=error))
        .compare("base")
        .frame.set_index("metric")
        for error in (0, 0.2)
    )
    assert simulated["difference_mcse"]["bias"] == pytest.approx(exact["difference_mcse"]["bias"])
    added = 2 * exact["difference"]["bias"] * 0.2
    assert simulated["difference_mcse"]["mse"] == pytest.approx(
        np.hypot(exact["difference_mcse"]["mse"], added)
    )


def test_compare_omits_mcse_when_moment_is_infinite():
    frame = Results(build_dataset(*simulate_pairs(1, 100), finite_moments=[9, 3])).compare("base").frame
    assert frame["difference_mcse"].isna().tolist() == [False, True, True]


def test_compare_finds_baseline_outside_selection():
    frame = build_density_results(50).compare("knn", {"estimator": "kde", "p": 1}, "mse").frame
    assert frame["ratio"].tolist() == pytest.approx([0.7] * 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"baseline": "knn"}, "baseline = knn matches several"),
        ({"baseline": "kdf"}, "did you mean kde"),
        ({"baseline": "kde", "where": {"estimator": "kde"}}, "no other estimator"),
    ],
)
def test_compare_raises_for_invalid_arguments(arguments, message):
    results = Results(build_dataset({"estimator": ["knn[a=1]", "knn[a=2]", "kde"]}, np.ones((3, 5))))
    with pytest.raises(InvalidArgumentError, match=message):
        results.compare(**arguments)


def test_compare_keeps_both_levels_of_boolean_factor():
    axes, estimate = simulate_pairs(2, 50)
    results = Results(
        build_dataset({"flag": [False, True], "estimator": axes["estimator"]}, estimate, baseline="base")
    )
    assert results.compare("base", metrics="bias").frame["flag"].tolist() == [False, True]
    row = results.compare("base", {"flag": False}, "bias").frame.iloc[0]
    assert row["difference"] == pytest.approx(np.diff(estimate[0].mean(1)).item())
    assert results.frame(metrics="relative_precision")["flag"].tolist() == [False, False, True, True]
