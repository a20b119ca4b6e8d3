"""Vector estimands, from arrays, Series and mappings."""

import numpy as np
import pandas as pd
import pytest

from simstudy.engine.errors import ConfigError, UserCodeError

SOURCE = """
import pandas as pd

def draw_matrix(rng, p):
    return rng.normal(np.arange(p), size=(6, p))

def get_means(p):
    return np.arange(p)

def get_series():
    return pd.Series({"Intercept": 1.0, "C(arm)[T.1]": 2.0})

def get_mapping():
    return {"mu": 1, "beta": [2, 3], "tau": {"value": 4, "mcse": 0.5}}

def fit(data):
    return {"beta": {"estimate": data.mean(axis=0), "se": data.std(axis=0), "df": 5, "loss": data.sum()}}
"""


def get_truths(harness):
    prepared = zip(harness.cells, harness.prepare_cells(), strict=True)
    return {cell.labels[-2]: result.cell_attributes["truth"] for cell, result in prepared}


@pytest.fixture
def make_vector_harness(make_harness):
    def make_vector_harness(source="", estimator="fit", **keys):
        defaults = {"generate": "m.py:draw_matrix", "factors": {"p": 3}, "truth": {"beta": "m.py:get_means"}}
        return make_harness(SOURCE + source, [estimator], **defaults | keys)

    return make_vector_harness


def test_elements_equal_scalar_estimands(make_vector_harness):
    source = """
def fit_scalars(data):
    shared = {"df": 5, "loss": data.sum()}
    return {f"b{j}": {"estimate": x.mean(), "se": x.std(), **shared} for j, x in enumerate(data.T)}
"""
    harness = make_vector_harness(source)
    assert get_truths(harness) == {"beta[0]": 0, "beta[1]": 1, "beta[2]": 2}
    expected = make_vector_harness(source, "fit_scalars", truth={"b0": 0, "b1": 1, "b2": 2}).simulate_batch()
    for name, values in expected.outputs.items():
        np.testing.assert_allclose(harness.simulate_batch().outputs[name], values)
    np.testing.assert_array_equal(
        harness.simulate_estimates(range(7, 9), [2, 0]), harness.simulate_estimates()[[2, 0], 7:9]
    )


def test_length_depends_on_factor(make_vector_harness):
    cells = make_vector_harness(factors={"p": [1, 3]}).cells
    assert [cell.labels[:2] for cell in cells if cell.skip_reason] == [(1, "beta[1]"), (1, "beta[2]")]


@pytest.mark.parametrize(
    ("truth", "expected"),
    [
        ("m.py:get_series", {"Intercept": 1, "C(arm)[T.1]": 2}),
        ({"b": "m.py:get_series"}, {"b[Intercept]": 1, "b[C(arm)[T.1]]": 2}),
        ("m.py:get_mapping", {"mu": 1, "beta[0]": 2, "beta[1]": 3, "tau": 4}),
        ("m.py:get_means", {"[0]": 0, "[1]": 1, "[2]": 2}),
        ({"b": np.array([1, 2]), "C(arm)[T.1]": 3}, {"b[0]": 1, "b[1]": 2, "C(arm)[T.1]": 3}),
        ({"b": pd.Series({"age": 1, "sex": 2})}, {"b[age]": 1, "b[sex]": 2}),
    ],
)
def test_truth_forms_name_estimands(make_vector_harness, truth, expected):
    assert get_truths(make_vector_harness(truth=truth)) == expected


@pytest.mark.parametrize(
    ("truth", "result"),
    [
        ({"b": {"age": 0, "sex": 0, "bmi": 0}}, '{"b": {"estimate": params, "se": params / 10, "df": 7}}'),
        (
            {"b": {"age": 0, "sex": 0, "bmi": 0}},
            '{"b": pd.DataFrame({"estimate": params, "se": params / 10})}',
        ),
        ({"age": 0, "sex": 0, "bmi": 0}, '{"estimate": params, "se": params / 10, "df": 7}'),
    ],
)
def test_series_is_matched_by_index(make_vector_harness, truth, result):
    source = f"""
def fit_series(data):
    params = pd.Series({{"Intercept": 9.0, "sex": 2.0, "age": 1.0}})
    return {result}
"""
    batch = make_vector_harness(source, "fit_series", truth=truth).simulate_batch(range(2))
    np.testing.assert_array_equal(batch.outputs["estimate"][:, 1], [1, 2, np.nan])
    np.testing.assert_array_equal(batch.outputs["se"][:, 1], [0.1, 0.2, np.nan])
    assert not batch.incidents


def test_invalid_element_fails_only_itself(make_vector_harness):
    source = 'def fit_nan(data): return {"beta": np.array([1, np.nan, 3])}'
    batch = make_vector_harness(source, "fit_nan").simulate_batch(range(2))
    assert {(incident.cell, incident.kind) for incident in batch.incidents} == {(1, "error")}


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (
            "np.zeros(4)",
            r"shape \(4,\).* as its estimate, where beta needs numbers of shape \(3,\) \(at p=3\)",
        ),
        ("1.0", "as its estimate"),
        ('{"estimate": np.zeros(3), "se": np.eye(3)}', "as its se"),
        ('pd.Series({"a": 1, "b": 2, "c": 3})', "to match by position"),
        ("pd.Series({1: 1, 2: 2, 3: 3})", "label '3'"),
    ],
)
def test_wrong_shape_raises_in_first_replicate(make_vector_harness, result, message):
    harness = make_vector_harness(f'def fit_wrong(data): return {{"beta": {result}}}', "fit_wrong")
    with pytest.raises(UserCodeError, match=message):
        harness.simulate_batch(range(1))


def test_vectorized_vector_has_one_row_for_each_replicate(make_vector_harness):
    source = """
def draw_block(rng, replicates): return np.arange(replicates)[:, None] + np.array([0, 10, 20])
def fit_block(data): return {"beta": {"estimate": data, "se": data[:, 0], "df": 3}}
"""
    harness = make_vector_harness(source, "fit_block", generate="m.py:draw_block", vectorized=4)
    outputs = harness.simulate_batch(range(3, 6)).outputs
    np.testing.assert_array_equal(outputs["estimate"], [[3, 0, 1], [13, 10, 11], [23, 20, 21]])
    np.testing.assert_array_equal(outputs["se"], [[3, 0, 1]] * 3)


def test_null_value_applies_to_vector_or_element(make_vector_harness):
    prepared = make_vector_harness(null_value={"beta": 0, "beta[1]": 5}).prepare_cells()
    assert [cell.cell_attributes["null_value"] for cell in prepared] == [0, 5, 0]
    with pytest.raises(ConfigError, match=r"'beta\[3\]' is not an estimand"):
        make_vector_harness(null_value={"beta[3]": 0})
