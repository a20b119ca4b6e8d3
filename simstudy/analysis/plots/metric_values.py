"""Selecting and drawing a metric's values, error bars and theoretical values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from simstudy.analysis.cells import NoApplicableCellsError, build_cell_frame
from simstudy.analysis.metric_scales import is_rate
from simstudy.analysis.metrics import list_stored_metrics
from simstudy.analysis.plots.facet_grid import FacetGrid
from simstudy.analysis.study_kinds import THEORY_NAMES

Z95 = 1.96
BARS_CAPTION = "Bars: ± 1.96 Monte Carlo standard errors."
BANDS_CAPTION = "Bands: ± 1.96 Monte Carlo standard errors."


def choose_default_metric(dataset: xr.Dataset, preferred: Sequence[str]) -> str:
    """Return the first of `preferred` that has a stored value, or else the first metric that has one."""
    stored = [name for name in list_stored_metrics(dataset) if dataset[name].notnull().any()]
    if not stored:
        raise NoApplicableCellsError("no selected cell has a value of any metric yet")
    return next((name for name in preferred if name in stored), stored[0])


def build_metric_frame(dataset: xr.Dataset, metric: str, *extra_names: str) -> pd.DataFrame:
    """Return the cells that have `metric`, with the columns `value`, `error` and one for each theory.

    `lower_bound` and `upper_bound` are the limits of the metric's range.
    """
    stored = list_stored_metrics(dataset)
    # `coverage_clt` is a metric, not a theoretical value of `coverage`.
    theories = {theory: name for theory in THEORY_NAMES if (name := f"{metric}_{theory}") not in stored}
    sources = {"value": metric, "error": f"{metric}_mcse", **theories}
    cells = build_cell_frame(dataset, [*sources.values(), *extra_names])
    columns = {column: cells.get(name, np.nan) for column, name in sources.items()}
    columns["lower_bound"], columns["upper_bound"] = (0, 1) if is_rate(metric) else (-np.inf, np.inf)
    return cells.assign(**dict.fromkeys(THEORY_NAMES, np.nan) | columns).dropna(subset="value")


def spans_factor(values: pd.Series, factor: float) -> bool:
    """Return whether `values` are positive and the largest exceeds `factor` times the smallest."""
    return bool(values.min() > 0 and values.max() > factor * values.min())


def needs_log_scale(panels: Sequence[pd.DataFrame], factor: float) -> bool:
    """Return one choice for all `panels`: true if every value is positive, and one panel spans `factor`."""
    return all(panel["value"].min() > 0 for panel in panels) and any(
        spans_factor(panel["value"], factor) for panel in panels
    )


def compute_bar_lengths(cells: pd.DataFrame) -> np.ndarray:
    """Return 1.96 times `error` below and above `value`, within the metric's range. The shape is (2, n)."""
    values, half_widths = cells["value"].to_numpy(), Z95 * cells["error"].to_numpy()
    distances = [values - cells["lower_bound"].to_numpy(), cells["upper_bound"].to_numpy() - values]
    return np.minimum(half_widths, np.maximum(distances, 0))


def draw_error_bars(axes: Axes, x: Any, cells: pd.DataFrame, **style: Any) -> None:
    """Draw the `value` of `cells` at `x`, with bars of ± 1.96 times their `error`."""
    axes.errorbar(x, cells["value"].to_numpy(), compute_bar_lengths(cells), elinewidth=1, zorder=3, **style)


def draw_theory_lines(grid: FacetGrid, axes: Axes, x: Any, cells: pd.DataFrame, colour: str) -> bool:
    """Draw the exact and CLT values of `cells` at `x`. Return whether there were any."""
    line_styles = {
        name: style for name, style in {"exact": "-", "clt": "--"}.items() if cells[name].notna().any()
    }
    for theory, line_style in line_styles.items():
        # A line through a single value would be invisible.
        marker = "_" if cells[theory].count() == 1 else ""
        style = grid.add_legend_entry(THEORY_NAMES[theory], linestyle=line_style, linewidth=1)
        axes.plot(x, cells[theory].to_numpy(), color=colour, marker=marker, markersize=12, **style)
    return bool(line_styles)
