"""The power curve: a metric against a numeric factor, with the target and the solutions of `solve`."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from scipy.special import ndtr, ndtri

from simstudy.analysis.cells import NoApplicableCellsError, get_axis_names
from simstudy.analysis.metric_scales import is_rate
from simstudy.analysis.plots.facet_grid import FacetGrid, StudyFigure
from simstudy.analysis.plots.metric_values import (
    BARS_CAPTION,
    build_metric_frame,
    choose_default_metric,
    draw_error_bars,
    spans_factor,
)
from simstudy.analysis.plots.styles import GREY
from simstudy.analysis.solutions import build_solution_frame, format_solution, read_search_record
from simstudy.analysis.text_formatting import format_metric_name, format_metric_title
from simstudy.engine.errors import InvalidArgumentError, format_suggestion

# The horizontal axis ends at this multiple of the largest solution's distance from the range's start.
_VIEW_FACTOR = 2.5
_SEARCH_CAPTION = (
    "Curves are smoothed through the values that the search tried, and fainter points have fewer replicates. "
    "Vertical lines and bands: solutions with 95% intervals."
)


def plot_power(dataset: xr.Dataset, metric: str | None = None, along: str | None = None) -> StudyFigure:
    """Plot `metric` against the numeric axis `along`, on linear axes. Both default to those of `solve`."""
    record = read_search_record(dataset)
    numeric_axes = [axis for axis in get_axis_names(dataset) if dataset[axis].dtype.kind in "iuf"]
    if not numeric_axes:
        raise NoApplicableCellsError("the power plot needs a numeric factor, and the study has none")
    along = along or (record["factor"] if record else max(numeric_axes, key=dataset.sizes.__getitem__))
    if along not in numeric_axes:
        raise InvalidArgumentError(
            f"along must be a numeric axis, got {along!r}; {format_suggestion(along, numeric_axes)}"
        )
    metric = metric or (record["metric"] if record else choose_default_metric(dataset, ["rejection_rate"]))
    if record and (record["factor"], record["metric"]) != (along, metric):
        record = None
    cells = build_metric_frame(dataset, metric)
    grid = FacetGrid(dataset, cells, [along, "estimator"], format_metric_title(dataset, metric))
    solutions = build_solution_frame(dataset, record) if record else None
    for axes, panel in grid.iterate_panels():
        if record and solutions is not None:
            _draw_searches(grid, axes, panel, record, solutions)
        else:
            for series, style, _ in grid.iterate_estimators(panel):
                draw_error_bars(axes, series.index.get_level_values(along), series, linewidth=1, **style)
    captions = [BARS_CAPTION, _SEARCH_CAPTION] if record else [BARS_CAPTION]
    return grid.finish_figure(along, format_metric_name(metric), *captions)


def _draw_searches(
    grid: FacetGrid, axes: Axes, panel: pd.DataFrame, record: dict[str, Any], solutions: pd.DataFrame
) -> None:
    factor, (low, high), target = record["factor"], record["range"], record["target"]
    labels = panel.index.to_frame(index=False).drop(columns=factor)
    solutions = solutions[solutions.index.isin(list(labels.itertuples(index=False, name=None)))]
    if len(solutions) and solutions["upper"].notna().all():
        high = min(high, low + _VIEW_FACTOR * max(solutions["upper"].max() - low, (high - low) * 1e-9))
    axes.axhline(
        target, color=GREY, **grid.add_legend_entry(f"target {target:g}", linestyle="--", linewidth=1)
    )
    line_count = 0
    for series, style, _ in grid.iterate_estimators(panel):
        levels, colour = series.index.get_level_values(factor).to_numpy(float), style["color"]
        counts, is_visible = series["attempted"].to_numpy(float), (low <= levels) & (levels <= high)
        for index in np.flatnonzero(is_visible):
            alpha = 0.2 + 0.8 * np.sqrt(counts[index] / counts.max())
            draw_error_bars(axes, levels[[index]], series.iloc[[index]], alpha=alpha, linestyle="", **style)
        if len(levels) > 2:
            curve_levels = np.linspace(max(low, levels.min()), min(high, levels.max()), 200)
            curve = smooth_metric(record["metric"], levels, series["value"], counts, curve_levels)
            axes.plot(curve_levels, curve, color=colour, linewidth=1.2)
        estimator = series.index.get_level_values("estimator")[0]
        for _, row in solutions[solutions.index.isin([estimator], level="estimator")].dropna().iterrows():
            axes.axvspan(row["lower"], row["upper"], color=colour, alpha=0.2, linewidth=0)
            axes.axvline(row["solution"], color=colour, linewidth=0.8)
            text = "{} ({} to {})".format(*format_solution(row, record["integer"]))
            is_rising = series["value"].iloc[-1] >= series["value"].iloc[0]
            axes.annotate(
                text,
                (0.98, 0.02 if is_rising else 0.92),
                (0, line_count * (10 if is_rising else -10)),
                xycoords="axes fraction",
                textcoords="offset points",
                ha="right",
                color=colour,
                fontsize=8,
            )
            line_count += 1


def smooth_metric(
    metric: str, levels: np.ndarray, values: pd.Series, counts: np.ndarray, curve_levels: np.ndarray
) -> np.ndarray:
    """Return `values`, each from `counts` replicates at one of `levels`, smoothed at `curve_levels`."""
    if levels.min() > 0:
        levels, curve_levels = np.log(levels), np.log(curve_levels)
    responses = values.to_numpy()
    if is_rate(metric):
        # On the probit scale the curve approaches 0 and 1 without reaching them.
        rates = np.clip(responses, 0.5 / counts, 1 - 0.5 / counts)
        probits = ndtri(rates)
        precisions = counts * np.exp(-(probits**2)) / (rates * (1 - rates))
        return ndtr(_fit_local_lines(levels, probits, precisions, curve_levels))
    if spans_factor(values, 100):
        return np.exp(_fit_local_lines(levels, np.log(responses), counts, curve_levels))
    return _fit_local_lines(levels, responses, counts, curve_levels)


def _fit_local_lines(x: np.ndarray, y: np.ndarray, precisions: np.ndarray, new_x: np.ndarray) -> np.ndarray:
    """Return a weighted local linear regression at `new_x`, with a bandwidth from the widest gap in `x`."""
    offsets = (x - new_x[:, np.newaxis]) / (1.2 * np.diff(x).max())
    weights = precisions * np.exp(-(offsets**2) / 2)
    first, second = ((weights * offsets**power).sum(axis=1, keepdims=True) for power in (1, 2))
    weights *= second - first * offsets
    return np.clip(weights @ y / weights.sum(axis=1), y.min(), y.max())
