"""Values and standard errors of the metrics of the estimates' distribution."""

import math

import numpy as np
import pytest
from scipy import stats

from simstudy.catalog import BUILTIN_METRICS
from simstudy.engine.metrics import Replicates, evaluate_metric

STUDY_COUNT, REPLICATE_COUNT = 800, 2000
# Skewed and bounded, so that moments of every order converge quickly.
DISTRIBUTION = stats.beta(2, 5)
TRUTH, BIAS, VARIANCE = 0.2, 0.2, 0.02
LIMIT = stats.norm(TRUTH + BIAS, math.sqrt(VARIANCE))
GRID = np.linspace(0, 1, 10_001)
EXACT_VALUES = {
    "median_bias": DISTRIBUTION.median() - TRUTH,
    "skewness": DISTRIBUTION.stats("s"),
    "kurtosis": DISTRIBUTION.stats("k"),
    "kolmogorov_distance": np.abs(DISTRIBUTION.cdf(GRID) - LIMIT.cdf(GRID)).max(),
    "coverage_clt": np.diff(DISTRIBUTION.cdf(LIMIT.interval(0.95))).item(),
}
REFERENCES = {
    "median_bias": lambda x: np.median(x) - TRUTH,
    "skewness": stats.skew,
    "kurtosis": stats.kurtosis,
    "kolmogorov_distance": lambda x: stats.kstest(x, LIMIT.cdf).statistic,
    "coverage_clt": lambda x: np.mean(np.abs(LIMIT.cdf(x) - 0.5) <= 0.475),
}


def evaluate_estimates(name, estimates, **attributes):
    attributes = {"truth": TRUTH, "bias_clt": BIAS, "variance_clt": VARIANCE, **attributes}
    return evaluate_metric(BUILTIN_METRICS[name], Replicates({"estimate": estimates}, attributes))


@pytest.fixture(scope="module")
def samples():
    return DISTRIBUTION.rvs((STUDY_COUNT, REPLICATE_COUNT), random_state=np.random.default_rng(1))


@pytest.mark.parametrize("name", REFERENCES)
def test_value_matches_reference_implementation(samples, name):
    assert evaluate_estimates(name, samples[0]).value == pytest.approx(REFERENCES[name](samples[0]), rel=1e-9)


@pytest.mark.parametrize("name", EXACT_VALUES)
def test_value_matches_exact_value(samples, name):
    evaluation = evaluate_estimates(name, samples[:100].ravel())
    assert abs(evaluation.value - EXACT_VALUES[name]) < 5 * evaluation.mcse


@pytest.mark.parametrize("name", EXACT_VALUES)
def test_standard_error_matches_deviation_between_studies(samples, name):
    evaluations = [evaluate_estimates(name, estimates) for estimates in samples]
    deviation = np.std([evaluation.value for evaluation in evaluations], ddof=1)
    # The tolerance is 0.125, so a standard error that is wrong by a factor of √2 fails.
    ratio = deviation / np.mean([evaluation.mcse for evaluation in evaluations])
    assert ratio == pytest.approx(1, abs=5 / math.sqrt(2 * STUDY_COUNT))


def test_median_bias_error_includes_truth_error(samples):
    exact, simulated = (
        evaluate_estimates("median_bias", samples[0], truth_mcse=error) for error in (0, 0.01)
    )
    assert simulated.mcse == pytest.approx(math.hypot(exact.mcse, 0.01))


@pytest.mark.parametrize("name", ["kolmogorov_distance", "coverage_clt"])
def test_clt_metric_has_note_when_limit_variance_is_zero(samples, name):
    evaluation = evaluate_estimates(name, samples[0], variance_clt=0)
    assert math.isnan(evaluation.value)
    assert "no variance" in evaluation.note
