"""`summarise`: metrics of estimates computed outside simstudy."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy.engine.errors import InvalidArgumentError

REFERENCE = Path(__file__).parents[3] / "shared" / "reference"
STATA = {
    "bias": ("bias", 1),
    "empse": ("empirical_se", 1),
    "relprec": ("relative_precision", 100),
    "mse": ("mse", 1),
    "modelse": ("model_se", 1),
    "relerror": ("model_se_relative_error", 100),
    "cover": ("coverage", 1),
    "power": ("rejection_rate", 1),
}


@pytest.fixture
def frame():
    rng = np.random.default_rng(5)
    rows = pd.MultiIndex.from_product(
        [[40, 10], ["a", "b"], range(1, 61)], names=["n", "estimator", "replicate"]
    )
    return pd.DataFrame(
        {"estimate": rng.normal(size=240), "se": rng.uniform(0.5, 1.5, 240)}, rows
    ).reset_index()


@pytest.mark.skipif(not (REFERENCE / "MIsim.csv").exists(), reason="the MIsim data are not redistributed")
def test_summarise_matches_stata_on_misim():
    estimates = pd.read_csv(REFERENCE / "MIsim.csv")
    expected = pd.read_csv(REFERENCE / "MIsim_expected_stata.csv")
    results = simstudy.summarise(
        estimates,
        truth=0.5,
        null_value=0,
        estimate="b",
        estimator="method",
        replicate="dataset",
        baseline="CC",
    )
    assert len(expected) == 24
    for row in expected.itertuples():
        cell, (name, scale) = results.dataset.sel(estimator=row.method), STATA[row.stat]
        # Stata works in single precision, which a difference of two ratios magnifies.
        assert scale * cell[name].item() == pytest.approx(row.est, rel=1e-6, abs=1e-7 * scale), row
        # The reference values are from a simsum before 0.18, which divided by m − 2 in place of m − 1.
        correction = np.sqrt(998 / 999) if name == "relative_precision" else 1
        assert scale * cell[f"{name}_mcse"].item() == pytest.approx(row.mcse * correction, rel=1e-5), row


def test_summarise_pairs_ragged_shuffled_and_missing_replicates(frame):
    frame.loc[[3, 70], "estimate"] = np.nan
    frame.loc[5, "se"] = np.nan
    frame = frame.drop([10, 11, 65, *range(110, 120)]).sample(frac=1, random_state=1)
    dataset = simstudy.summarise(frame, truth=0, by="n", baseline="a").dataset.sel(n=40)
    kept = frame[(frame.n == 40) & frame.estimate.notna()]
    wide = kept.pivot(index="replicate", columns="estimator", values="estimate")
    both, a = wide.dropna(), dataset.sel(estimator="a")
    assert a["bias"] == pytest.approx(wide.a.mean())
    assert a["model_se"] == pytest.approx(np.sqrt((kept[kept.estimator == "a"].se ** 2).mean()))
    assert (a["completed"], a["failed"]) == (57, 3)
    assert dataset["relative_precision"].sel(estimator="b") == pytest.approx(both.a.var() / both.b.var() - 1)


def test_summarise_returns_results_with_sorted_axes(frame):
    results = simstudy.summarise(frame.assign(truth=1 / frame.n), by="n")
    assert results.dataset["truth"].sel(estimator="a").values.tolist() == [0.1, 0.025]
    assert len(results.frame()) == 4
    assert "coverage" in results.summary()
    assert "paired" in results.compare("a").lower()


def test_summarise_without_replicate_column_is_unpaired(frame):
    dataset = simstudy.summarise(frame.drop(columns="replicate"), truth=0, by="n").dataset
    assert "relative_precision" not in dataset
    assert (dataset["completed"] == 60).all()


def test_summarise_accepts_only_p_values():
    results = simstudy.summarise(pd.DataFrame({"p": [0.01, 0.05, 0.2, np.nan, 0.9]}), p_value="p")
    assert results.dataset["rejection_rate"].item() == 0.5


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"by": ()}, "several rows have replicate = 1"),
        ({}, {"estimate": "estimat"}, "did you mean estimate"),
        ({}, {"baseline": "c"}, "not an estimator"),
        ({}, {"level": 95}, "between 0 and 1"),
        ({}, {"null_value": "se"}, "varies within a cell"),
        ({}, {"metrics": ["coverag"]}, "did you mean coverage"),
        ({"se": -1}, {}, "has -1, which is a negative se"),
        ({"estimate": "0,5"}, {}, "must be numeric"),
        ({"replicate": np.nan}, {}, "missing values"),
    ],
)
def test_summarise_raises_for_invalid_input(frame, change, options, message):
    with pytest.raises(InvalidArgumentError, match=message):
        simstudy.summarise(frame.assign(**change), **{"by": "n", "truth": 0, **options})
