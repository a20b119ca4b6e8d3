"""The metrics of intervals and tests."""

import numpy as np
import pytest
from scipy import stats

from simstudy.engine.metrics import METRICS, Replicates, evaluate_metric
from simstudy.engine.metrics.inference import METRICS as INFERENCE

NAN = np.nan


def evaluate_outputs(name, attributes, **outputs):
    return evaluate_metric(
        METRICS[name],
        Replicates({key: np.array(values, float) for key, values in outputs.items()}, attributes),
    )


def test_interval_prefers_limits_then_t_then_normal():
    outputs = {
        "estimate": [2.2, 2.2, 2.2, 2.2],
        "se": [1, 1, 1, NAN],
        "df": [5, 5, NAN, 5],
        "lower": [1, NAN, NAN, NAN],
        "upper": [3, NAN, NAN, NAN],
    }
    lengths = [2, 2 * stats.t.ppf(0.975, 5), 2 * stats.norm.ppf(0.975)]
    assert evaluate_outputs("interval_length", {}, **outputs).value == pytest.approx(np.mean(lengths))
    assert evaluate_outputs("coverage", {"truth": 0}, **outputs).value == 1 / 3
    assert evaluate_outputs("coverage", {"truth": 0, "level": 0.99}, **outputs).value == 2 / 3
    assert evaluate_outputs("coverage_bias_eliminated", {}, **outputs).value == 1
    assert evaluate_outputs("rejection_rate", {"null_value": 0}, **outputs).value == 2 / 3
    assert (
        evaluate_outputs("rejection_rate", {"null_value": 0}, **outputs, p_value=[0.5, NAN, NAN, 0.01]).value
        == 2 / 4
    )
    assert evaluate_outputs("rejection_rate", {}, **outputs).note == "there is no null_value"


def test_rejection_rate_counts_p_value_equal_to_size():
    assert evaluate_outputs("rejection_rate", {"level": 0.9}, p_value=[0.1, 0.11]).value == 0.5


def test_coverage_mcse_includes_truth_mcse():
    outputs = {"estimate": stats.norm.ppf(np.linspace(0, 1, 20_002)[1:-1]) + 2, "se": np.ones(20_000)}
    exact, simulated = (
        evaluate_outputs("coverage", {"truth": 0, "truth_mcse": error}, **outputs) for error in (0, 0.1)
    )
    slope = stats.norm.pdf(0.04) - stats.norm.pdf(3.96)
    assert simulated.mcse == pytest.approx(np.hypot(exact.mcse, 0.1 * slope), rel=0.01)


@pytest.mark.parametrize("metric", INFERENCE, ids=lambda metric: metric.name)
def test_standard_errors_match_the_spread_between_studies(metric):
    rng, study_count, count = np.random.default_rng(3), 800, 400
    results = []
    for _ in range(study_count):
        x = rng.normal(0.3, 1, (count, 6))
        outputs = {
            "estimate": x.mean(axis=1),
            "se": x.std(axis=1, ddof=1) / np.sqrt(6),
            "df": np.full(count, 5.0),
        }
        baseline = Replicates({"estimate": x[:, :4].mean(axis=1)}, {})
        results.append(
            evaluate_metric(metric, Replicates(outputs, {"truth": 0.3, "null_value": 0}, baseline))
        )
    ratio = np.std([result.value for result in results], ddof=1) / np.mean(
        [result.mcse for result in results]
    )
    # The tolerance is 0.125, so an error that is wrong by a factor of √2 is far outside it.
    assert ratio == pytest.approx(1, abs=5 / np.sqrt(2 * study_count))
