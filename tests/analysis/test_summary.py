import csv
import io
import json
import subprocess
import sys

import numpy as np
import pytest
from rich.cells import cell_len

from simstudy.analysis import Results
from simstudy.engine.errors import InvalidArgumentError
from tests.analysis.datasets import build_dataset, build_density_results


def draw_normals(*shape):
    return np.random.default_rng(1).standard_normal(shape)


def normalize_whitespace(text):
    return " ".join(text.split())


def test_summary_row_matches_its_cell():
    results = build_density_results()
    cell = results.dataset.sel(p=2, n=10**6, estimator="kde").squeeze()
    table = results.summary({"p": 2, "n": "1e6", "estimator": "kde"}, "variance")
    (row,) = [line.split() for line in table.splitlines() if line.startswith("kde")]
    assert "simulated × 10⁶" in table
    # Each value is rounded to two decimal places.
    assert float(row[1]) == pytest.approx(1e6 * cell.estimate.values.var(ddof=1), abs=0.005)
    assert float(row[3]) == pytest.approx(1e6 * cell.variance_exact.item(), abs=0.005)
    assert float(row[4]) == pytest.approx(1e6 * cell.variance_clt.item(), abs=0.005)
    assert float(row[5]) == pytest.approx((cell.variance / cell.variance_clt).item(), abs=0.005)
    assert "p = 2, n = 1e6" in table


def test_tables_mark_oracles():
    results = build_density_results()
    for table in (
        results.summary(),
        results.compare("kde"),
        results.compare("knn"),
        results.agreement(),
        results.arrival(),
        results.rates(),
    ):
        assert "knn†" in table
        assert "kde†" not in table
        assert "† Oracle" in table
        assert "oracle" in table.frame


def test_summary_of_wide_study_fits_80_columns():
    axes = {
        "distribution": ["a long name for a shape", "密度が長い名前"],
        "correlation": [0.25, 0.5],
        "n": [20, 50],
    }
    axes["estimator"] = ["trimmed_mean[cut=0.1,side=both]", "mean"]
    results = Results(
        build_dataset(axes, draw_normals(2, 2, 2, 2, 50), outputs={"se": np.ones((2, 2, 2, 2, 50))})
    )
    metrics = ["bias", "mse", "rmse", "coverage", "coverage_bias_eliminated", "model_se_relative_error"]
    table = results.summary(metrics=metrics)
    assert max(map(cell_len, table.splitlines())) <= 80
    assert "distribution = a long name for a shape" in table
    assert max(map(cell_len, build_density_results().summary().splitlines())) <= 80


def test_summary_truncates_long_table_with_filter_hint():
    results = Results(
        build_dataset({"n": range(100), "estimator": ["first", "second"]}, draw_normals(100, 2, 5))
    )
    assert results.summary().count("second") == 60
    assert "first 120 of 200 rows" in results.summary()
    assert "--where n=0" in results.summary()
    assert results.summary(limit=0).count("second") == 100
    assert results.summary(format="markdown").count("second") == 100
    assert len(results.summary().frame) == 200


def test_summary_csv_and_json_keep_full_precision():
    results = build_density_results(mse_exact=np.nan)
    expected = results.dataset["mse"].values.ravel().tolist()
    assert [
        float(row["mse"]) for row in csv.DictReader(io.StringIO(results.summary(format="csv")))
    ] == expected
    rows = json.loads(results.summary(format="json"), parse_constant=pytest.fail)
    assert [row["mse"] for row in rows] == expected
    assert rows[0] | {"n": 1000, "mse_exact": None, "oracle": True} == rows[0]


def test_summary_of_partial_store_reports_replicate_counts():
    counts = {"attempted": [100, 50, 0], "summarised": [100, 32, 0]}
    results = Results(build_dataset({"estimator": ["a", "b", "c"]}, draw_normals(3, 100), **counts))
    table = results.summary()
    assert "PARTIAL: 150 of 300 replicates are stored" in table
    assert "32 to 100 replicates per cell; 1 cell has none yet" in normalize_whitespace(table)
    assert [line.split()[-1] for line in table.splitlines() if line[:2] in ("a ", "b ")] == ["100", "32"]
    assert results.frame(metrics="mae")["mae"][1] == np.abs(draw_normals(3, 100)[1, :32]).mean()
    assert "PARTIAL" in results.compare("a")
    assert "PARTIAL" in results.failures()


def test_summary_of_empty_store_reports_no_values():
    assert "no values yet" in build_density_results(attempted=0).summary(metrics="bias,mae")


def test_summary_with_met_target_is_not_partial():
    assert "PARTIAL" not in build_density_results(attempted=500, target_met=True).summary()


def test_summary_counts_failed_and_lost_separately():
    estimate = draw_normals(2, 100)
    estimate[1, :7] = np.nan
    table = Results(build_dataset({"estimator": ["a", "b"]}, estimate, lost=[0, 2])).summary()
    assert [line.split()[-2:] for line in table.splitlines() if line.startswith(("estimator", "b "))] == [
        ["failed", "lost"],
        ["5", "2"],
    ]


def test_summary_notes_explain_missing_values():
    progress = {"attempted": [50, 50, 0], "requested": [50, 50, 0], "note": ["", "", "there is no a*"]}
    dataset = build_dataset(
        {"estimator": ["a", "b", "c"]}, draw_normals(3, 50), finite_moments=[3, 1, 9], **progress
    )
    table = normalize_whitespace(Results(dataset).summary())
    assert "Not run, 1 cell (estimator = c): there is no a*" in table
    assert "(estimator = b): mse, variance: the estimate's moment of order 2 is infinite" in table.replace(
        "bias: the standard error needs an infinite moment (order 2); ", ""
    )
    assert "(?)" in table
    assert "PARTIAL" not in table


