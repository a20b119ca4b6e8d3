"""One metric over all of a study's scenarios: nested-loop and lollipop plots."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from simstudy.analysis.cells import NoApplicableCellsError
from simstudy.analysis.metric_scales import is_rate
from simstudy.analysis.number_formatting import format_number
from simstudy.analysis.plots.facet_grid import FacetGrid, StudyFigure, escape_mathtext
from simstudy.analysis.plots.limits import find_extreme_distances, pad_limits
from simstudy.analysis.plots.metric_values import (
    BANDS_CAPTION,
    BARS_CAPTION,
    build_metric_frame,
    choose_default_metric,
    compute_bar_lengths,
    spans_factor,
)
from simstudy.analysis.plots.styles import GREY
from simstudy.analysis.text_formatting import (
    format_axis_label,
    format_list,
    format_metric_name,
    format_metric_title,
    get_varying_axes,
)
from simstudy.engine.labels import escape_control_characters
from simstudy.engine.metrics import METRICS

_PREFERRED_METRICS = ("mse", "rmse", "bias")
_MAX_SHARED_SCALE_RATIO = 8


class _ReferenceLine(NamedTuple):
    label: str
    value: float


def _get_reference_line(metric: str, cells: pd.DataFrame) -> _ReferenceLine | None:
    """Return the nominal value of `metric`, if all `cells` have the same one."""
    if (definition := METRICS.get(metric)) is None:
        return None
    if definition.is_signed and definition.paired:
        return _ReferenceLine("baseline", 0.0)
    if definition.is_signed and definition.ideal_value == 0:
        return _ReferenceLine("no error", 0.0)
    if "level" not in cells or cells["level"].nunique() != 1:
        return None
    if definition.ideal_value == "level":
        return _ReferenceLine("nominal level", cells["level"].max())
    return _ReferenceLine("nominal size", 1 - cells["level"].max()) if metric == "rejection_rate" else None


def plot_lollipop(dataset: xr.Dataset, metric: str = "") -> StudyFigure:
    """Plot each estimator's `metric` on a stem from the nominal value, with a panel for each scenario."""
    metric = metric or choose_default_metric(dataset, _PREFERRED_METRICS)
    frame = build_metric_frame(dataset, metric, "level")
    grid = FacetGrid(dataset, frame, ["estimator"], format_metric_title(dataset, metric))
    origin = 0.0
    if reference := _get_reference_line(metric, grid.cells):
        origin = reference.value
        grid.add_legend_entry(reference.label, linewidth=0.8)
    stem_lengths = (grid.cells["value"] - origin).abs()
    share_scale = is_rate(metric) or bool(
        stem_lengths.max() < _MAX_SHARED_SCALE_RATIO * stem_lengths.median()
    )
    height = 0.95 + 0.2 * len(grid.cells.index.unique("estimator"))
    panels, has_arrows = list(grid.iterate_panels(size=(2.8, height))), False
    limits = [_compute_stem_limits(panel, origin, is_rate(metric)) for _, panel in panels]
    if share_scale:
        limits = [(min(low for low, _ in limits), max(high for _, high in limits))] * len(limits)
    for (axes, panel), (low, high) in zip(panels, limits, strict=True):
        axes.axvline(origin, color=GREY, linewidth=0.8)
        for cells, style, offset in grid.iterate_estimators(panel):
            value, colour = cells["value"].iloc[0], style["color"]
            end = min(max(value, low), high)
            axes.plot([origin, end], [offset] * 2, color=colour, linewidth=0.8, alpha=0.5)
            if end == value:
                axes.errorbar(
                    value, offset, xerr=compute_bar_lengths(cells), capsize=3, elinewidth=1.5, **style
                )
                continue
            has_arrows, is_right = True, value > high
            axes.plot(
                end, offset, marker=">" if is_right else "<", color=colour, fillstyle="none", clip_on=False
            )
            axes.annotate(
                format_number(value),
                (end, offset),
                (-6 if is_right else 6, 2),
                textcoords="offset points",
                ha="right" if is_right else "left",
                color=colour,
                fontsize=7,
            )
        axes.set(xlim=(low, high), ylim=(0.5, -0.5), yticks=[])
        axes.spines["left"].set_visible(False)
        axes.locator_params(axis="x", nbins=4)
    caption = "An arrowhead marks a value beyond the axis, which is printed beside it." if has_arrows else ""
    return grid.finish_figure(format_metric_name(metric), "", BARS_CAPTION, caption)


