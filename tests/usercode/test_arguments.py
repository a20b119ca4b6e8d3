"""User code receives what the user supplied, or the study raises an error with both readings."""

import zlib
from collections import defaultdict, namedtuple
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import simstudy
from simstudy.custom.study import CustomStudy
from simstudy.engine.config import read_document
from simstudy.engine.errors import ConfigError, Refusal, UserCodeError

Pair = namedtuple("Pair", "first second")

VALUES = [
    np.array([1.0, 0.0]),
    np.array([[1, 2], [3, 4]], np.int8),
    np.array(0.5),
    np.empty((0, 3)),
    np.float32(0.5),
    np.int64(3),
    (1.5, (0.5, "a")),
    Pair(1.5, 0.5),
    range(3),
    Path("data.csv"),
    {2: 0.25, 1: 0.75},
    {"treated": 0.25, "control": 0.75},
    defaultdict(float, {(0, 1): 0.5}),
    pd.Series([1.0, 0.5], ["age", "sex"]),
    pd.DataFrame({"x": [1, 2], "y": [0.5, 1.0]}),
    {"blocks": [np.eye(2), (np.float32(2),)]},
]
CHECKSUM = """
    import zlib
    def draw(value): return zlib.crc32(repr(value).encode())
    def echo(data): return data
    def fit(data, value): return draw(value)
"""


def get_checksum(value):
    return zlib.crc32(repr(value).encode())


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
@pytest.mark.parametrize("section", ["scenarios", "factors", "option"])
def test_argument_arrives_unchanged(make_harness, value, section):
    if section == "option":
        estimators = {"e": {"use": "m.py:fit", "value": {"value": value}}}
        harness = make_harness(CHECKSUM, estimators, factors={"value": 1})
    elif section == "factors":
        harness = make_harness(CHECKSUM, ["echo"], factors={"value": [value]}, truth="m.py:draw")
    else:
        harness = make_harness(
            CHECKSUM, ["echo"], factors={}, scenarios={"s": {"value": value}}, truth="m.py:draw"
        )
    assert harness.simulate_estimates(range(1)).item() == get_checksum(value)
    assert section == "option" or harness.prepare_cells()[0].cell_attributes["truth"] == get_checksum(value)
    harness.study.config.model_dump(mode="json", warnings="error")


def test_yaml_mapping_keeps_its_keys_and_order(make_config, tmp_path):
    make_config(CHECKSUM)
    (tmp_path / "study.yaml").write_text(
        "{seed: 1, replicates: 2, generate: 'm.py:draw', estimators: {e: 'm.py:echo'},"
        " scenarios: {s: {value: {2: 0.25, 1: 0.75}}}}"
    )
    study = CustomStudy(read_document("study.yaml"))
    (cell,) = study.list_cells(study.build_design(None))
    assert list(cell.spec.plan.generate.invocation.arguments["value"].items()) == [(2, 0.25), (1, 0.75)]


def test_sequence_factor_is_a_sweep_whose_rows_stay_arrays(make_harness):
    source = "def draw(n, beta): return np.sum(2 * beta) + len(2 * beta) * n\ndef echo(data): return data"
    harness = make_harness(
        source, ["echo"], factors={"n": np.array([10.0]), "beta": np.array([[1.0, 0], [2, 2]])}
    )
    assert harness.design.axes["beta"].labels == ["(1 0)", "(2 2)"]
    assert [harness.simulate_estimates(range(1), [row]).item() for row in range(2)] == [22, 28]


def test_numpy_scalar_levels_give_numeric_labels(make_harness):
    assert make_harness(factors={"n": list(np.array([5, 10]))}).design.axes["n"].labels == [5, 10]


def test_long_arrays_that_differ_in_the_middle_are_distinct_levels(make_harness):
    levels = [np.zeros(2000), np.eye(1, 2000, 1000)[0]]
    assert len(make_harness("def draw(beta): return beta", factors={"beta": levels}).cells) == 2


def test_series_as_factor_raises_ambiguity_error(make_harness):
    with pytest.raises(ConfigError, match="one value or values to sweep"):
        make_harness(factors={"n": pd.Series([5, 10])})


@pytest.mark.parametrize("default", ["None", "(1, 0)", "[1, 0]"])
def test_array_and_tuple_have_the_stream_of_the_equal_list(make_harness, default):
    source = f"def draw(rng, beta={default}): return rng.normal(size=3)"
    expected, *others = (
        make_harness(source, factors={}, scenarios={"s": {"beta": beta}}).simulate_estimates()
        for beta in ([1, 0], (1, 0), np.array([1.0, 0.0]))
    )
    assert_array_equal(others, [expected, expected])


def test_scenarios_that_differ_only_in_type_get_their_own_data_and_truth(make_harness):
    source = "def draw(beta): return len(2 * beta)\ndef echo(data): return data"
    scenarios = {"list": {"beta": [1, 0]}, "array": {"beta": np.array([1, 0])}}
    harness = make_harness(source, ["echo"], factors={}, scenarios=scenarios, truth="m.py:draw")
    assert harness.simulate_estimates(range(1)).ravel().tolist() == [4, 2]
    assert [cell.cell_attributes["truth"] for cell in harness.prepare_cells()] == [4, 2]


def test_array_argument_is_copied_for_each_call(make_harness):
    source = "def draw(beta):\n    beta += 1\n    return beta"
    assert (
        make_harness(source, factors={}, scenarios={"s": {"beta": np.zeros(2)}}).simulate_estimates() == 1
    ).all()


