"""Plots against the sample size."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import NullFormatter

from simstudy.analysis.diagnostics import require_theory
from simstudy.analysis.diagnostics.series import get_numeric_labels
from simstudy.analysis.metric_scales import is_rate
from simstudy.analysis.plots.facet_grid import FacetGrid, StudyFigure, subsample_evenly
from simstudy.analysis.plots.metric_values import (
    BARS_CAPTION,
    build_metric_frame,
    choose_default_metric,
    draw_error_bars,
    draw_theory_lines,
    needs_log_scale,
)
from simstudy.analysis.plots.styles import GREY
from simstudy.analysis.scenarios import split_scenario_axis
from simstudy.analysis.study_kinds import RISK_METRICS, SAMPLE_SIZE_AXIS, THEORY_NAMES
from simstudy.analysis.text_formatting import format_axis_label, format_metric_name, format_metric_title
from simstudy.engine.labels import escape_control_characters


def _configure_size_axis(axes: Axes, sizes: np.ndarray) -> None:
    if sizes.min() > 0:
        axes.set_xscale("log")
        if len(sizes) <= 6 or sizes.max() < 100 * sizes.min():
            # Six ticks for seven sizes would be unevenly spaced.
            ticks = subsample_evenly(sizes.tolist(), 4 if len(sizes) == 7 else 6)
            axes.set_xticks(ticks, [format_axis_label(size) for size in ticks])
            axes.set_xticks([], minor=True)


def plot_risk(dataset: xr.Dataset, metric: str = "", along: str = SAMPLE_SIZE_AXIS) -> StudyFigure:
    """Plot `metric` against the axis `along`, with the exact and CLT values as lines."""
    metric = metric or choose_default_metric(dataset, RISK_METRICS)
    dataset = split_scenario_axis(dataset, along)
    sizes, x_label = get_numeric_labels(dataset, along, "a risk plot"), escape_control_characters(along)
    title = f"{format_metric_title(dataset, metric)} against {x_label}"
    grid = FacetGrid(dataset, build_metric_frame(dataset, metric), [along, "estimator"], title)
    panels = list(grid.iterate_panels())
    is_log = not is_rate(metric) and needs_log_scale([panel for _, panel in panels], 8)
    for axes, panel in panels:
        for cells, style, _ in grid.iterate_estimators(panel):
            x = cells.index.get_level_values(along)
            has_theory = draw_theory_lines(grid, axes, x, cells, style["color"])
            draw_error_bars(axes, x, cells, **style, linestyle="" if has_theory else ":", linewidth=1)
        _configure_size_axis(axes, sizes)
        if is_log:
            axes.set_yscale("log")
    return grid.finish_figure(x_label, format_metric_name(metric), "Markers: simulation.", BARS_CAPTION)


def plot_ratio(dataset: xr.Dataset, metric: str = "", against: str = "clt") -> StudyFigure:
    """Plot simulation over the theory `against`, by n, with the exact values over that theory as lines."""
    metric = metric or choose_default_metric(
        dataset, ["variance"] if against == "clt_printed" else RISK_METRICS
    )
    require_theory(dataset, [metric], against)
    sizes, theory_name = get_numeric_labels(dataset, SAMPLE_SIZE_AXIS, "a ratio plot"), THEORY_NAMES[against]
    frame = build_metric_frame(dataset, metric)
    divisor = frame[against].replace(0, np.nan)
    ratios = {name: frame[name] / divisor for name in ("value", "exact", "clt")}
    ratios["upper_bound"] = frame["upper_bound"] / divisor.abs()
    frame = frame.assign(error=frame["error"] / divisor.abs(), **ratios).dropna(subset="value")
    divisor_name = "exact value" if against == "exact" else theory_name
    title = f"Simulated {format_metric_name(metric)} over the {divisor_name}"
    grid = FacetGrid(dataset, frame, [SAMPLE_SIZE_AXIS, "estimator"], title)
    offset_factor = (sizes.max() / sizes.min()) ** 0.04 if len(sizes) > 1 else 1.05
    panels = list(grid.iterate_panels())
    is_log = needs_log_scale([panel for _, panel in panels], 10)
    for axes, panel in panels:
        axes.axhline(1, color=GREY, linewidth=0.8)
        for cells, style, offset in grid.iterate_estimators(panel):
            x = cells.index.get_level_values(SAMPLE_SIZE_AXIS).to_numpy() * offset_factor**offset
            has_exact_line = against != "exact" and cells["exact"].notna().any()
            if has_exact_line:
                line = grid.add_legend_entry(f"exact / {theory_name}", linewidth=1)
                axes.plot(x, cells["exact"].to_numpy(), color=style["color"], **line)
            if against == "clt_printed":
                line = grid.add_legend_entry("corrected / printed", linestyle="--", linewidth=1)
                axes.plot(x, cells["clt"].to_numpy(), color=style["color"], **line)
            draw_error_bars(axes, x, cells, **style, linestyle="" if has_exact_line else ":", linewidth=1)
        _configure_size_axis(axes, sizes)
        if is_log:
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter(lambda value, _: f"{value:g}")
            axes.yaxis.set_minor_formatter(NullFormatter())
    caption = "Markers: simulation, offset horizontally."
    return grid.finish_figure(SAMPLE_SIZE_AXIS, f"simulated / {theory_name}", caption, BARS_CAPTION)
