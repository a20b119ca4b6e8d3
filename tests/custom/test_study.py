"""Factors, scenarios, estimands, truths and blocks."""

import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from simstudy.custom.config import CustomConfig
from simstudy.engine.errors import ConfigError, StoreConflictError

SHIFTED = """
    def draw(rng, n, shift=0): return rng.normal(size=n) + shift
    def noisy(data, rng, scale=1): return data.mean() + scale * rng.normal()
"""
BLOCKS = """
    def draw(rng, n, replicates): return rng.normal(size=(replicates, n))
    def mean(data): return data.mean(axis=1)
"""


def test_cells_cross_factors_scenarios_and_sweeps(make_harness):
    harness = make_harness(
        SHIFTED,
        {"mean": "m.py:mean", "noisy": {"use": "m.py:noisy", "scale": [1, 0.5]}},
        factors={"n": [5, 1e3]},
        scenarios={"base": None, "moved": {"shift": 2}},
        exclude=[{"n": 1000, "scale": 0.5}],
    )
    assert {name: axis.labels for name, axis in harness.design.axes.items()} == {
        "n": [5, 1000],
        "scenario": ["base", "moved"],
        "estimator": ["mean", "noisy[scale=1]", "noisy[scale=0.5]"],
    }
    assert [cell.labels[::2] for cell in harness.cells if cell.skip_reason] == [
        (1000, "noisy[scale=0.5]")
    ] * 2
    assert len({cell.data_key for cell in harness.cells}) == 4


def test_labels_and_explicit_defaults_change_no_estimate_or_definition(make_harness):
    implicit = make_harness(SHIFTED, {"a": "m.py:noisy"}, scenarios={"s": {}})
    explicit = make_harness(
        SHIFTED, {"b": {"use": "m.py:noisy", "scale": [1.0]}}, scenarios={"t": {"shift": 0.0}}
    )
    assert_array_equal(implicit.simulate_estimates(), explicit.simulate_estimates())
    assert list(implicit.design.definitions.values()) == list(explicit.design.definitions.values())
    assert_array_equal(implicit.simulate_estimates(), make_harness(SHIFTED, ["noisy"]).simulate_estimates())


def test_estimator_only_factor_shares_data(make_harness):
    source = "def scaled(data, by): return data.mean() * by"
    once, twice = make_harness(source, ["scaled"], factors={"n": 5, "by": [1, 2]}).simulate_estimates()
    assert_array_equal(2 * once, twice)


def test_factor_is_not_bound_to_optional_library_parameter(make_harness):
    harness = make_harness("def draw(ddof): return np.arange(2.0)", {"sd": "numpy:std"}, factors={"ddof": 1})
    assert harness.simulate_estimates(range(1)) == 0.5


def test_string_boolean_and_mixed_factors_arrive_unchanged(make_harness):
    source = (
        "def draw(a, b, c): return a == '1' and b is True and c in (2, None, [1, 2])\ndef same(x): return x"
    )
    harness = make_harness(source, ["same"], factors={"a": ["1"], "b": [True], "c": [2, None, [1, 2]]})
    assert harness.design.axes["c"].labels == ["2", "null", "(1 2)"]
    assert [harness.simulate_estimates(range(1), [row]).item() for row in range(3)] == [1, 1, 1]


def test_lambdas_have_independent_streams(make_harness):
    estimators = {"a": lambda data, rng: rng.normal(), "b": lambda data, rng: rng.normal(0)}
    assert (
        len(np.unique(make_harness(estimators=estimators, generate=lambda n: n).simulate_estimates())) == 80
    )


def test_required_level_is_passed_and_part_of_definition(make_harness):
    low, high = (make_harness("def mean(data, level): return level", level=level) for level in (0.8, 0.9))
    assert low.simulate_estimates(range(1)) == 0.8
    assert low.design.definitions != high.design.definitions


def test_truth_level_and_null_value_change_settings_not_definitions(make_harness):
    studies = [make_harness(**keys) for keys in ({}, {"truth": 1}, {"level": 0.9}, {"null_value": 0})]
    assert all(harness.design.definitions == studies[0].design.definitions for harness in studies)
    assert len({repr(harness.cells[0].settings) for harness in studies}) == 4


