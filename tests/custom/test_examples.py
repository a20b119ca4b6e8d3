"""The worked examples in configs/, each against a computation that uses only NumPy."""

from pathlib import Path

import numpy as np
import pytest

import simstudy

CONFIGS = Path(__file__).parents[2] / "configs"
pytestmark = pytest.mark.slow


def run_example(name, directory):
    return simstudy.run(CONFIGS / f"{name}.yaml", store=directory / "s.zarr", workers=1, quiet=True)


def assert_within_error(row, metric, expected):
    assert abs(row[metric] - expected) <= 5 * row[f"{metric}_mcse"] + 1e-12, (row, expected)


def test_lasso_matches_sequence_model(tmp_path):
    """With an orthogonal design, lasso soft-thresholds the least squares estimates, and ridge scales them."""
    rows = run_example("lasso", tmp_path).frame({"estimand": "beta[0]"}).to_dict("records")
    assert len(rows) == 9
    rng = np.random.default_rng(1)
    for row in rows:
        beta = np.r_[np.full(5, row["signal"]), np.zeros(row["p"] - 5)]
        z = rng.normal(beta, row["n"] ** -0.5, (40_000, row["p"]))
        threshold = {"lasso[penalty=0.1]": 0.1, "lasso[penalty=0.2]": 0.2}.get(row["estimator"])
        estimates = np.sign(z) * np.maximum(np.abs(z) - threshold, 0) if threshold else z / 1.2
        squares, is_selected = (estimates - beta) ** 2, estimates != 0
        assert_within_error(row, "mse", squares[:, 0].mean())
        assert_within_error(row, "mean_test_mse", 1 + squares.sum(axis=1).mean())
        proportions = is_selected[:, 5:].sum(axis=1) / np.maximum(is_selected.sum(axis=1), 1)
        assert_within_error(row, "mean_false_discovery", proportions.mean())


def test_imputation_removes_bias_of_complete_cases(tmp_path):
    rows = run_example("imputation", tmp_path).frame().to_dict("records")
    assert len(rows) == 6
    # The limit of the complete-case fit: least squares, weighted by the probability of being observed.
    x, noise = np.meshgrid(*[np.linspace(-7, 7, 281)] * 2)
    y = 1 + 0.5 * x + noise
    weights = np.exp(-(x**2 + noise**2) / 2) / (1 + np.exp(2 * y - 3))
    slope, intercept = np.polyfit(x.ravel(), y.ravel(), 1, w=np.sqrt(weights.ravel()))
    for row in rows:
        if row["estimator"] == "complete_cases":
            assert_within_error(
                row, "bias", intercept - 1 if row["estimand"] == "beta[const]" else slope - 0.5
            )
        else:
            assert_within_error(row, "bias", 0)
            assert_within_error(row, "coverage", 0.95)


def test_causal_example_in_jupyter_matches_neyman_variance(tmp_path):
    from nbclient import NotebookClient
    from nbformat.v4 import new_code_cell, new_notebook

    run_cell = """
import simstudy
simstudy.run({
    "seed": 1, "replicates": 1000, "factors": {"n": 100, "heterogeneity": [0, 3]},
    "generate": generate_data, "truth": get_sample_effect, "metrics": ["bias", "variance", "model_se"],
    "estimators": {"difference": {"use": fit_regression, "adjusted": False}},
}, store="s.zarr", workers=1)
"""
    notebook = new_notebook(
        cells=[new_code_cell((CONFIGS / "causal.py").read_text()), new_code_cell(run_cell)]
    )
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": str(tmp_path)}}).execute()
    assert "<table" in notebook.cells[1].outputs[-1].data["text/html"]
    rows = simstudy.open(tmp_path / "s.zarr").frame().to_dict("records")
    assert len(rows) == 2
    for row in rows:
        effect_variance = row["heterogeneity"] ** 2
        population_variance = (2 + effect_variance) / 50 + 2 / 50
        assert_within_error(row, "bias", 0)
        assert_within_error(row, "variance", population_variance - effect_variance / 100)
        assert_within_error(row, "model_se", np.sqrt(population_variance))
