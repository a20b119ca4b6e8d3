import json

import numpy as np
import pytest

from simstudy.analysis import Results
from simstudy.engine.errors import Refusal
from tests.analysis.datasets import build_dataset, build_density_results, make_theory_attributes


def draw_normals(*shape):
    return np.random.default_rng(1).standard_normal(shape)


def get_caption(figure):
    return " ".join(" ".join(text.get_text() for text in figure.texts).split())


def get_legend_handles(figure):
    (figure_legend,) = figure.legends
    return {
        text.get_text(): handle
        for text, handle in zip(figure_legend.get_texts(), figure_legend.legend_handles, strict=True)
    }


def get_error_bars(container):
    """Return the points of an error bar series, and the half-widths of its bars."""
    (bars,) = container.lines[2]
    return container.lines[0].get_xydata(), [np.ptp(ends, axis=0).max() / 2 for ends in bars.get_segments()]


def test_plot_risk_draws_values_bars_and_theory():
    results = build_density_results(200)
    axes, cells = results.plot("risk").axes[1], results.dataset.sel(p=2, estimator="kde").squeeze()
    points, half_widths = get_error_bars(axes.containers[1])
    assert axes.get_title() == "p = 2"
    np.testing.assert_allclose(points, np.column_stack([cells["n"], cells["mse"]]))
    np.testing.assert_allclose(half_widths, 1.96 * cells["mse_mcse"])
    drawn = [(line.get_linestyle(), list(line.get_ydata())) for line in axes.lines]
    assert ("-", list(cells["mse_exact"].values)) in drawn
    assert ("--", list(cells["mse_clt"].values)) in drawn


def test_plot_ratio_divides_by_requested_theory():
    results = build_density_results(200).select(p=1, estimator="knn")
    cells = results.dataset.squeeze()
    for against in ("clt", "exact"):
        points, _ = get_error_bars(
            results.plot("ratio", metric="bias", against=against).axes[0].containers[0]
        )
        np.testing.assert_allclose(points[:, 1], cells["bias"] / cells[f"bias_{against}"])


@pytest.mark.parametrize("kind", ["risk", "ratio", "qq", "lollipop", "nested_loop"])
def test_plot_of_selection_keeps_colours_and_updates_caption(kind):
    results = build_density_results(100, attempted=60)
    full_plot, subset_plot = (
        results.plot(kind, where={"p": 1}),
        results.plot(kind, where={"p": 1, "estimator": "kde"}),
    )
    assert (
        get_legend_handles(full_plot)["kde"].get_color()
        == get_legend_handles(subset_plot)["kde"].get_color()
        != get_legend_handles(full_plot)["knn†"].get_color()
    )
    assert "Oracle" in get_caption(full_plot)
    assert "Oracle" not in get_caption(subset_plot)
    assert "PARTIAL" in get_caption(full_plot)


def test_plot_qq_standardises_by_clt():
    results = build_density_results(20_000, sizes=[100]).select(p=1, estimator="knn")
    x, y = results.plot("qq").axes[0].lines[0].get_xydata().T
    inner = abs(x) < 2
    # At n = 100 these estimates have twice the CLT's variance.
    np.testing.assert_allclose(y[inner], np.sqrt(2) * x[inner], atol=0.14)


def test_plot_tradeoff_sorts_sweep_by_a():
    a = np.array([2, 0.5, 1])
    axes = {"estimator": [f"knn[a={item}]" for item in a]}
    dataset = build_dataset(
        axes,
        draw_normals(3, 99) / np.sqrt(a)[:, None] + a[:, None],
        a=a,
        a_optimal=0.8,
        kind="density",
        **make_theory_attributes("clt", a, 1 / a),
    )
    (panel,) = Results(dataset).plot("tradeoff").axes
    mse, variance, bias = (get_error_bars(item)[0] for item in panel.containers)
    assert mse[:, 0].tolist() == [0.5, 1, 2]
    np.testing.assert_allclose(mse[:, 1], variance[:, 1] * 98 / 99 + bias[:, 1])


def build_point_results(points, x, y, **attributes):
    axes = {"p": [2], "point": points, "estimator": ["kde"]}
    dataset = build_dataset(axes, draw_normals(1, len(points), 1, 20), kind="density", **attributes)
    return Results(dataset.assign_coords(x=("point", x), y=("point", y)))


def test_plot_curve_draws_mean_estimate_sorted_by_x():
    results = build_point_results(["line[x=1]", "line[x=0]", "mode"], [1, 0, np.nan], [np.nan] * 3, truth=3.0)
    drawn = results.plot("curve").axes[0].lines[0].get_xydata()
    np.testing.assert_allclose(drawn, np.column_stack([[0, 1], draw_normals(3, 20).mean(1)[[1, 0]]]))


def test_plot_map_draws_values_and_norm_balls():
    x, y, matrix = [0, 0, 1, 1, 2, 2], [0, 1] * 3, np.array([[2, 1], [0, 0.5]])
    points = [f"grid[x={a},y={b}]" for a, b in zip(x, y, strict=True)]
    results = build_point_results(points, x, y, norm_matrix=json.dumps(matrix.tolist()))
    axes = results.plot("map").axes[0]
    np.testing.assert_allclose(axes.collections[0].get_array(), results.over("grid")["mse"].squeeze())
    lengths = np.linalg.norm((axes.lines[3].get_xydata() - [1, 1]) @ matrix.T, axis=1)
    np.testing.assert_allclose(lengths, lengths[0])


def test_plot_zip_ranks_misses_last():
    estimate = draw_normals(1, 400)
    results = Results(build_dataset({"estimator": ["a"]}, estimate, outputs={"se": np.full((1, 400), 0.7)}))
    ends = np.array(results.plot("zip").axes[0].collections[0].get_segments())[:, :, 0]
    misses, expected = ends.prod(axis=1) > 0, np.count_nonzero(abs(estimate) > 1.959964 * 0.7)
    assert misses.tolist() == [False] * (400 - expected) + [True] * expected


def test_plot_caption_reports_omitted_panels():
    figure = Results(build_dataset({"n": range(30), "estimator": ["a"]}, draw_normals(30, 1, 5))).plot(
        "lollipop"
    )
    assert len(figure.axes) == 12
    assert "Only 12 of 30 panels" in get_caption(figure)


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("PDF", b"%PDF")])
def test_plot_files_are_reproducible(tmp_path, suffix, start):
    results, paths = (
        build_density_results(20).select(p=1),
        [tmp_path / "new" / f"{name}.{suffix}" for name in "ab"],
    )
    for path in paths:
        results.plot("ratio", path)
    assert paths[0].read_bytes().startswith(start)
    assert paths[0].read_bytes() == paths[1].read_bytes()


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("lolipop", {}, "did you mean lollipop"),
        ("qq", {"metric": "mse"}, "has no option metric"),
        ("risk", {"output": "study.yaml"}, "output must end in .* got 'study.yaml'"),
        ("ratio", {"metric": "mae"}, "no selected cell has CLT values of mae"),
        ("risk", {"metric": "mse,bias"}, "got 'mse,bias'"),
        ("risk", {"metric": ","}, "one metric, got ','"),
        ("ratio", {"against": "exakt"}, "against .* got 'exakt'"),
        ("tradeoff", {}, "sweeps a"),
        ("curve", {}, "needs a line"),
        ("map", {}, "needs a grid"),
        ("zip", {}, "needs a truth, and estimators"),
    ],
)
def test_plot_invalid_request_raises(kind, options, message):
    with pytest.raises(Refusal, match=message):
        build_density_results(20).plot(kind, **options)
