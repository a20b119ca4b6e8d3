"""Every reported value states its replicate count, interval and test."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import simstudy
from simstudy.engine.metrics import METRICS, Replicates, evaluate_metric
from simstudy.engine.metrics.intervals import compute_confidence_limits, compute_rejection_indicators

NAN = np.nan
TEXT_FORMATS = ["table", "markdown", "html", "latex"]
SOURCE = """
import warnings

def generate(rng, n):
    return rng.normal(size=n)

def fit(x):
    return {"estimate": x.mean(), "se": x.std(ddof=1) / len(x) ** 0.5, "first": x[0]}

def omit_se(x):
    return {"a": fit(x) | ({"se": None} if x[0] > 0.5 else {})}

def omit_estimand(x):
    return {"a": fit(x), **({"b": fit(x)} if x[0] > 1 else {})}

def warn(x):
    if x[0] > 1.5:
        warnings.warn("iteration limit reached")
    return {"a": fit(x) | {"converged": x[0] < 1.2, "df": 4 if x[0] < 0 else None, "p_value": 0.5}}

def return_basis_names(x):
    return {"estimate": x.mean(), "bias_count": 7.0, "warnings": 8.0}

def largest_se(estimates, se):
    return se.max()
"""


def write_config(directory, **keys):
    (directory / "m.py").write_text(SOURCE)
    config = {"seed": 1, "replicates": 200, "factors": {"n": [5]}, "generate": "m.py:generate", "truth": 0}
    (directory / "study.yaml").write_text(json.dumps(config | keys))
    return directory / "study.yaml"


def run_study(config):
    return simstudy.run(config, workers=1, quiet=True)


def normalize_spaces(text):
    return " ".join(text.split())


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    config = write_config(
        tmp_path_factory.mktemp("counts"),
        truth={"a": 0, "b": 0},
        null_value=-0.3,
        estimators={name: f"m.py:{name}" for name in ("omit_se", "omit_estimand", "warn")},
        metrics=["bias", "coverage", "rejection_rate", "m.py:largest_se"],
    )
    return run_study(config)


@pytest.fixture(scope="module")
def first(results):
    """The first observation of each replicate, which decides what the estimators return."""
    return results.dataset["first"].sel(n=5, estimand="a", estimator="warn").values


@pytest.fixture
def frame():
    rng = np.random.default_rng(1)
    return pd.DataFrame({"estimate": rng.normal(size=40), "se": 1.0, "df": np.repeat([2, 9], 20)})


def test_store_has_count_of_each_metric(results, first):
    cell = xr.open_zarr(results.location).sel(n=5, estimand="a", estimator="omit_se")
    assert int(cell["bias_count"]) == 200
    assert int(cell["coverage_count"]) == int(cell["largest_se_count"]) == (first <= 0.5).sum() < 200
    records = json.loads(results.summary({"estimand": "a", "estimator": "omit_se"}, format="json"))
    assert records[0]["coverage_count"] == (first <= 0.5).sum()


@pytest.mark.parametrize("format_name", TEXT_FORMATS)
def test_summary_shows_counts_below_requested(results, first, format_name):
    text = results.summary({"estimand": "a", "estimator": "omit_se"}, "bias,coverage", format_name)
    assert "coverage count" in text
    assert str((first <= 0.5).sum()) in text
    assert "bias count" not in text
    assert str((first > 1).sum()) in results.summary({"estimand": "b"}, "bias", format_name)


def test_summary_omits_counts_equal_to_requested(results):
    assert "count" not in results.summary({"estimand": "a", "estimator": "omit_estimand"}).lower()


def test_summary_shows_warnings_and_unconverged_fits(results, first):
    header, _, row = results.summary({"estimand": "a", "estimator": "warn"}, "bias").splitlines()[3:6]
    assert normalize_spaces(header).endswith("warnings not converged")
    assert row.split()[-2:] == [str((first > 1.5).sum()), str((first >= 1.2).sum())]


@pytest.mark.parametrize("format_name", TEXT_FORMATS)
def test_summary_names_interval_and_test(results, first, format_name):
    text = results.summary({"estimand": "a", "estimator": "warn"}, "coverage,rejection_rate", format_name)
    text = normalize_spaces(text.replace("\\_", "_"))
    assert f"t {(first < 0).sum()}, normal {(first >= 0).sum()}" in text
    assert "Test: p_value" in text
    assert "null_value is not used" in text


def test_compare_reports_methods_and_baseline_warnings(results, first):
    table = results.compare("warn", {"estimand": "a", "estimator": "omit_se"}, "rejection_rate")
    row = table.frame.iloc[0]
    assert (row["method"], row["baseline_method"]) == ("normal", "p_value")
    assert (row["replicates"], row["baseline_warnings"]) == ((first <= 0.5).sum(), (first > 1.5).sum())
    assert "p_value" in table


def test_plot_caption_states_counts(results, first):
    figure = results.plot("lollipop", where={"estimand": "a"}, metric="coverage")
    caption = normalize_spaces(" ".join(text.get_text() for text in figure.texts))
    assert f"{(first <= 0.5).sum()} of 200 replicates" in caption
    assert f"Not converged: {(first >= 1.2).sum()} fits" in caption


def test_user_names_displace_basis_variables(tmp_path):
    keys = {"factors": {"n": [5]}, "metrics": ["bias", "mse"], "estimators": {"fit": "m.py:fit"}}
    run_study(write_config(tmp_path, **keys))
    keys["estimators"]["names"] = "m.py:return_basis_names"
    keys["metrics"].append({"mse_count": "m.py:largest_se"})
    results = run_study(write_config(tmp_path, **keys))
    for dataset in (results.dataset, xr.open_zarr(results.location)):
        cell = dataset.sel(n=5, estimator="names")
        assert (cell["bias_count"] == 7).all()
        assert (cell["warnings"] == 8).all()
        assert [int(cell[name]) for name in ("bias_count_", "mse_count_", "warnings_")] == [200, 200, 0]
        largest = dataset["se"].sel(estimator="fit").max()
        assert float(dataset["mse_count"].sel(n=5, estimator="fit")) == float(largest)
    assert results.frame()["bias_count_"].tolist() == [200, 200]
    assert run_study(write_config(tmp_path, **keys)).dataset.load().equals(results.dataset.load())


def test_first_release_store_gets_counts_on_reading_and_running(tmp_path):
    directory = shutil.copytree(Path(__file__).parents[1] / "fixtures", tmp_path / "copy")
    opened = simstudy.open(directory / "custom.yaml").dataset.load()
    assert opened["coverage_count"].values.tolist() == [[16, 0], [19, 0]]
    run_study(directory / "custom.yaml")
    stored = xr.open_zarr(directory / "custom.zarr")
    for name in ("bias_count", "coverage_count", "coverage_method", "warnings"):
        assert stored[name].values.tolist() == opened[name].values.tolist()


def test_counts_match_intervals_and_tests():
    rng = np.random.default_rng(2)
    outputs = {
        name: np.where(rng.random(500) < 0.4, NAN, rng.uniform(0.1, 1, 500) + offset)
        for name, offset in {"estimate": 0, "se": 0, "df": 3, "lower": -1, "upper": 1, "p_value": 0}.items()
    }
    cell = Replicates(outputs, {"truth": 0, "null_value": 0})
    assert (
        evaluate_metric(METRICS["coverage"], cell).count
        == np.isfinite(compute_confidence_limits(cell)[0]).sum()
    )
    assert (
        evaluate_metric(METRICS["rejection_rate"], cell).count
        == np.isfinite(compute_rejection_indicators(cell)).sum()
    )
    assert evaluate_metric(METRICS["model_se"], cell).count == np.isfinite(outputs["se"]).sum()
    both = np.isfinite(outputs["se"] + outputs["estimate"]).sum()
    assert evaluate_metric(METRICS["model_se_relative_error"], cell).count == both


def test_relative_precision_error_divides_by_count_minus_one():
    estimates, baseline = np.array([1.0, 2, 4, 7, NAN]), np.array([2.0, 1, 9, 5, 3])
    cell = Replicates({"estimate": estimates}, {}, Replicates({"estimate": baseline}, {}))
    evaluation = evaluate_metric(METRICS["relative_precision"], cell)
    correlation = np.corrcoef(estimates[:4], baseline[:4])[0, 1]
    assert evaluation.count == 4
    assert evaluation.mcse == pytest.approx(2 * (1 + evaluation.value) * np.sqrt((1 - correlation**2) / 3))


def test_summarise_does_not_read_by_column_as_output(frame):
    assert "Interval: t" in simstudy.summarise(frame, truth=0).summary()
    assert simstudy.summarise(frame, truth=0, by="df").frame()["coverage_method"].tolist() == ["normal"] * 2


def test_summarise_reports_counts_and_failures(frame):
    frame["converged"] = np.arange(40) >= 5
    frame.loc[[0, 10], "estimate"] = NAN
    frame.loc[20:22, "se"] = NAN
    results = simstudy.summarise(frame, truth=0, metrics=["bias", "coverage"])
    assert results.frame().loc[0, ["bias_count", "coverage_count", "not_converged"]].tolist() == [38, 35, 4]
    assert "Failed: 2 replicates" in results.summary()
    assert "simstudy failures" not in results.summary()


def test_summarise_by_column_displaces_count(frame):
    results = simstudy.summarise(frame.rename(columns={"df": "bias_count"}), truth=0, by="bias_count")
    assert results.frame()[["bias_count", "bias_count_"]].to_numpy().tolist() == [[2, 20], [9, 20]]
