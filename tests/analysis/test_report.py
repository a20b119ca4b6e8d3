import os
import re
import shutil
import subprocess

import numpy as np
import pytest

from simstudy.analysis import Results
from simstudy.analysis.report.findings import collect_findings
from simstudy.engine.errors import InvalidArgumentError
from tests.analysis.datasets import build_dataset, build_density_results

# Run in the browser beside the page, which has no scripts of its own.
PROBE_HTML = """<iframe src="page.html" width="{width}" onload="
const page = this.contentDocument, root = page.documentElement;
document.body.textContent = `images ${{[...page.images].filter(image => image.naturalWidth > 0).length}}`
  + ` overflow ${{root.scrollWidth - root.clientWidth}}`
  + ` fetched ${{this.contentWindow.performance.getEntriesByType('resource').length}}`"></iframe>"""


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    results = build_density_results(attempted=1500).select(p=1)
    return results.report(tmp_path_factory.mktemp("report") / "page.html")


def test_report_has_sections_in_order(page):
    text = page.read_text(encoding="utf-8")
    assert re.findall(r"<h2.*?>(.*?)</h2>", text) == [
        "Results",
        "Findings",
        "Design",
        "Further plots",
        "Failures and notes",
        "Reproducing it",
    ]
    design = text.partition('<h2 id="design">')[2]
    assert "".join(heading[0] for heading in re.findall(r"<h3>(.*?)</h3>", design)[:5]) == "ADEMP"
    # The only competitor of kde is an oracle.
    assert "has the lowest" not in text
    for expected in (
        "PARTIAL",
        "6 cells (p = 1)",
        "agrees with all 18 exact values",
        "knn†",
    ):
        assert expected in text
    assert all(link.startswith(("#", "data:")) for link in re.findall(r'(?:src|href)="(.*?)"', text))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
@pytest.mark.parametrize("width", [400, 1200])
def test_report_renders_in_browser_without_requests(page, tmp_path, width):
    probe = page.with_name(f"probe{width}.html")
    probe.write_text(PROBE_HTML.format(width=width))
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
    ]
    flags += ["--disable-component-update", "--disable-sync", "--allow-file-access-from-files", "--dump-dom"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    process = subprocess.run(
        ["chromium", *flags, f"--user-data-dir={tmp_path}", probe.as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert "images 4 overflow 0 fetched 0" in process.stdout


@pytest.mark.slow
def test_report_of_1000_cells_is_under_4_mb(tmp_path):
    axes = {"shape": list("abcde"), "n": [10, 20, 40, 80, 160], "shift": range(10), "estimator": list("wxyz")}
    estimate = np.random.default_rng(1).standard_normal((5, 5, 10, 4, 100))
    dataset = build_dataset(
        axes, estimate, ["bias", "mse", "coverage"], {"se": np.ones_like(estimate)}, level=0.95
    )
    path = Results(dataset).report(tmp_path / "page.html")
    assert path.stat().st_size < 4e6
    assert "Only the first" not in path.read_text(encoding="utf-8")


def test_report_of_empty_store_has_no_plots(tmp_path):
    assert "nothing to plot" in build_density_results(attempted=0).report(tmp_path / "page.html").read_text(
        encoding="utf-8"
    )


def test_report_output_without_html_suffix_raises(tmp_path):
    with pytest.raises(InvalidArgumentError, match=r"output .*study\.yaml"):
        build_density_results(20).report(tmp_path / "study.yaml")


def test_report_accepts_factors_named_like_columns(tmp_path):
    axes = {"slope": [0.5, -1.0], "metric": [True, False], "value": ["1"], "error": ["x"], "n": [20, 10, 40]}
    estimate = np.random.default_rng(1).standard_normal((2, 2, 1, 1, 3, 1, 3000))
    results = Results(build_dataset(axes | {"estimator": ["a"]}, estimate, ["mse"])).select(slope=-1)
    assert "log–log slope" in results.report(tmp_path / "page.html").read_text(encoding="utf-8")
    assert (
        results.plot("nested_loop").axes[0].lines[1].get_ydata().tolist() == results.frame()["mse"].tolist()
    )


@pytest.mark.parametrize(("variance_factor", "is_alarm"), [(1, False), (2, True)])
def test_collect_findings_flags_only_difference_from_exact_values(variance_factor, is_alarm):
    dataset = build_density_results(error=variance_factor, sizes=(25, 100)).dataset
    exact, *others = collect_findings(dataset, tolerance=0.1)
    assert exact.is_alarm == is_alarm
    assert not any(finding.is_alarm for finding in others)


@pytest.mark.parametrize(
    ("replicates", "sizes", "expected"),
    [
        (20_000, (10**6, 10**8), "4 within it by n = 1e6"),
        (2000, (25, 100), "4 still outside at the largest n"),
        (100, (10**6, 10**8), "4 inconclusive"),
    ],
)
def test_collect_findings_counts_series_by_arrival_status(replicates, sizes, expected):
    answers = [
        finding.answer for finding in collect_findings(build_density_results(replicates, sizes).dataset, 0.1)
    ]
    assert f"For the variance, of 4 series in n: {expected}." in " ".join(answers)
