"""Curves along a line of points, and maps over a grid."""

import json
import math
from typing import Literal

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, LogNorm, Normalize
from matplotlib.patheffects import withStroke

from simstudy.analysis.cells import NoApplicableCellsError
from simstudy.analysis.number_formatting import format_number
from simstudy.analysis.plots.facet_grid import FacetGrid, StudyFigure
from simstudy.analysis.plots.metric_values import (
    BANDS_CAPTION,
    Z95,
    build_metric_frame,
    choose_default_metric,
    draw_theory_lines,
    spans_factor,
)
from simstudy.analysis.plots.styles import GREY
from simstudy.analysis.study_kinds import get_study_kind
from simstudy.analysis.text_formatting import format_axis_label, format_metric_name, to_sentence_case
from simstudy.engine.errors import SelectionError, format_suggestion

_MAX_ELLIPSES_PER_AXIS = 11


def _select_point_set(
    dataset: xr.Dataset, metric: str, name: str, shape: Literal["line", "grid"]
) -> tuple[str, pd.DataFrame]:
    """Return the title of the point set `name`, by default the first, and its cells with coordinates."""
    all_sets = get_study_kind(dataset).list_point_sets()
    point_sets = {key: points for key, points in all_sets.items() if ("y" in points) == (shape == "grid")}
    if not point_sets:
        raise NoApplicableCellsError(f"this plot needs a {shape} of points, and the selected cells have none")
    name = name or next(iter(point_sets))
    if name not in point_sets:
        raise SelectionError(
            f"points must name a {shape}, got {name!r}; {format_suggestion(name, point_sets)}"
        )
    cells = build_metric_frame(dataset, metric, "truth", "norm_matrix")
    coordinates = point_sets[name].reindex(cells.index.get_level_values("point")).set_axis(cells.index)
    return format_axis_label(name), cells.assign(**coordinates).dropna(subset="x")


def plot_curve(dataset: xr.Dataset, metric: str = "", points: str = "") -> StudyFigure:
    """Plot `metric` along the line `points`. By default, plot the mean estimate and the truth."""
    show_mean = not metric and "bias" in dataset
    metric = metric or choose_default_metric(dataset, ["bias"])
    name, frame = _select_point_set(dataset, metric, points, "line")
    if show_mean:
        frame = frame.assign(value=frame["value"] + frame["truth"], exact=np.nan, clt=np.nan)
    y_label = "mean estimate" if show_mean else format_metric_name(metric)
    grid = FacetGrid(dataset, frame, ["point", "estimator"], f"{to_sentence_case(y_label)} along {name}")
    for axes, panel in grid.iterate_panels(size=(3.4, 2.5)):
        for cells, style, _ in grid.iterate_estimators(panel.sort_values("x")):
            x, y, half_width = (
                cells["x"].to_numpy(),
                cells["value"].to_numpy(),
                Z95 * cells["error"].to_numpy(),
            )
            axes.fill_between(
                x, y - half_width, y + half_width, color=style["color"], alpha=0.25, linewidth=0
            )
            (markers,) = axes.plot(x, y, linestyle="", **style)
            markers.set_markersize(3 if len(x) < 60 else 1.5)
            if not draw_theory_lines(grid, axes, x, cells, style["color"]):
                axes.plot(x, y, color=style["color"], linestyle=":", linewidth=1)
        if show_mean:
            truth = panel.drop_duplicates("x").sort_values("x")
            line = grid.add_legend_entry("truth", color=GREY, linewidth=1)
            axes.plot(truth["x"].to_numpy(), truth["truth"].to_numpy(), **line)
        else:
            _limit_y_range(axes, panel)
    return grid.finish_figure("x", y_label, "Markers: simulation.", BANDS_CAPTION)


