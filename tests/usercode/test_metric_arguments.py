"""After the first, a user-defined metric's parameters are bound by name."""

import numpy as np
import pytest

import simstudy
from simstudy.engine.errors import ConfigError, Refusal
from simstudy.engine.metrics import Replicates, evaluate_metric


def evaluate_user_metric(study, **labels):
    cell = Replicates({"estimate": np.arange(4.0)}, {"truth": 5}, labels=labels)
    return evaluate_metric(study.metrics[0], cell)


def test_run_binds_factors_and_rejects_unknown_names(make_config):
    source = """
        def n_var(estimates, n): return n * estimates.var(ddof=1)
        def misspelt(estimates, ses): return np.mean(ses)
    """
    config = make_config(source, factors={"n": [10, 100]}, truth=5, replicates=400)
    options = {"store": "s.zarr", "workers": 1, "quiet": True}
    with pytest.raises(Refusal, match="misspelt has a parameter ses, which is not an output"):
        simstudy.run(config | {"metrics": ["m.py:misspelt"]}, **options)
    dataset = simstudy.run(config | {"metrics": ["m.py:n_var"]}, **options).dataset
    assert dataset["n_var"].values.ravel() == pytest.approx([1, 1], abs=5 * np.sqrt(2 / 399))


def test_metric_receives_scenario_arguments_and_options_as_supplied(make_harness):
    source = "def size(estimates, beta, weights): return len(2 * beta) + 10 * len(2 * weights)"
    scenarios = {"s": {"beta": np.zeros(2)}, "base": {}}
    for entry in (
        {"use": "m.py:size", "weights": np.zeros(3)},
        {"size": {"use": "m.py:size", "weights": np.zeros(3)}},
    ):
        study = make_harness(source, scenarios=scenarios, metrics=[entry]).study
        assert evaluate_user_metric(study, scenario="s").value == 32
        assert (
            evaluate_user_metric(study, scenario="base").note == "the config gives no beta for scenario=base"
        )
        study.config.model_dump(mode="json", warnings="error")


def test_metric_definition_changes_with_a_scenario_argument_that_it_names(make_harness):
    first, second = (
        make_harness(
            "def m(estimates, cut): return cut", scenarios={"s": {"cut": cut}}, metrics="m.py:m"
        ).study
        for cut in (1, 2)
    )
    assert first.metrics[0].definition != second.metrics[0].definition


def test_metric_default_for_a_factor_raises_unless_an_option_sets_it(make_harness):
    source = "def m(estimates, n=3): return n"
    with pytest.raises(ConfigError, match=r"has the default n=3.*remove that default.*`n: 3`"):
        make_harness(source, metrics="m.py:m")
    assert (
        evaluate_user_metric(make_harness(source, metrics=[{"use": "m.py:m", "n": 3}]).study, n=5).value == 3
    )


def test_metric_default_for_a_setting_raises_unless_they_are_equal(make_harness):
    source = "def m(estimates, level=0.5): return np.quantile(estimates, level)"
    with pytest.raises(ConfigError, match=r"has the default level=0\.5"):
        make_harness(source, metrics="m.py:m")
    assert evaluate_user_metric(make_harness(source, metrics="m.py:m", level=0.5).study).value == 1.5


def test_unknown_metric_option_raises(make_harness):
    with pytest.raises(ConfigError, match="takes no option powr"):
        make_harness("def m(estimates, power=1): return power", metrics=[{"use": "m.py:m", "powr": 2}])
