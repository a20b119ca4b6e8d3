"""Box plots and scatter plots of the replicates' outputs."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cbook import boxplot_stats

from simstudy.analysis.cells import NoApplicableCellsError, get_axis_labels, get_variables_by_role
from simstudy.analysis.plots.facet_grid import FacetGrid, StudyFigure
from simstudy.analysis.plots.limits import compute_robust_limits, pad_limits
from simstudy.analysis.plots.samples import read_panel, select_cells_with_replicates
from simstudy.analysis.plots.styles import GREY
from simstudy.analysis.replicates import ReplicateReader
from simstudy.analysis.text_formatting import (
    format_axis_label,
    format_count,
    format_metric_name,
    get_display_names,
    to_sentence_case,
)
from simstudy.engine.errors import InvalidArgumentError, format_suggestion
from simstudy.engine.selection import select_label

_MAX_POINTS = 2000
_MAX_OUTLIERS = 200


class _OutputSource:
    """The cells that have the output `variable`, and their replicates beside those of a baseline."""

    def __init__(self, dataset: xr.Dataset, variable: str, baseline: str = "") -> None:
        outputs = get_variables_by_role(dataset, "output")
        if variable not in outputs:
            suggestion = format_suggestion(variable, outputs)
            raise InvalidArgumentError(f"variable must name an output, got {variable!r}; {suggestion}")
        self._variable, self._reader = variable, ReplicateReader(dataset, [variable])
        self._estimators = get_axis_labels(dataset)["estimator"]
        self.cells = cells = select_cells_with_replicates(dataset, "truth", "draw")
        self.baseline_name, self._baseline_index = "", None
        if baseline:
            baseline = select_label(self._estimators, "baseline", baseline)
            self.baseline_name = get_display_names(dataset).get(baseline, format_axis_label(baseline))
            self._baseline_index = self._estimators.index(baseline)
            rows = cells["_row"].to_numpy()
            draws = pd.Series(np.asarray(cells.get("draw", [""] * len(cells))), rows)
            baseline_rows = self._get_baseline_row(rows)
            is_paired = (draws.to_numpy() == draws.reindex(baseline_rows).to_numpy()) & (
                draws != ""
            ).to_numpy()
            self.cells = cells[is_paired & (rows != baseline_rows)]
            if self.cells.empty:
                raise NoApplicableCellsError(
                    f"no selected estimator shares its data with baseline={baseline!r}"
                )

    def _get_baseline_row(self, row: Any) -> Any:
        return row - row % len(self._estimators) + self._baseline_index

    def read_values(self, cells: pd.DataFrame) -> np.ndarray:
        """Return the output of the one cell in `cells`, then any baseline's, where both are finite."""
        rows = [cells["_row"].iloc[0]]
        if self._baseline_index is not None:
            rows.append(self._get_baseline_row(rows[0]))
        replicates = read_panel(self._reader, pd.DataFrame({"_row": rows}))
        return _stack_finite([replicates[row].outputs[self._variable] for row in rows])


def _stack_finite(arrays: list[np.ndarray]) -> np.ndarray:
    length = min(map(len, arrays))
    values = np.array([array[:length] for array in arrays])
    return values[:, np.isfinite(values).all(axis=0)]


def _require_positive(values: np.ndarray, variable: str) -> None:
    if (values <= 0).any():
        raise InvalidArgumentError(f"log needs positive values of {variable}, got {values.min():g}")


def _annotate_clipping(axes: Axes, count: int) -> int:
    """Print a nonzero `count` in the panel, where it remains if the caption is omitted. Return `count`."""
    if count:
        text = f"{count:,} off scale"
        axes.text(0.99, 0.99, text, ha="right", va="top", fontsize=7, color=GREY, transform=axes.transAxes)
    return count


def _describe_clipping(count: int) -> str:
    return f"Beyond the axes: {format_count(count, 'extreme value')}." if count else ""


def plot_box(
    dataset: xr.Dataset, variable: str = "estimate", baseline: str = "", log: bool = False
) -> StudyFigure:
    """Plot the distribution of an output: with `baseline`, its paired difference, or with `log` its ratio."""
    source = _OutputSource(dataset, variable, baseline)
    label = format_metric_name(variable)
    if baseline:
        label += f" {'/' if log else '−'} that of {source.baseline_name}"
    grid = FacetGrid(dataset, source.cells, ["estimator"], to_sentence_case(label))
    clipped_count, is_empty = 0, True
    box_width = 0.6 / len(grid.cells.index.unique("estimator"))
    for axes, panel in grid.iterate_panels():
        samples = []
        for cells, style, offset in grid.iterate_estimators(panel):
            pair = source.read_values(cells)
            if log:
                _require_positive(pair, variable)
                pair = np.log10(pair)
            if len(values := pair[0] - pair[1] if baseline else pair[0]):
                samples.append(values)
                _draw_box(axes, values, offset, box_width, style, log)
        axes.set(xlim=(-0.5, 0.5), xticks=[], yscale="log" if log else "linear")
        is_empty &= not samples
        references = [float(log)] if baseline else []
        if not baseline and variable == "estimate" and "truth" in panel:
            references = panel["truth"].dropna().unique().tolist()
        for reference in references:
            line = grid.add_legend_entry(source.baseline_name or "truth", linestyle="--", linewidth=0.8)
            axes.axhline(reference, color=GREY, **line)
        if samples and not log:
            limits = [*(limit for values in samples for limit in compute_robust_limits(values)), *references]
            low, high = pad_limits(min(limits), max(limits), 0.02)
            axes.set_ylim(low, high)
            count = sum(int(((values < low) | (values > high)).sum()) for values in samples)
            clipped_count += _annotate_clipping(axes, count)
    if is_empty:
        raise NoApplicableCellsError(f"no selected cell has a value of {variable}")
    caption = "Boxes: median and quartiles. Whiskers: the last values within 1.5 interquartile ranges."
    return grid.finish_figure("", label, caption, _describe_clipping(clipped_count))