def test_estimands_share_one_call_and_fail_independently(make_harness):
    source = """
        def fit(data): return {"a": {"estimate": data[0], "se": 1, "steps": 3}, "b": np.nan, "c": "?", "z": 0}
        def half(n): return n / 2
    """
    harness = make_harness(
        source, ["fit"], truth={"a": "m.py:half", "b": 1, "c": {"value": 2, "mcse": 0.1}, "d": None}
    )
    truths = [
        (cell.cell_attributes["truth"], cell.cell_attributes["truth_mcse"])
        for cell in harness.prepare_cells()
    ]
    assert_array_equal(truths, [(2.5, 0), (1, 0), (2, 0.1), (math.nan, 0)])
    batch = harness.simulate_batch(range(1))
    assert_array_equal(batch.outputs["steps"].ravel(), [3, np.nan, np.nan, np.nan])
    assert [(incident.cell, incident.kind) for incident in batch.incidents] == [(1, "error"), (2, "error")]


@pytest.mark.parametrize(
    ("body", "truth", "note"),
    [
        ("x = rng.normal(1, 1, 10_000); return {'value': x.mean(), 'mcse': 0.01}", 1, ""),
        ("return {'value': np.random.normal(1, 1, 10_000).mean(), 'mcse': 0.01}", 1, ""),
        ("return 1 / 0", math.nan, "the truth failed: ZeroDivisionError"),
    ],
)
def test_simulated_truth_sets_value_mcse_and_note(make_harness, body, truth, note):
    first, second = (
        make_harness(f"def truth(rng): {body}", truth="m.py:truth").prepare_cells()[0] for _ in range(2)
    )
    assert first.cell_attributes["truth"] == pytest.approx(truth, abs=0.05, nan_ok=True)
    assert_array_equal(first.cell_attributes["truth"], second.cell_attributes["truth"])
    assert note in first.note
    assert first.cell_attributes["truth_mcse"] == (0 if note else 0.01)


def test_scipy_result_and_one_sided_limit_are_parsed(make_harness):
    estimators = {"t": {"use": "scipy.stats:ttest_1samp", "popmean": 0}, "low": lambda data: {"lower": 0}}
    batch = make_harness(estimators=estimators).simulate_batch(range(1))
    assert 0 < batch.outputs["p_value"][0, 0] < 1
    assert_array_equal(batch.outputs["upper"].ravel(), [np.nan, np.inf])


def test_blocks_are_independent_of_replicate_range(make_harness):
    harness = make_harness(BLOCKS, vectorized=8)
    whole = harness.simulate_estimates(range(30))
    assert_array_equal(harness.simulate_estimates(range(5, 19)), whole[:, 5:19])
    assert len(np.unique(whole)) == 30
    assert harness.design.definitions != make_harness(BLOCKS, vectorized=True).design.definitions


@pytest.mark.parametrize(
    ("body", "failed"),
    [
        ("{'estimate': np.where(np.arange(8) == 2, np.nan, 1), 'df': 4}", [10]),
        ("data.mean()", range(5, 12)),
        ("{'estimate': data.mean()}", range(5, 12)),
        ("data.mean(axis=0)", range(5, 12)),
    ],
)
def test_invalid_block_result_fails_affected_replicates(make_harness, body, failed):
    batch = make_harness(BLOCKS + f"    def mean(data): return {body}", vectorized=8).simulate_batch(
        range(5, 12)
    )
    assert [incident.replicate for incident in batch.incidents] == list(failed)
    assert (np.flatnonzero(np.isnan(batch.outputs["estimate"])) + 5).tolist() == list(failed)


def test_factor_keeps_stored_label_type(make_harness):
    numbers, mixed = make_harness(factors={"n": [5]}), make_harness(factors={"n": [5, "many"]})
    design = numbers.study.build_design(mixed.design)
    assert [(cell.labels[0], cell.data_key) for cell in numbers.study.list_cells(design)] == [
        ("5", mixed.cells[0].data_key)
    ]
    with pytest.raises(StoreConflictError, match="holds numbers only"):
        mixed.study.build_design(numbers.design)


