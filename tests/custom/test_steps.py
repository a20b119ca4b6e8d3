"""Steps between `generate` and the estimators."""

import numpy as np
import pytest

import simstudy
from simstudy.engine.errors import ConfigError, StoreConflictError

SOURCE = """
def jitter(data, rng, scale=1.0):
    return data + scale * rng.normal(size=len(data))

def double(data):
    return 2 * data

def require_positive(data):
    if data[0] < 0:
        raise ValueError("negative")
    return data

def overwrite(data):
    value = data.mean()
    data[:] = 0
    return value
"""


def make_entry(function, step=None, **options):
    return {"use": f"m.py:{function}", **({"input": step} if step else {}), **options}


def test_estimators_share_copies_of_one_result(make_harness):
    steps = {"doubled": make_entry("double", "noisy"), "noisy": make_entry("jitter")}
    estimators = {
        "a": make_entry("overwrite", "noisy"),
        "b": make_entry("mean", "noisy"),
        "c": make_entry("mean", "doubled"),
        "raw": make_entry("mean"),
    }
    harness = make_harness(SOURCE, estimators, steps=steps)
    first, second, doubled, raw = harness.simulate_estimates()
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(doubled, 2 * first)
    np.testing.assert_array_equal(raw, make_harness().simulate_estimates()[0])
    np.testing.assert_array_equal(harness.simulate_estimates(range(9, 12), [2])[0], doubled[9:12])
    assert (first != raw).all()


def test_step_is_called_once_for_each_replicate(make_harness, capsys):
    source = 'def announce(data):\n    print("called")\n    return data'
    estimators = {name: make_entry("mean", "step") for name in "abcd"}
    make_harness(source, estimators, steps={"step": make_entry("announce")}).simulate_batch(
        range(10), debug=True
    )
    assert capsys.readouterr().out.count("called") == 10


def test_uncopyable_result_is_computed_again(make_harness):
    source = "def iterate(data): return (value for value in data)\ndef total(values): return sum(values) / 5"
    estimators = {
        "a": make_entry("total", "step"),
        "b": make_entry("total", "step"),
        "raw": make_entry("mean"),
    }
    estimates = make_harness(source, estimators, steps={"step": make_entry("iterate")}).simulate_estimates()
    np.testing.assert_allclose(estimates[:2], estimates[[2, 2]])


def test_swept_step_option_extends_estimator_labels(make_harness):
    harness = make_harness(
        SOURCE, {"m": make_entry("mean", "noisy")}, steps={"noisy": make_entry("jitter", scale=[0, 2])}
    )
    assert [cell.labels[-1] for cell in harness.cells] == ["m[scale=0]", "m[scale=2]"]
    np.testing.assert_array_equal(harness.simulate_estimates()[0], make_harness().simulate_estimates()[0])


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ({"noisey": make_entry("jitter")}, "estimators.m.input: should name one step, got 'noisy'.*noisey"),
        ({"noisy": make_entry("jitter", "b"), "b": make_entry("double", "noisy")}, "cycle: b → noisy → b"),
        ({"noisy": make_entry("jitter", "noisy")}, "cycle: noisy → noisy"),
        ({"noisy": make_entry("jitter", size=2)}, "steps.noisy.size: m.py:jitter takes no option size"),
    ],
)
def test_invalid_steps_are_config_errors(make_harness, steps, message):
    with pytest.raises(ConfigError, match=message):
        make_harness(SOURCE, {"m": make_entry("mean", "noisy")}, steps=steps)


def test_input_is_an_option_without_steps(make_harness):
    harness = make_harness("def echo(data, input): return input", {"m": {"use": "m.py:echo", "input": 3}})
    assert (harness.simulate_estimates() == 3).all()


def test_failure_and_edit_affect_only_dependents(make_config):
    estimators = {
        "a": make_entry("mean", "step"),
        "b": make_entry("overwrite", "step"),
        "raw": make_entry("mean"),
    }
    keys = {"estimators": estimators, "steps": {"step": make_entry("require_positive")}}
    options = {"store": "s.zarr", "workers": 1, "quiet": True}
    results = simstudy.run(make_config(SOURCE, **keys), **options)
    first, second, raw = results.dataset["failed"].values[0]
    assert first == second > raw == 0
    assert f"{first} × in the step require_positive: ValueError: negative" in results.failures()

    edited = make_config(SOURCE.replace("data[0] < 0", "data[0] < -9"), **keys)
    with pytest.raises(
        StoreConflictError, match=r"(?s)edited: step 1: m.require_positive.*the 80 replicates"
    ):
        simstudy.run(edited, **options)
    assert not simstudy.run(edited, redo=True, **options).dataset["failed"].any()