def _draw_box(
    axes: Axes, values: np.ndarray, x: float, width: float, style: dict[str, Any], log: bool
) -> None:
    """Draw one box. With `log`, `values` are decimal logarithms, so that the whiskers suit the axis."""
    (statistics,) = boxplot_stats(values)
    outliers = np.sort(statistics["fliers"])
    indices = np.linspace(0, len(outliers) - 1, min(len(outliers), _MAX_OUTLIERS)).round().astype(int)
    statistics["fliers"] = outliers[indices]
    if log:
        statistics = {name: 10.0**value for name, value in statistics.items() if name != "iqr"}
    line = {"color": style["color"]}
    axes.bxp(
        [statistics],
        [x],
        widths=width,
        manage_ticks=False,
        boxprops=line,
        whiskerprops=line,
        capprops=line,
        medianprops=line | {"linewidth": 2},
        flierprops={
            "marker": style["marker"],
            "markersize": 2.5,
            "markeredgecolor": style["color"],
            "alpha": 0.6,
        },
    )


def _draw_points(axes: Axes, x: np.ndarray, y: np.ndarray, colour: str, limits: Any) -> int:
    """Draw the first points. Set any (x, y) `limits`, and return the number of points beyond them."""
    axes.plot(x[:_MAX_POINTS], y[:_MAX_POINTS], ".", color=colour, markersize=3, alpha=0.4, rasterized=True)
    if limits is None:
        return 0
    (left, right), (bottom, top) = limits
    axes.set(xlim=(left, right), ylim=(bottom, top))
    return _annotate_clipping(axes, int(((x < left) | (x > right) | (y < bottom) | (y > top)).sum()))


def _describe_points(max_count: int, clipped_count: int) -> list[str]:
    if max_count == 0:
        raise NoApplicableCellsError("no selected cell has the pairs of values that a scatter plot needs")
    truncation = f"The first {_MAX_POINTS:,} of each panel are drawn." if max_count > _MAX_POINTS else ""
    return ["Each point is one replicate.", truncation, _describe_clipping(clipped_count)]


def plot_scatter(
    dataset: xr.Dataset, variable: str = "estimate", baseline: str = "", log: bool = False
) -> StudyFigure:
    """Plot each estimator's output against that of `baseline`, by default the first, on the same data."""
    source = _OutputSource(dataset, variable, baseline or get_axis_labels(dataset)["estimator"][0])
    label = format_metric_name(variable)
    grid = FacetGrid(dataset, source.cells, [], to_sentence_case(f"{label}, against {source.baseline_name}"))
    clipped_count = max_count = 0
    for axes, panel in grid.iterate_panels(size=(2.9, 2.9)):
        y, x = pair = source.read_values(panel)
        limits = None
        if log:
            _require_positive(pair, variable)
            axes.set(xscale="log", yscale="log")
        else:
            ends = [*compute_robust_limits(x), *compute_robust_limits(y)]
            limits = [(min(ends), max(ends))] * 2
        clipped_count += _draw_points(axes, x, y, grid.get_style(panel)["color"], limits)
        if len(x):
            line = grid.add_legend_entry("equality", linestyle="--", linewidth=0.8)
            axes.plot(*[limits[0] if limits else (pair.min(), pair.max())] * 2, color=GREY, **line)
        max_count = max(max_count, len(x))
    captions = _describe_points(max_count, clipped_count)
    return grid.finish_figure(f"{label} of {source.baseline_name}", label, *captions)


def plot_standard_errors(dataset: xr.Dataset) -> StudyFigure:
    """Plot each replicate's `se` against its estimate."""
    if not {"estimate", "se"} <= set(get_variables_by_role(dataset, "output")):
        raise NoApplicableCellsError("an se plot needs estimators that return `estimate` and `se`")
    cells = select_cells_with_replicates(dataset, "truth")
    grid = FacetGrid(dataset, cells, [], "Standard error against estimate")
    reader, clipped_count, max_count = ReplicateReader(dataset, ["estimate", "se"]), 0, 0
    for axes, panel in grid.iterate_panels():
        (cell,) = read_panel(reader, panel).values()
        x, y = _stack_finite([cell.outputs["estimate"], cell.outputs["se"]])
        if not len(x):
            axes.text(0.5, 0.5, "no standard errors", ha="center", color=GREY, transform=axes.transAxes)
            continue
        limits = compute_robust_limits(x), compute_robust_limits(y)
        clipped_count += _draw_points(axes, x, y, grid.get_style(panel)["color"], limits)
        if "truth" in panel and np.isfinite(truth := panel["truth"].iloc[0]):
            axes.axvline(truth, color=GREY, **grid.add_legend_entry("truth", linestyle="--", linewidth=0.8))
        max_count = max(max_count, len(x))
    return grid.finish_figure("estimate", "SE", *_describe_points(max_count, clipped_count))
