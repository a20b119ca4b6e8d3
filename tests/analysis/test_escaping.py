"""Users' labels and messages are escaped in every format."""

import csv
import io
import json
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
from markdown_it import MarkdownIt

from simstudy.analysis import Results
from tests.analysis.datasets import build_dataset, build_density_results

SPECIAL_LABELS = [
    "<script>alert(1)</script>",
    "=1+1",
    r"$\bad{x}$ & 5% #_^~",
    "a|b **c** [d](e) `f`",
    "[x] (μ) --",
    "@a",
    "*",
]
CONTROL_LABEL = "red\x1b[31m\u202e\nline"


def build_results_with_labels(labels=SPECIAL_LABELS):
    incident = {"kind": "warning", "message": labels[0], "count": 1, "replicate": 0, "traceback": labels[0]}
    estimate = np.random.default_rng(1).standard_normal((len(labels), len(labels), 30))
    variables = {"note": labels[0], "incidents": json.dumps({"groups": [incident]})}
    dataset = build_dataset(
        {"a_factor": labels, "estimator": labels}, estimate, outputs={"se": estimate**2}, **variables
    )
    return Results(dataset.assign_attrs(name=labels[0], sources=json.dumps({labels[0]: labels[0]})))


class ParsedPage(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_summary_html_and_markdown_escape_labels():
    results = build_results_with_labels()
    markdown = MarkdownIt().enable("table").render(results.summary(format="markdown"))
    for page in map(ParsedPage, [results.summary(format="html"), results._repr_html_(), markdown]):
        assert not page.tags & {"script", "a", "code", "em"}
        assert set(SPECIAL_LABELS) <= set(page.texts)


def test_report_escapes_labels(tmp_path):
    results = build_results_with_labels().select(a_factor=SPECIAL_LABELS[:3], estimator=SPECIAL_LABELS[:3])
    page = ParsedPage(results.report(tmp_path / "page.html").read_text(encoding="utf-8"))
    assert "script" not in page.tags
    assert set(SPECIAL_LABELS[:3]) <= set(page.texts)


def test_summary_csv_escapes_formulas_but_not_negative_numbers():
    rows = list(
        csv.DictReader(
            io.StringIO(build_results_with_labels([*SPECIAL_LABELS, "-2", "\t=x"]).summary(format="csv"))
        )
    )
    assert {"'=1+1", "'@a", "-2", "\\t=x", SPECIAL_LABELS[0]} <= {row["estimator"] for row in rows}
    assert min(float(row["bias"]) for row in rows) < 0


def test_tables_escape_control_characters():
    results = build_results_with_labels([CONTROL_LABEL, "plain"])
    texts = [results.summary(format=item) for item in ("table", "csv", "json", "markdown", "latex")]
    for text in [*texts, results.failures(), results.compare(CONTROL_LABEL)]:
        assert text.replace("\n", "").isprintable()


def test_plot_escapes_mathtext():
    figure = build_results_with_labels().plot("lollipop", where={"a_factor": SPECIAL_LABELS[2]})
    assert SPECIAL_LABELS[2].replace("$", r"\$") in [
        text.get_text() for text in figure.legends[0].get_texts()
    ]
    assert figure.to_bytes("png", 30)


def test_summary_latex_escapes_labels():
    table = build_results_with_labels().summary(format="latex")
    assert r"\$\textbackslash{}bad\{x\}\$ \& 5\% \#\_\textasciicircum{}\textasciitilde{}" in table
    assert table.isascii()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_tables_latex_compiles(tmp_path):
    results = build_density_results(50)
    table_methods = (
        results.summary,
        results.agreement,
        results.arrival,
        results.rates,
        build_results_with_labels().summary,
    )
    body = "\n\n".join(
        [*(item(format="latex") for item in table_methods), results.compare("knn", format="latex")]
    )
    preamble = r"\documentclass{article}\usepackage{booktabs,longtable}\begin{document}"
    (tmp_path / "tables.tex").write_text(f"{preamble}\n{body}\n\\end{{document}}", encoding="utf-8")
    process = subprocess.run(
        ["pdflatex", "-halt-on-error", "tables.tex"], cwd=tmp_path, input=b"", capture_output=True
    )
    assert process.returncode == 0, process.stdout[-2000:]
