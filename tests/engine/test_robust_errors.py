"""Standard errors that assume normal estimates are checked against ones that do not."""

import math

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy.engine.config import StoppingRule
from simstudy.engine.metrics import METRICS, Replicates, evaluate_metric
from simstudy.engine.run.stopping import evaluate_stopping_rule

COUNT = 100_000
NAMES = ["empirical_se", "model_se_relative_error", "relative_precision"]


def make_cell(distribution):
    """Return a cell of unit variance, with an independent baseline and a constant `se` of 1."""
    scale = math.sqrt(0.5) if distribution == "laplace" else 1
    estimates, baseline = getattr(np.random.default_rng(1), distribution)(0, scale, (2, COUNT))
    outputs = {"estimate": estimates, "se": np.ones(COUNT)}
    return Replicates(outputs, {}, Replicates({"estimate": baseline}, {}))


@pytest.mark.parametrize(("distribution", "kurtosis"), [("normal", 3), ("laplace", 6)])
@pytest.mark.parametrize(("name", "factor"), list(zip(NAMES, [0.25, 0.25, 2], strict=True)))
def test_robust_error_matches_asymptotic_formula(distribution, kurtosis, name, factor):
    evaluation = evaluate_metric(METRICS[name], make_cell(distribution))
    # The relative standard error of a robust error is at most 1.5% here.
    assert evaluation.robust_mcse == pytest.approx(math.sqrt(factor * (kurtosis - 1) / COUNT), rel=0.075)
    assert ("assumes normality" in evaluation.note) == (distribution == "laplace")


@pytest.mark.parametrize("name", NAMES)
def test_stopping_rule_uses_robust_error(name):
    cell = make_cell("laplace")
    reported_mcse = evaluate_metric(METRICS[name], cell).mcse
    for factor, expected in [(1.2, False), (2, True)]:
        rule = StoppingRule(max=COUNT, until={name: {"absolute": factor * reported_mcse}})
        assert evaluate_stopping_rule(rule, METRICS, cell).may_stop == expected


def test_multiple_of_baseline_has_no_note():
    baseline = make_cell("laplace")
    cell = Replicates({"estimate": 0.3 * baseline.estimates}, {}, baseline)
    assert evaluate_metric(METRICS["relative_precision"], cell).note == ""


def test_summary_shows_understated_error():
    frame = pd.DataFrame({"estimate": make_cell("laplace").estimates[:2000]})
    summary = simstudy.summarise(frame, truth=0, metrics=["empirical_se"]).summary()
    assert "assumes normality and is too small" in " ".join(summary.split())
