"""User-defined metrics and their bootstrap standard errors."""

import numpy as np
import pytest

from simstudy.engine.metrics import METRICS, Replicates, evaluate_metric


def evaluate_with_bias(make_harness, source, attributes=None, **options):
    """Evaluate the function `user_metric` in `source`, and the built-in bias, on one cell."""
    rng = np.random.default_rng(2)
    estimates = np.append(rng.normal(1, 2, 400), np.nan)
    cell = Replicates(
        {"estimate": estimates, "se": 2 * estimates}, {"truth": 1, "level": 0.9, **(attributes or {})}
    )
    (metric,) = make_harness(source, metrics=[{"use": "m.py:user_metric", **options}]).study.metrics
    return evaluate_metric(metric, cell), evaluate_metric(METRICS["bias"], cell)


@pytest.mark.parametrize("truth_mcse", [0, 0.3])
def test_user_defined_bias_matches_builtin(make_harness, truth_mcse):
    source = "def user_metric(x, truth):\n    x -= truth\n    return x.mean()"
    user_defined, built_in = evaluate_with_bias(make_harness, source, {"truth_mcse": truth_mcse})
    assert user_defined.value == pytest.approx(built_in.value)
    assert user_defined.mcse == pytest.approx(built_in.mcse, rel=5 / np.sqrt(2 * 200))


def test_user_metric_receives_aligned_outputs_attributes_and_options(make_harness):
    source = "def user_metric(estimates, se, level, power): return np.mean(se / estimates) ** power + level"
    user_defined, _ = evaluate_with_bias(make_harness, source, power=2)
    assert (user_defined.value, user_defined.mcse) == pytest.approx((4.9, 0))


def test_random_user_metric_is_reproducible(make_harness):
    source = (
        "def user_metric(estimates): return np.random.choice(estimates) + np.random.default_rng().normal()"
    )
    assert evaluate_with_bias(make_harness, source) == evaluate_with_bias(make_harness, source)


@pytest.mark.parametrize(
    ("source", "note"),
    [
        (
            "def user_metric(estimates): return 1 / 0",
            "user_metric raised ZeroDivisionError: division by zero",
        ),
        ("def user_metric(estimates): return estimates", "user_metric returned an array"),
        ("def user_metric(estimates, upper): return 0", "there is no upper"),
    ],
)
def test_failing_user_metric_sets_note(make_harness, source, note):
    assert evaluate_with_bias(make_harness, source)[0].note.startswith(note)