def _compute_stem_limits(panel: pd.DataFrame, origin: float, is_bounded: bool) -> tuple[float, float]:
    """Return limits that include `origin`, and every value and bar that would not flatten the others."""
    below, above = np.nan_to_num(compute_bar_lengths(panel))
    ends = panel["value"].to_numpy() + np.array([-below, above])
    if not is_bounded:
        ends = ends[:, ~find_extreme_distances(np.abs(ends - origin).max(axis=0))]
    ends = ends[np.isfinite(ends)]
    return pad_limits(ends.min(initial=origin), ends.max(initial=origin))


def plot_nested_loop(dataset: xr.Dataset, metric: str = "") -> StudyFigure:
    """Plot `metric` over all scenarios in the order of nested loops, with the factors' levels below."""
    metric = metric or choose_default_metric(dataset, _PREFERRED_METRICS)
    frame = build_metric_frame(dataset, metric, "level")
    factors = [axis for axis in get_varying_axes(frame.index) if axis != "estimator"]
    if len(frame) and not factors:
        raise NoApplicableCellsError("a nested-loop plot needs several scenarios, got 1")
    grid = FacetGrid(dataset, frame, [*factors, "estimator"], format_metric_title(dataset, metric))
    ((axes, panel),) = grid.iterate_panels(size=(9, 3.2 + 0.45 * len(factors)))
    scenario_indices = grid.rank_cells(factors)
    scenario_count = scenario_indices.max() + 1
    for cells, style, offset in grid.iterate_estimators(panel.assign(_scenario=scenario_indices)):
        values, below, above = columns = np.full((3, scenario_count), np.nan)
        columns[:, cells["_scenario"]] = [cells["value"], *compute_bar_lengths(cells)]
        x, y = _compute_step_vertices(values)
        low, high = (_compute_step_vertices(limit)[1] for limit in (values - below, values + above))
        axes.fill_between(x, low, high, color=style["color"], alpha=0.2, linewidth=0)
        axes.plot(x, y, color=style["color"], linewidth=1.1 if scenario_count < 200 else 0.5)
        marker_x = np.arange(scenario_count) + 0.5 + 0.7 * offset
        axes.plot(marker_x, values, linestyle="", markevery=1 + scenario_count // 50, **style)
    if reference := _get_reference_line(metric, panel):
        line = grid.add_legend_entry(reference.label, linewidth=0.8, linestyle="--")
        axes.axhline(reference.value, color=GREY, **line)
    elif spans_factor(panel["value"], 30):
        axes.set_yscale("log")
    axes.set(xticks=[], xlim=(0, scenario_count))
    _, first_rows = np.unique(scenario_indices, return_index=True)
    _draw_factor_levels(dataset, axes, panel.index.to_frame(index=False)[factors].iloc[first_rows])
    return grid.finish_figure("", format_metric_name(metric), BANDS_CAPTION)


def _compute_step_vertices(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return x and y of a step function. Matplotlib's `stairs` takes seconds for thousands of steps."""
    return np.repeat(np.arange(len(values) + 1), 2)[1:-1], np.repeat(values, 2)


def _draw_factor_levels(dataset: xr.Dataset, axes: Axes, scenarios: pd.DataFrame) -> None:
    """Draw a step function for each factor, a column of `scenarios`, below `axes`."""
    factor_count = len(scenarios.columns)
    grid_spec = axes.figure.add_gridspec(2, 1, height_ratios=[3.2, 0.45 * factor_count])
    axes.set_subplotspec(grid_spec[0])
    factor_axes = axes.figure.add_subplot(grid_spec[1], sharex=axes)
    factor_axes.set(ylim=(0.9 - factor_count, 1))
    factor_axes.axis("off")
    for row, (factor, labels) in enumerate(scenarios.items()):
        present = set(labels)
        levels = [label for label in dataset[factor].values.tolist() if label in present]
        heights = 0.45 * pd.Index(levels).get_indexer(labels) / max(len(levels) - 1, 1)
        factor_axes.plot(*_compute_step_vertices(heights - row), color=GREY, linewidth=0.8)
        level_list = format_list([format_axis_label(label) for label in levels], 10)
        text = f"{escape_control_characters(str(factor))}: {level_list}"
        factor_axes.text(0, 0.55 - row, escape_mathtext(text[:140]), fontsize=8, va="bottom", in_layout=False)
