"""The table options, plots and report sections that prepare results for publication."""

import json

import numpy as np
import pytest

from simstudy.analysis import Results
from simstudy.engine.errors import InvalidArgumentError
from tests.analysis.datasets import build_dataset


@pytest.fixture(scope="module")
def results():
    """`tied` is `good` plus noise. `shifted` is worse by much less than an unpaired standard error."""
    noise = np.random.default_rng(1).standard_normal((2, 2, 400))
    good, extra = noise - noise.mean(axis=-1, keepdims=True)
    estimate = np.stack([good + 0.2, good + 0.201 + extra, good + 0.21, good], axis=1)
    axes = {"n": [10, 20], "estimator": ["good", "tied", "shifted", "oracle"]}
    oracle = np.array([False, False, False, True])
    dataset = build_dataset(axes, estimate, ["bias"], {"se": np.ones_like(estimate)}, oracle=oracle)
    config = {
        "description": "A <b>trial</b>.",
        "estimators": {"good": {"use": "f", "display_name": "Good & fast"}},
    }
    return Results(dataset.assign_attrs(config=json.dumps(config)))


def test_summary_marks_best_by_paired_error_without_oracles(results):
    text = results.summary(format="markdown", columns="estimator", bold_best=True, digits=3, mcse="none")
    assert "| 10 | **0.200** | **0.201** | 0.210 | 0.000 |" in text
    assert "bias: Good \\& fast" in text


def test_summary_layout_options_leave_csv_unchanged(results):
    assert results.summary(format="csv", columns="n", digits=1, scale=10) == results.summary(format="csv")


def test_summary_limit_counts_pivoted_rows(results):
    assert "first 1 of 2 rows" in results.summary(columns="estimator", limit=1)


@pytest.mark.parametrize("options", [{"columns": "m"}, {"digits": -1}, {"scale": 0}, {"mcse": "short"}])
def test_summary_rejects_invalid_option(results, options):
    with pytest.raises(InvalidArgumentError, match=next(iter(options))):
        results.summary(**options)


@pytest.mark.parametrize("kind", ["box", "scatter", "se"])
def test_plot_omits_annotations_and_sets_size(results, kind):
    figure = results.select(n=10).plot(kind, title=False, caption=False, size="6x4")
    assert not figure.texts
    assert figure.get_size_inches().tolist() == [6, 4]


def test_report_opens_with_escaped_description(results, tmp_path):
    page = results.select(n=10, estimator="good").report(tmp_path / "report.html").read_text()
    assert (
        page.index("A &lt;b&gt;trial") < page.index("<table") < page.index("<img") < page.index('id="design"')
    )