def _limit_y_range(axes: Axes, panel: pd.DataFrame) -> None:
    """Fit the y axis to the simulated values, since the CLT's can diverge in a density's tails."""
    half_width = Z95 * panel["error"].fillna(0)
    low, high = (panel["value"] - half_width).min(), (panel["value"] + half_width).max()
    bottom, top = axes.get_ylim()
    if high > low:
        axes.set_ylim(max(bottom, low - (high - low) / 2), min(top, high + (high - low) / 2))


def plot_map(dataset: xr.Dataset, metric: str = "", points: str = "") -> StudyFigure:
    """Plot `metric` over the grid `points`. At p = 2, also draw the balls of a non-Euclidean norm."""
    metric = metric or choose_default_metric(dataset, ["mse"])
    name, frame = _select_point_set(dataset, metric, points, "grid")
    grid = FacetGrid(dataset, frame, ["point"], f"{to_sentence_case(format_metric_name(metric))} over {name}")
    scenarios, has_ellipses = frame.index.droplevel(["point", "estimator"]), False
    for axes, panel in grid.iterate_panels(size=(3.6, 3.4)):
        # The estimators of a scenario share a colour scale, so that their panels are comparable.
        scenario = panel.index.droplevel(["point", "estimator"])[:1]
        scale = _choose_colour_scale(frame["value"][scenarios.isin(scenario)])
        table = panel.reset_index(drop=True).pivot(index="y", columns="x", values="value")
        colour_map = "RdBu_r" if isinstance(scale, CenteredNorm) else "viridis"
        mesh = axes.pcolormesh(
            table.columns, table.index, table, norm=scale, cmap=colour_map, rasterized=True
        )
        grid.figure.colorbar(mesh, ax=axes, shrink=0.85).ax.tick_params(which="both", labelsize=8)
        axes.set_aspect("equal" if 0.25 < axes.get_data_ratio() < 4 else "auto")
        axes.grid(False)
        error = format_number(100 * (panel["error"] / panel["value"].abs()).median(), 2)
        axes.set_title(f"{axes.get_title()}\nmedian standard error {error}%", fontsize=9)
        has_ellipses |= _draw_ellipses(axes, panel)
    captions = ["Ellipses: the shape of the norm's ball at each point, not its size."] if has_ellipses else []
    return grid.finish_figure("x", "y", *captions)


def _choose_colour_scale(values: pd.Series) -> Normalize:
    if values.min() < 0:
        return CenteredNorm(0, values.abs().max())
    scale_class = LogNorm if spans_factor(values, 30) else Normalize
    return scale_class(values.min(), values.max())


def _draw_ellipses(axes: Axes, panel: pd.DataFrame) -> bool:
    """Draw the curves ‖A(u − z)‖ = constant, scaled to the grid spacing. Return whether there were any."""
    all_ticks = [np.unique(panel[name]) for name in "xy"]
    x_ticks, y_ticks = (ticks[:: math.ceil(len(ticks) / _MAX_ELLIPSES_PER_AXIS)] for ticks in all_ticks)
    spacings = np.r_[np.diff(x_ticks), np.diff(y_ticks)]
    if "norm_matrix" not in panel or len(spacings) == 0:
        return False
    cells = panel[panel["x"].isin(x_ticks) & panel["y"].isin(y_ticks) & (panel["norm_matrix"] != "")]
    matrices = [np.array(json.loads(text)) for text in cells["norm_matrix"]]
    if not matrices or matrices[0].shape != (2, 2):
        return False
    angles = np.linspace(0, 2 * np.pi, 49)
    for matrix, x, y in zip(matrices, cells["x"], cells["y"], strict=True):
        outline = np.linalg.solve(matrix, [np.cos(angles), np.sin(angles)])
        outline *= 0.42 * spacings.min() / np.hypot(*outline).max()
        (line,) = axes.plot(
            x + outline[0], y + outline[1], color="white", linewidth=0.8, scalex=False, scaley=False
        )
        line.set_path_effects([withStroke(linewidth=1.7, foreground="#222222")])
    return True
