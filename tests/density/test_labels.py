"""Distinct sweep values and points never share a label."""

import pytest

from simstudy.engine.errors import ConfigError
from tests.density.support import simulate_cells

SIZES = {"dimensions": 1, "sample_sizes": 100}


def compute_variances(kernels):
    cells = simulate_cells(**SIZES, estimators={"e": {"kind": "kernel", "bandwidth": 1, "kernel": kernels}})
    return {label: cell["variance_clt"] for label, cell in cells.items()}


def test_kernels_with_one_name_get_qualified_labels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ka.py").write_text("def f(r): return 1 - r**2\ndef g(r): return 1 - r")
    (tmp_path / "kb.py").write_text("def f(r): return (1 - r**2) ** 2\ndef uniform(r): return 1 - r")
    expected = list(compute_variances(["epanechnikov", "biweight", "triangular", "uniform"]).values())
    variances = compute_variances(["ka.py:f", "kb.py:f", "kb.py:uniform", "uniform", "ka.py:g"])
    names = ["ka.py:f", "kb.py:f", "kb.py:uniform", "uniform", "g"]
    assert list(variances) == [f"e[kernel={name}]" for name in names]
    assert list(variances.values())[:4] == pytest.approx(expected)


def test_anonymous_kernels_get_numbered_labels():
    variances = compute_variances([lambda r: 1 - r**2, lambda r: 1 - r])
    assert list(variances) == ["e[kernel=<lambda>#1]", "e[kernel=<lambda>#2]"]
    assert list(variances.values()) == pytest.approx(
        list(compute_variances(["epanechnikov", "triangular"]).values())
    )


@pytest.mark.parametrize(
    "entry",
    [
        {"line": {"from": 1e9, "to": 1e9 + 0.01, "count": 5}},
        {"grid": {"x": [0, 1], "y": [1e9, 1e9 + 0.01], "count": 5}},
    ],
)
def test_points_that_round_to_one_label_raise_config_error(entry):
    with pytest.raises(ConfigError, match="not distinct"):
        simulate_cells(dimensions=2, sample_sizes=100, points={"z": entry})


def test_sweep_values_with_one_label_raise_config_error():
    estimators = {"e": {"kind": "knn", "norm": [{"matrix": 2}, {"matrix": [2]}]}}
    with pytest.raises(ConfigError, match=r"two combinations .* e\[norm=matrix\(2\)\]"):
        simulate_cells(**SIZES, estimators=estimators)


def test_keys_with_one_name_raise_config_error():
    with pytest.raises(ConfigError, match="the keys 1 and '1'"):
        simulate_cells(**SIZES, points={1: 0, "1": 0.5})
