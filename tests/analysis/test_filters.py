"""The options `keep` and `common`."""

import numpy as np
import pytest

from simstudy import InvalidArgumentError, Results
from simstudy.analysis.conditions import parse_conditions
from tests.analysis.datasets import build_dataset, build_density_results

COUNT = 203


@pytest.fixture
def outputs():
    rng = np.random.default_rng(0)
    estimate, se = rng.normal(size=(3, COUNT)), rng.lognormal(size=(3, COUNT))
    estimate[1, :10] = se[1, :10] = se[2] = np.nan
    return estimate, se


@pytest.fixture
def results(outputs):
    extra_outputs = {"se": outputs[1], "converged": np.where(np.isnan(outputs[1]), np.nan, outputs[1] < 3)}
    metrics = ("bias", "coverage", "relative_precision")
    return Results(
        build_dataset({"estimator": list("abc")}, outputs[0], metrics, extra_outputs, baseline="a")
    )


def test_keep_recomputes_metrics_and_reports_counts(results, outputs):
    estimate, se = outputs
    # The estimator c returns no se, so the comparison does not apply to it.
    masks = [se[0] < 2, se[1] < 2, np.ones(COUNT, bool)]
    frame = results.frame(keep="se<2")
    assert frame["bias"].tolist() == pytest.approx(
        [row[mask].mean() for row, mask in zip(estimate, masks, strict=True)]
    )
    assert frame["kept"].tolist() == frame["bias_count"].tolist() == [mask.sum() for mask in masks]
    assert frame["kept_rule"].tolist() == ["se<2", "se<2", ""]
    assert not frame["not_converged"].any()
    text = results.summary(keep="se<2", format="markdown")
    assert f"{masks[0].sum() + masks[1].sum()} of 406 replicates" in text
    assert "Not filtered" in text
    assert results.frame()["bias_count"].tolist() == [203, 193, 203]


def test_common_intersects_selected_estimators(results, outputs):
    estimate, se = outputs
    mask = (se[0] < 2) & (se[1] < 2)
    assert results.frame(keep="se<2", common=True)["bias"].tolist() == pytest.approx(
        estimate[:, mask].mean(axis=1)
    )
    assert results.frame(common=True)["kept"].tolist() == [193] * 3
    assert results.frame({"estimator": ["a", "c"]}, common=True)["kept"].tolist() == [203] * 2
    rows = results.compare("a", metrics="bias", keep="se<2", common=True).frame
    assert rows["difference"].tolist() == pytest.approx((estimate[1:] - estimate[0])[:, mask].mean(axis=1))
    assert rows["replicates"].tolist() == [mask.sum()] * 2


def test_keep_filters_unselected_baseline(results, outputs):
    estimate, se = outputs
    mask = (se[0] < 2) & (se[1] < 2)
    [value] = results.frame({"estimator": "b"}, keep="se<2")["relative_precision"]
    assert value == pytest.approx(estimate[0, mask].var() / estimate[1, mask].var() - 1)


def test_plots_and_report_state_counts(results, tmp_path):
    figure = results.plot("zip", keep="converged")
    assert "Kept (converged!=0)" in " ".join(text.get_text() for text in figure.texts).replace("\n", " ")
    assert "Kept (se&lt;2)" in results.report(tmp_path / "report.html", keep="se<2").read_text()


def test_keep_removes_exact_values():
    frame = build_density_results(50).frame(keep="estimate>0")
    assert frame["mse_exact"].isna().all()
    assert frame["mse"].notna().all()


@pytest.mark.parametrize(
    ("keep", "expected"),
    [
        (" se <= 1e1 ", ["se<=10"]),
        ("-5<estimate<5", ["estimate>-5", "estimate<5"]),
        (["10>=abs( se )", "ok=TRUE"], ["abs(se)<=10", "ok==1"]),
        ("se<inf and not ok, ok", ["se<inf", "ok==0", "ok!=0"]),
    ],
)
def test_parse_conditions_accepts_usual_forms(keep, expected):
    assert list(map(str, parse_conditions(keep, ["estimate", "se", "ok"]))) == expected


@pytest.mark.parametrize(
    "keep", ["", "se<", "se<1,5", "se<estimate", "se<1 or se>2", "se<nan", "SE<1", "print(1)<2", "se=>1", 10]
)
def test_parse_conditions_raises_for_other_text(keep):
    with pytest.raises(InvalidArgumentError, match="keep"):
        parse_conditions(keep, ["estimate", "se"])