def test_run_raises_when_stored_array_argument_becomes_list(make_config):
    source = "def draw(rng, n, beta): return rng.normal(np.mean(2 * beta), size=n)"
    config = make_config(source, scenarios={"s": {"beta": np.array([1.0, 0.0])}}, truth=1)
    dataset = simstudy.run(config, store="s.zarr", workers=1, quiet=True).dataset
    assert abs(dataset["bias"].item()) < 5 * dataset["bias_mcse"].item()
    with pytest.raises(Refusal, match=r"beta was .*ndarray.*list"):
        simstudy.run(config | {"scenarios": {"s": {"beta": [1, 0]}}}, store="s.zarr", workers=1, quiet=True)


INTERVAL = """
    def draw(rng, n, alpha=0.1): return rng.beta(alpha, 1, size=n)
    def with_default(data, alpha=0.05): return alpha
    def with_same_default(data, alpha=0.1): return alpha
    def without_default(data, alpha): return alpha
"""
ALPHA = {"n": 5, "alpha": [0.2, 0.5]}


@pytest.mark.parametrize("keys", [{"factors": ALPHA}, {"scenarios": {"s": {"alpha": 0.2}}}])
def test_estimator_default_for_an_argument_of_generate_raises(make_harness, keys):
    with pytest.raises(ConfigError, match=r"default alpha=0\.05.*remove that default.*`alpha: 0\.05`"):
        make_harness(INTERVAL, ["with_default"], **keys)


def test_option_overrides_a_factor_that_other_estimators_receive(make_harness):
    estimators = {"a": {"use": "m.py:with_default", "alpha": 0.05}, "b": "m.py:without_default"}
    harness = make_harness(INTERVAL, estimators, factors=ALPHA)
    assert [harness.simulate_estimates(range(1), [row]).item() for row in range(4)] == [0.05, 0.2, 0.05, 0.5]


def test_factor_that_generate_does_not_name_replaces_a_default(make_harness):
    harness = make_harness("def fit(data, alpha=0.05): return alpha", ["fit"], factors=ALPHA)
    assert harness.simulate_estimates(range(1)).ravel().tolist() == [0.2, 0.5]


def test_scenario_argument_replaces_a_default_shared_with_generate(make_harness):
    harness = make_harness(INTERVAL, ["with_same_default"], scenarios={"base": {}, "s": {"alpha": 0.2}})
    assert [harness.simulate_estimates(range(1), [row]).item() for row in range(2)] == [0.1, 0.2]


@pytest.mark.parametrize(
    "source",
    [
        "def truth(rng): return rng.normal()",
        "def truth(rng): return rng.binomial(1, 1e-6)",
        "def truth(): return np.random.normal()",
        "def truth(): return np.random.normal(scale=1e-8)",
        "def truth(): return np.random.binomial(1, 0.5)",
        "def truth(): return random.random()",
        "def truth(): return np.random.default_rng().normal()",
        "shared = np.random.default_rng(1)\ndef truth(): return shared.normal()",
        "def truth(): return random.SystemRandom().randrange(10**15)",
    ],
)
def test_random_truth_without_mcse_raises(make_harness, source):
    with pytest.raises(UserCodeError, match="is random but returns no mcse"):
        make_harness(source, truth="m.py:truth").prepare_cells()


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("def truth(rng): return 2", 2),
        ("def truth(): return np.random.permutation(3).sum()", 3),
        ("def truth(): return np.random.default_rng(0).integers(1, 2)", 1),
        (
            "from scipy.stats import multivariate_normal\n"
            "def truth(): return multivariate_normal.cdf(np.zeros(3), cov=0.5 + 0.5 * np.eye(3))",
            0.25,
        ),
    ],
)
def test_truth_that_does_not_depend_on_its_draws_is_accepted(make_harness, source, expected):
    assert make_harness(source, truth="m.py:truth").prepare_cells()[0].cell_attributes[
        "truth"
    ] == pytest.approx(expected, abs=1e-4)


def test_truth_that_depends_on_the_type_of_a_whole_number_raises(make_harness):
    source = "def truth(mu):\n    means = np.full(2, mu)\n    means[0] = 0.5\n    return means.mean()"
    with pytest.raises(UserCodeError, match="`mu: float` or `mu: int`"):
        make_harness(source, truth="m.py:truth", factors={"n": 5, "mu": [0.0]}).prepare_cells()


KWARGS_SOURCE = (
    INTERVAL
    + """
    def reading(rng, **kwargs): return rng.beta(kwargs.get("alpha", 1), 1, size=3)
    def ignoring(rng, n, **kwargs): return rng.normal(size=n)
"""
)


@pytest.mark.parametrize(
    ("keys", "remedy"),
    [
        ({"factors": ALPHA}, "remove that default"),
        ({"scenarios": {"base": {}, "s": {"alpha": 0.2}}}, "add the parameter `alpha=0.05`"),
    ],
)
def test_estimator_default_for_an_argument_in_kwargs_raises(make_harness, keys, remedy):
    with pytest.raises(ConfigError, match=rf"default alpha=0\.05.*kwargs.*{remedy}.*`alpha: 0\.05`"):
        make_harness(KWARGS_SOURCE, ["with_default"], generate="m.py:reading", **keys)


@pytest.mark.parametrize(
    ("generate", "entry", "expected"),
    [
        ("reading", {"use": "m.py:with_default", "alpha": 0.05}, [0.05, 0.05]),
        ("reading", "m.py:without_default", [0.2, 0.5]),
        ("ignoring", "m.py:with_default", [0.2, 0.5]),
    ],
)
def test_unambiguous_estimator_runs_with_kwargs_in_generate(make_harness, generate, entry, expected):
    harness = make_harness(KWARGS_SOURCE, {"e": entry}, generate=f"m.py:{generate}", factors=ALPHA)
    assert [harness.simulate_estimates(range(1), [row]).item() for row in range(2)] == expected
