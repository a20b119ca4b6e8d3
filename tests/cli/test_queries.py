"""The commands that read a store, on a store that a real run made."""

import csv
import io
import json
import shlex

import numpy as np
import pytest
import xarray as xr

import simstudy
from simstudy.cli import invoke_command

CODE = """
import numpy as np

def draw(rng, n, law):
    return rng.standard_normal(n)

def mean(data):
    return data.mean()

def median(data):
    if data[0] > 1.5:
        raise ValueError(f"{data[0]:.2f} is too large")
    return np.median(data)
"""
CONFIG = """
seed: 1
replicates: 200
factors: {n: [40, 10], law: ["it's $x"]}
generate: methods.py:draw
truth: 0
estimators: {mean: {use: methods.py:mean}, median: {use: methods.py:median}}
metrics: [bias, mse]
"""


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    directory = tmp_path_factory.mktemp("my study")
    (directory / "methods.py").write_text(CODE)
    (directory / "study.yaml").write_text(CONFIG)
    simstudy.run(directory / "study.yaml", store=directory / "elsewhere.zarr", workers=1, quiet=True)
    return directory / "elsewhere.zarr"


@pytest.fixture
def run_query(store, capsys):
    def run_query(command, *options, status=0):
        assert invoke_command([command, str(store), *map(str, options)]) == status
        return capsys.readouterr()[bool(status)]

    return run_query


def test_summary_selects_cells_and_computes_missing_metric(run_query, store):
    text = run_query("summary", "--where", "n=1e1", "--metrics", "mse,MAE", "--format", "csv")
    estimates = xr.open_zarr(store)["estimate"].sel(n=10).values.squeeze()
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [float(row["mae"]) for row in rows] == pytest.approx(np.nanmean(abs(estimates), axis=1))
    assert [int(row["failed"]) for row in rows] == np.isnan(estimates).sum(axis=1).tolist()


def test_compare_pairs_replicates_that_both_completed(run_query):
    rows = json.loads(run_query("compare", "--baseline", "mean", "--metrics", "mse", "--format", "json"))
    assert [(row["n"], row["paired"], row["replicates"] + row["failed"]) for row in rows] == [
        (10, True, 200),
        (40, True, 200),
    ]


def test_rates_of_sample_mean_is_minus_one(run_query):
    (row,) = json.loads(run_query("rates", "--where", "estimator=mean", "--format", "json"))
    assert abs(row["slope"] + 1) < 5 * row["slope_mcse"] < 1


def test_failures_replay_command_reproduces_error(run_query, capsys):
    lines = run_query("failures").splitlines()
    (message,) = [line.split(" × ")[1] for line in lines if " × " in line]
    (command,) = [shlex.split(line) for line in lines if line.startswith("  simstudy replay")]
    assert command[-2] == "--store"
    assert invoke_command(command[1:]) == 0
    assert message in capsys.readouterr().out


def test_plot_and_report_write_files(run_query, tmp_path, monkeypatch, store):
    monkeypatch.chdir(tmp_path)
    assert run_query("plot", "risk", "--metric", "rmse", "--output", "rmse.svg") == "rmse.svg\n"
    assert (tmp_path / "rmse.svg").read_text(encoding="utf-8").startswith("<?xml")
    assert run_query("report", "--where", "n=10") == "study.html\n"
    page = (tmp_path / "study.html").read_text(encoding="utf-8")
    assert "is too large" in page
    assert str(store.parent) not in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["summary", "--where", "n=11"], "choices: 10, 40"),
        (["compare", "--baseline", "meen"], "did you mean mean"),
        (["agreement"], "no selected cell has exact values"),
        (["arrival", "--tolerance", "10"], "0.1 for 10%"),
        (["plot", "zip"], "needs a truth, and estimators"),
    ],
)
def test_query_invalid_argument_exits_2(run_query, arguments, message):
    assert message in run_query(*arguments, status=2)


@pytest.mark.slow
def test_report_of_density_run_has_all_plots(tmp_path):
    config = {
        "seed": 1,
        "replicates": 300,
        "dimensions": [2],
        "sample_sizes": [2000, 200],
        "densities": {"normal": {"family": "normal", "covariance": [1, 0.25]}},
        "points": {
            "mode": 0,
            "cut": {"line": {"from": -1, "to": 1, "count": 3}},
            "plane": {"grid": {"x": [0, 0.5], "y": [0, 0.2], "count": 2}},
        },
        "estimators": {
            "kde": {"kind": "kernel", "a": [1, 2], "norm": "optimal"},
            "double": {"kind": "double", "a": 1},
        },
    }
    results = simstudy.run(config, store=tmp_path / "store.zarr", workers=1, quiet=True)
    assert set(results.agreement().frame["verdict"]) == {"agrees"}
    assert results.over("plane")["mse"].sel(n=200, estimator="double").squeeze().dims == ("y", "x")
    page = results.report(tmp_path / "page.html").read_text(encoding="utf-8")
    for kind in ("risk", "ratio", "tradeoff", "qq", "curve", "map"):
        assert f"simstudy plot STORE {kind}" in page
    assert "kde†" in page
    assert "as printed" in page
