"""Exports, comparisons of user-defined metrics, and unusual factors, through a run."""

import csv

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy.analysis import export, replicates

SOURCE = """
def draw_t(rng, df, variance, method, shift):
    return rng.standard_t(df, size=12) * variance**0.5 + shift

def fit(data):
    return {"estimate": data.mean(), "se": data.std(ddof=1) / len(data) ** 0.5, "spread": np.ptp(data)}

def fragile(data):
    if data[0] > 1:
        raise ValueError("no fit")
    return fit(data) | {"estimate": data[1:].mean()}

def test_only(data):
    return {"p_value": float(abs(np.sin(data[0])))}

def with_df(data):
    return fit(data) | {"df": 11}

def center(estimates):
    return estimates.mean()
"""
METRICS = ["bias", "variance", "coverage", "rejection_rate", "relative_precision", "mean_spread"]
LABELS = ["=1+1", "NA", "007"]


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    directory = tmp_path_factory.mktemp("queries")
    (directory / "m.py").write_text("import numpy as np\n" + SOURCE)
    functions = {"full": "fit", "@fragile": "fragile", "test": "test_only"}
    return {
        "seed": 1,
        "replicates": 300,
        "store": str(directory / "study.zarr"),
        "factors": {"df": 9, "variance": 1.5, "method": LABELS, "shift": np.linspace(0, 0.3, 4)[:2]},
        "generate": f"{directory}/m.py:draw_t",
        "truth": {"value": 0.05, "mcse": 0.01},
        "level": 0.9,
        "null_value": 0,
        "baseline": "@fragile",
        "estimators": {label: f"{directory}/m.py:{name}" for label, name in functions.items()},
        "metrics": [*METRICS, f"{directory}/m.py:center"],
    }


@pytest.fixture(scope="module")
def results(config):
    return simstudy.run(config, workers=1, quiet=True)


@pytest.mark.parametrize("suffix", export.SUFFIXES)
def test_summarise_reproduces_exported_study(results, tmp_path, suffix, monkeypatch):
    monkeypatch.setattr(export, "MAX_BATCH_VALUES", 2000)
    path = tmp_path / f"replicates{suffix}"
    assert results.export(path).startswith("Wrote 5,400 rows")
    actual = simstudy.summarise(path, metrics=METRICS).frame().drop(columns="note")
    # A trailing failure is a row too, so the counts agree.
    pd.testing.assert_frame_equal(actual, results.frame()[actual.columns], check_exact=True)


def test_csv_export_escapes_formulas(results, tmp_path):
    results.export(tmp_path / "rows.csv")
    with (tmp_path / "rows.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert {row["method"] for row in rows} == {"'=1+1", "NA", "007"}
    assert {row["estimator"] for row in rows} == {"full", "'@fragile", "test"}


def test_get_replicates_lists_failures_unless_filtered(results):
    rows = results.get_replicates()
    np.testing.assert_array_equal(rows["estimate"], results.dataset["estimate"].values.ravel())
    assert rows["failed"].sum() == results.dataset["failed"].sum() > 0
    kept = results.get_replicates({"estimator": ["full", "@fragile"]}, keep="se<0.4", common=True)
    assert kept["se"].max() < 0.4
    assert (kept.groupby(["method", "shift", "replicate"]).size() == 2).all()


@pytest.mark.parametrize("keep", [None, "se<0.4"])
def test_cell_larger_than_a_block_is_read_in_parts(results, monkeypatch, keep):
    selection = results.select(method="NA", shift=0, estimator="@fragile")
    expected = selection.get_replicates(keep=keep)
    monkeypatch.setattr(replicates, "MAX_BLOCK_VALUES", 500)
    pd.testing.assert_frame_equal(selection.get_replicates(keep=keep), expected)


def test_failed_export_keeps_existing_file(results, tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(export.ReplicateTable, "_build_batch", raise_disk_full)
    (tmp_path / "rows.csv").write_text("old")
    with pytest.raises(simstudy.InvalidArgumentError, match="No space"):
        results.export(tmp_path / "rows.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_user_metric_is_paired_despite_failures(results):
    rows = results.compare("full", {"estimator": "@fragile"}, "center").frame
    full, fragile = results.dataset["estimate"].values.reshape(-1, 3, 300).transpose(1, 0, 2)[:2]
    # Each estimator's mean is over its own replicates, so these are the terms of the difference's error.
    terms = np.nan_to_num(fragile - np.nanmean(fragile, 1, keepdims=True)) / np.isfinite(fragile).sum(
        1, keepdims=True
    )
    terms -= (full - full.mean(1, keepdims=True)) / 300
    assert rows["paired"].all()
    assert rows["difference"].tolist() == pytest.approx(np.nanmean(fragile, 1) - full.mean(1))
    # 200 resamples give an error within 5%. Treating the two as independent would more than double it.
    assert rows["difference_mcse"].tolist() == pytest.approx(np.linalg.norm(terms, axis=1), rel=0.25)


def test_keep_leaves_user_metric_without_value(results):
    frame = results.frame(keep="se<0.4")
    assert frame["center"].isna().all()
    assert frame["note"].str.contains("center: a user-defined metric cannot be recomputed").all()


def test_linspace_levels_print_and_select_rounded(results):
    assert results.dataset["shift"].values[1] != 0.1
    assert "shift = 0.1" in results.summary({"shift": 0.1}).replace("\n", " ")


def test_report_accepts_factors_named_after_outputs_and_metrics(results, tmp_path):
    assert "variance" in results.report(tmp_path / "report.html", {"method": "NA"}).read_text()


def test_output_named_after_factor_raises(config, tmp_path):
    estimators = {"full": config["generate"].replace("draw_t", "with_df")}
    with pytest.raises(simstudy.Refusal, match=r"df.*rename"):
        simstudy.run(
            config | {"estimators": estimators, "baseline": None},
            store=tmp_path / "s.zarr",
            workers=1,
            quiet=True,
        )
