"""Metrics of a cell whose truth differs between replicates."""

import numpy as np
import pytest

from simstudy.engine.metrics import METRICS, Replicates, evaluate_metric

SHIFT_INVARIANT_METRICS = [
    "bias",
    "variance",
    "mse",
    "rmse",
    "mae",
    "median_bias",
    "empirical_se",
    "model_se_relative_error",
    "coverage",
    "coverage_bias_eliminated",
    "relative_precision",
]


def build_cell(errors, truths=None):
    def build_outputs(values):
        outputs = {"estimate": values, "se": np.ones(len(values))}
        return (
            outputs if truths is None else outputs | {"estimate": values + truths, "replicate_truth": truths}
        )

    attributes = {"truth": 0} if truths is None else {}
    baseline = Replicates(build_outputs(errors + np.sin(9 * errors)), attributes)
    return Replicates(build_outputs(errors), attributes, baseline)


@pytest.mark.parametrize("name", SHIFT_INVARIANT_METRICS)
def test_metric_equals_that_of_errors_and_omits_missing_truths(name):
    rng = np.random.default_rng(1)
    errors, truths = rng.normal(0.4, 1, 300), rng.normal(5, 3, 300)
    truths[:20] = np.nan
    cell = build_cell(errors, truths)
    cell.outputs["estimate"][:20] = 0
    result = evaluate_metric(METRICS[name], cell)
    expected = evaluate_metric(METRICS[name], build_cell(errors[20:]))
    assert (result.value, result.mcse) == pytest.approx((expected.value, expected.mcse))
    assert result.count == 280


@pytest.mark.parametrize(("name", "power"), [("relative_bias", 1), ("relative_mse", 2)])
def test_relative_metric_error_includes_that_of_mean_truth(name, power):
    rng = np.random.default_rng(2)
    errors, truths = rng.normal(2, 0.2, (400, 500)), rng.normal(4, 2, (400, 500))
    results = [evaluate_metric(METRICS[name], build_cell(*pair)) for pair in zip(errors, truths, strict=True)]
    values = [result.value for result in results]
    assert values == pytest.approx((errors**power).mean(axis=1) / truths.mean(axis=1) ** power)
    assert np.mean([result.mcse for result in results]) == pytest.approx(np.std(values), rel=5 / np.sqrt(800))