def test_results_sorts_numeric_axes_and_trims_replicates():
    estimate = draw_normals(3, 2, 20)
    dataset = Results(
        build_dataset({"n": [100, 10, 50], "estimator": ["z", "a"]}, estimate, attempted=12)
    ).dataset
    assert dataset["n"].values.tolist() == [10, 50, 100]
    np.testing.assert_array_equal(dataset["estimate"], estimate[[1, 2, 0], :, :12])


def test_select_matches_axis_name_and_swept_option():
    axes = {"paired": [True, False], "n": [10, 1000], "estimator": ["knn[a=1]", "knn[a=2]", "kde[a=1]"]}
    results = Results(build_dataset(axes, draw_normals(2, 2, 3, 5)))
    assert results.select(estimator="knn").dataset.sizes["estimator"] == 2
    assert results.select(estimator="knn", a=1).dataset["estimator"].values.tolist() == ["knn[a=1]"]
    selected = results.frame({"n": np.int64(1000), "paired": "false", "a": [2]})
    assert selected[["paired", "n", "estimator"]].values.tolist() == [[False, 1000, "knn[a=2]"]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"where": {"p": [1, 3]}}, "p = 3 matches nothing; choices: 1, 2"),
        ({"where": {"estimater": "knn"}}, "did you mean estimator"),
        ({"metrics": "varience"}, "did you mean variance"),
        ({"format": "xlsx"}, "choices: table, csv"),
    ],
)
def test_summary_invalid_argument_raises(arguments, message):
    with pytest.raises(InvalidArgumentError, match=message):
        build_density_results(20).summary(**arguments)


def test_compare_frame_renames_column_named_like_factor():
    results = Results(build_dataset({"ratio": [1, 4], "estimator": ["a", "b"]}, draw_normals(2, 2, 30)))
    frame = results.compare("a", metrics="mse").frame
    assert frame["ratio"].tolist() == [1, 4]
    np.testing.assert_allclose(frame["ratio_"], frame["value"] / frame["baseline_value"])


def test_over_unstacks_lines_and_grids():
    coordinates = [(0, np.nan), (1, 5), (0, 5), (1, 7), (2, np.nan), (np.nan, np.nan)]
    points = ["line[x=0]", "grid[x=1,y=5]", "grid[x=0,y=5]", "grid[x=1,y=7]", "line[x=2]", "mode"]
    dataset = build_dataset(
        {"point": points, "estimator": ["a"]},
        draw_normals(6, 1, 9),
        kind="density",
        truth=np.arange(6.0)[:, None],
    )
    x, y = np.transpose(coordinates)
    results = Results(dataset.assign_coords(x=("point", x), y=("point", y)))
    assert results.over("line")["truth"].squeeze().to_series().to_dict() == {0: 0, 2: 4}
    grid = results.over("grid")["truth"].squeeze()
    assert grid.dims == ("y", "x")
    np.testing.assert_array_equal(grid, [[2, 1], [np.nan, 3]])
    with pytest.raises(InvalidArgumentError, match="choices: line, grid"):
        results.over("mode")


def test_tables_do_not_import_plot_or_report_dependencies(pytestconfig):
    # Once there is a dataset, xarray loads dask, and dask loads jinja2.
    code = """
import sys, simstudy.analysis
assert "jinja2" not in sys.modules
from tests.analysis.datasets import build_density_results
results = build_density_results(50)
repr(results), results._repr_html_(), results.compare("knn", format="latex"), results.rates()
assert not {"matplotlib", "simstudy.analysis.report", "numba", "distributed"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], cwd=pytestconfig.rootpath, check=True)


def test_summary_lists_named_points_before_point_sets():
    points = [f"line[x={x}]" for x in range(130)] + ["mode"]
    dataset = build_dataset({"point": points, "estimator": ["a"]}, draw_normals(131, 1, 5), kind="density")
    assert "\nmode " in Results(dataset.assign_coords(x=("point", [*range(130), np.nan]))).summary()


def test_summary_merges_notes_that_differ_in_numbers():
    dataset = build_dataset(
        {"estimator": ["a", "b", "c"]},
        draw_normals(3, 5),
        note=["it holds 0.5 points", "it holds 2e-3 points", ""],
    )
    assert normalize_whitespace(Results(dataset).summary()).endswith(
        "In 2 cells (estimator = a, b), for example: it holds 0.5 points."
    )


@pytest.mark.parametrize("note", ["a reason in any form", "mise: a reason"])
def test_summary_block_has_rows_by_estimand_whatever_the_note(note):
    axes = {"point": ["mode", "tail", "box"], "estimator": ["a"]}
    estimate = draw_normals(3, 1, 20)
    estimate[2] = np.nan
    variables = {
        "truth": [[0], [0], [np.nan]],
        "finite_moments": [[9], [0], [9]],
        "completed": 20,
        "failed": 0,
    }
    dataset = build_dataset(axes, estimate, ["bias"], kind="density", bias_clt=0.0, **variables)
    dataset["note"][1:] = note
    rows = [line.split()[0] for line in Results(dataset).summary().splitlines() if " a  " in line]
    assert rows == ["mode", "tail"]


@pytest.mark.parametrize(("attempted", "notice_count"), [(10, 1), (20, 0)])
def test_table_partial_notices_follow_progress(attempted, notice_count):
    assert len(build_density_results(20, attempted=attempted).summary().table.partial_notices) == notice_count