def test_stored_design_accepts_scenarios_but_no_new_factor(make_harness):
    stored = make_harness(SHIFTED).design
    extended = make_harness(
        SHIFTED, scenarios={"base": {"shift": 1}, "old": {"shift": 0}}
    ).study.build_design(stored)
    assert extended.axes["scenario"].implied_label == "old"
    assert make_harness(SHIFTED).study.build_design(extended).axes["scenario"].labels == ["old"]
    with pytest.raises(StoreConflictError, match="`scenarios`"):
        make_harness(SHIFTED, factors={"n": 5, "shift": 0}).study.build_design(stored)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"factors": {"n": 5, "shfit": 1}},
            "factors.shfit: no function has a parameter shfit; did you mean shift",
        ),
        ({"factors": {}}, "needs n"),
        ({"factors": {}, "scenarios": {"a": {"n": 5}, "b": {}}}, "scenarios.b: m.py:draw needs n"),
        ({"scenarios": {"a": {"n": 6}}}, "also a factor"),
        ({"factors": {"n": [1, 1.0]}}, "twice"),
        ({"factors": {"n": []}}, "at least one"),
        ({"factors": {"n": [np.random.default_rng(1)]}}, "holds a random generator"),
        ({"factors": {"n": 5, "level": 3}}, "factors.level: level is a reserved name"),
        ({"factors": {"n": range(2000), "shift": range(2000)}}, "exceed the limit"),
        ({"estimators": {"e": {"use": "m.py:noisy", "scal": 1}}}, "did you mean scale"),
        ({"estimators": {"e": {"use": "m.py:noisy", "scale": []}}}, "estimators.e.scale: needs at least one"),
        ({"estimators": {"e": {"use": "m.py"}}}, "should be file.py:name"),
        ({"estimators": {"e": "gone.py:f"}}, "there is no file"),
        ({"estimators": {"e": "numpy:pi"}}, "not a function"),
        ({"level": 95}, "between 0 and 1"),
        ({"truth": "zero"}, "truth: should be a number"),
        ({"null_value": {"a": 0}}, "not an estimand"),
        ({"baseline": "maen"}, "did you mean mean"),
        ({"vectorized": True}, "a parameter `replicates`"),
        ({"exclude": [{"estimator": "median"}]}, "matches nothing"),
        ({"metrics": ["coverge"]}, "did you mean coverage"),
        ({"metrics": [lambda estimates: 0]}, "needs a name"),
        ({"metrics": [{"bias": "m.py:mean"}]}, "bias is a reserved name"),
    ],
)
def test_invalid_config_raises_with_cause(make_harness, keys, message):
    with pytest.raises(ConfigError) as raised:
        make_harness(SHIFTED, **keys)
    assert message in str(raised.value)


def test_resolved_config_round_trips_and_has_schema(make_harness):
    config = make_harness(
        truth={"a": "m.py:draw", "b": 1}, metrics=["BIAS", "m.py:mean"], timeout=3
    ).study.config
    resolved = config.model_dump(mode="json", by_alias=True)
    assert resolved["metrics"] == ["bias", {"mean": {"use": "m.py:mean"}}]
    assert CustomConfig.model_validate(resolved).model_dump(mode="json", by_alias=True) == resolved
    assert "generate" in CustomConfig.model_json_schema()["required"]


def test_default_level_that_differs_from_study_raises(make_harness):
    source = "def mean(data, level=0.95): return level"
    with pytest.raises(ConfigError, match=r"has level=0\.95, but the study's level is 0\.8"):
        make_harness(source, level=0.8)
    assert (
        make_harness(source, {"e": {"use": "m.py:mean", "level": 0.9}}, level=0.8).simulate_estimates() == 0.9
    ).all()


def test_module_passed_as_argument_is_fingerprinted_whole(make_harness, working_directory):
    source = """
        import settings
        def inner(module): return module.B
        def mean(data): return inner(settings) + settings.A
    """
    definitions = []
    for value in (1, 2):
        (working_directory / "settings.py").write_text(f"A = 0\nB = {value}")
        definitions.append(make_harness(source).design.definitions)
    assert definitions[0] != definitions[1]
