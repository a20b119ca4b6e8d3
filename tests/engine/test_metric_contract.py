"""Every built-in metric behaves as its `Metric` record declares."""

import math

import numpy as np
import pytest

from simstudy.catalog import BUILTIN_METRICS
from simstudy.engine.metrics import Replicates, evaluate_metric

COUNT = 20_000
ATTRIBUTES = {"truth": 2.0, "null_value": 0.0, "level": 0.9, "bias_clt": 0.3, "variance_clt": 1.2}
# `compare` uses the bootstrap for these, which is slower than an influence function.
METRICS_WITHOUT_INFLUENCE = {"median_bias"}


def parametrize_metrics(predicate=lambda metric: True):
    return pytest.mark.parametrize(
        "metric", list(filter(predicate, BUILTIN_METRICS.values())), ids=lambda metric: metric.name
    )


def make_cell(metric, omitted=None, sign=1):
    """Return a cell with only the inputs that `metric` declares. `sign=-1` makes signed metrics negative."""
    rng = np.random.default_rng(1)
    noise = rng.standard_normal(COUNT) if sign > 0 else 1 - 5 * rng.beta(2, 3, COUNT)
    outputs = {name: rng.uniform(0.5, 0.9, COUNT) for name in metric.required_outputs}
    attributes = {name: ATTRIBUTES[name] for name in metric.required_attributes}
    if "estimate" in outputs:
        outputs["estimate"] = 2.3 + noise
    if metric.procedure:
        outputs |= {"lower": 1.5 + noise, "upper": 2.5 + noise + rng.random(COUNT)}
        attributes |= {"null_value": ATTRIBUTES["null_value"], "level": ATTRIBUTES["level"]}
    outputs.pop(omitted, None)
    attributes.pop(omitted, None)
    baseline = Replicates({"estimate": rng.normal(0, 0.5, COUNT)}, {}) if metric.paired else None
    return Replicates(outputs, attributes, baseline)


@parametrize_metrics()
def test_metric_has_value_with_declared_inputs(metric):
    evaluation = evaluate_metric(metric, make_cell(metric))
    assert math.isfinite(evaluation.value)
    assert 0 < evaluation.mcse < math.inf
    assert evaluation.count == COUNT
    assert evaluation.method == ("returned" if metric.procedure else "")


@parametrize_metrics(lambda metric: metric.required_outputs or metric.required_attributes)
def test_metric_has_no_value_without_any_one_declared_input(metric):
    for name in (*metric.required_outputs, *metric.required_attributes):
        evaluation = evaluate_metric(metric, make_cell(metric, omitted=name))
        assert math.isnan(evaluation.value), name
        assert not evaluation.has_standard_error, name


@parametrize_metrics()
def test_metric_is_negative_only_if_signed(metric):
    assert (evaluate_metric(metric, make_cell(metric, sign=-1)).value < 0) == metric.is_signed


@parametrize_metrics()
def test_metric_ignores_failed_replicates(metric):
    cell = make_cell(metric)
    outputs = {name: np.append(values, [np.nan] * 3) for name, values in cell.outputs.items()}
    with_failures = Replicates(outputs, cell.cell_attributes, cell.baseline)
    assert evaluate_metric(metric, with_failures) == evaluate_metric(metric, cell)


@parametrize_metrics(lambda metric: metric.ideal_value == 0)
def test_ideal_value_is_approached_as_errors_shrink(metric):
    noise = 1e-6 * np.random.default_rng(1).standard_normal(COUNT)
    outputs = dict.fromkeys(metric.required_outputs, np.abs(noise))
    outputs |= {"estimate": 2 + noise, "se": np.full(COUNT, 1e-6)}
    cell = Replicates(outputs, {"truth": 2, "bias_clt": 0, "variance_clt": 1e-12})
    evaluation = evaluate_metric(metric, cell)
    assert abs(evaluation.value) < 1e-5 + 5 * evaluation.mcse


def test_only_listed_metrics_lack_influence_function():
    names = {name for name, metric in BUILTIN_METRICS.items() if metric.compute_influence is None}
    assert names == METRICS_WITHOUT_INFLUENCE


def assert_influence_matches_mcse(metric, cell):
    mcse = metric.compute_influence(cell).std(ddof=1) / math.sqrt(COUNT)
    evaluation = evaluate_metric(metric, cell)
    # An influence function does not assume normality, as the errors with a robust version do.
    assert mcse == pytest.approx(evaluation.robust_mcse or evaluation.mcse, rel=1e-3)


@parametrize_metrics(lambda metric: metric.compute_influence)
def test_influence_function_gives_standard_error(metric):
    assert_influence_matches_mcse(metric, make_cell(metric))


@parametrize_metrics(lambda metric: metric.procedure)
def test_influence_function_gives_standard_error_with_t_intervals_and_some_p_values(metric):
    rng = np.random.default_rng(1)
    outputs = {
        "estimate": rng.normal(2.3, 1, COUNT),
        "se": rng.uniform(0.5, 1, COUNT),
        "df": np.full(COUNT, 9.0),
    }
    outputs["p_value"] = np.where(rng.random(COUNT) < 0.5, np.nan, rng.random(COUNT))
    assert_influence_matches_mcse(metric, Replicates(outputs, ATTRIBUTES))
