"""The bias–variance trade-off in the smoothing constant a."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.ticker import LogLocator, NullFormatter

from simstudy.analysis.cells import NoApplicableCellsError
from simstudy.analysis.metrics import add_missing_metrics
from simstudy.analysis.plots.facet_grid import FacetGrid, StudyFigure
from simstudy.analysis.plots.metric_values import BARS_CAPTION, Z95, build_metric_frame
from simstudy.analysis.plots.styles import GREY
from simstudy.analysis.study_kinds import get_study_kind

# For each metric: its name in the legend, the power to which it is raised, its marker and its line style.
_COMPONENTS = {
    "mse": ("MSE", 1, "o", "-"),
    "variance": ("variance", 1, "v", "--"),
    "bias": ("bias²", 2, "^", ":"),
}


def _select_sweeps(cells: pd.DataFrame, families: dict[str, str]) -> pd.DataFrame:
    """Relabel `cells` with their estimator's family, and keep the families with several members."""
    cells = cells.rename(index=families, level="estimator")
    return cells[cells.index.duplicated(keep=False)]


def plot_tradeoff(dataset: xr.Dataset) -> StudyFigure:
    """Plot squared bias, variance and MSE against a, for the estimators that sweep their smoothing."""
    study_kind = get_study_kind(dataset)
    families = {
        label: study_kind.get_estimator_family(label) for label in dataset["estimator"].values.tolist()
    }
    if len(set(families.values())) == len(families):
        raise NoApplicableCellsError(
            "a trade-off plot needs a density estimator that sweeps a, k or bandwidth, as in `a: [0.5, 1, 2]`"
        )
    dataset = add_missing_metrics(dataset, list(_COMPONENTS))
    names = [metric + suffix for metric in _COMPONENTS for suffix in ("", "_mcse", "_clt")]
    frame = build_metric_frame(dataset, "mse", "a", "a_optimal", *names)
    grid = FacetGrid(
        dataset, _select_sweeps(frame[frame["a"] > 0], families), [], "The bias–variance trade-off"
    )
    for axes, panel in grid.iterate_panels():
        cells, colour = panel.sort_values("a"), grid.get_style(panel)["color"]
        a = cells["a"].to_numpy()
        for metric, (name, power, marker, line_style) in _COMPONENTS.items():
            value, half_width = cells[metric].abs().to_numpy(), Z95 * cells[f"{metric}_mcse"].to_numpy()
            # If a bias may be 0, the bar of its square extends below the logarithmic axis.
            y, low, high = np.array([value, np.maximum(value - half_width, 0), value + half_width]) ** power
            fill_style = "full" if metric == "mse" else "none"
            style: dict[str, Any] = {"marker": marker, "markersize": 4, "fillstyle": fill_style}
            grid.add_legend_entry(name, linestyle=line_style, linewidth=1, **style)
            axes.errorbar(a, y, [y - low, high - y], color=colour, linestyle="", elinewidth=1, **style)
            axes.plot(
                a, cells[f"{metric}_clt"].to_numpy() ** power, color=colour, linestyle=line_style, linewidth=1
            )
        if cells["a_optimal"].notna().any():
            line = grid.add_legend_entry("a*", linestyle="-.", linewidth=0.8)
            axes.axvline(cells["a_optimal"].median(), color=GREY, **line)
        axes.set(xscale="log", yscale="log")
        if (min_mse := cells["value"].min()) > 0:
            axes.set_ylim(min_mse / 50, cells["value"].max() * 2)
        if a.max() < 100 * a.min():
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axes.xaxis.set_major_formatter(lambda value, _: f"{value:g}")
            axes.xaxis.set_minor_formatter(NullFormatter())
    return grid.finish_figure("a", "squared error", "Markers: simulation. Lines: the CLT.", BARS_CAPTION)
