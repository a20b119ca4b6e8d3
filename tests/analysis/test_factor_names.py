"""A custom study whose factors have the names of a density study's axes, coordinates and cell attributes."""

import numpy as np
import pytest

from simstudy import Refusal
from simstudy.analysis import Results
from simstudy.analysis.report import page
from tests.analysis.datasets import build_dataset


@pytest.mark.parametrize(
    "names",
    [
        ("point", "x"),
        ("point", "x", "y"),
        ("density", "p", "n"),
        ("oracle", "sampler", "a"),
        ("mse_exact", "bias_clt", "variance_clt"),
        ("variance_clt_printed", "variance_exact"),
    ],
)
def test_results_with_density_names_as_factors_are_analysed_generically(names, tmp_path, monkeypatch):
    axes = {name: list(range(1, 3 + index)) for index, name in enumerate(names)} | {"estimator": ["u", "v"]}
    shape = [len(labels) for labels in axes.values()]
    results = Results(build_dataset(axes, np.random.default_rng(1).normal(size=(*shape, 20))))
    summary = results.summary(limit=0)
    assert len(summary.frame) == np.prod(shape)
    assert not any(text in summary for text in ("CLT", "Exact", "Oracle"))
    assert not results.compare("u").frame.empty
    for query in (results.agreement, results.arrival, lambda: results.over("1"), lambda: results.plot("map")):
        with pytest.raises(Refusal):
            query()
    monkeypatch.setattr(page, "_render_plots", lambda dataset: [])
    assert "Theorem 5" not in results.report(tmp_path / "report.html").read_text()
