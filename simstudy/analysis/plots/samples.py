"""Plots of individual replicates. Only the cells that are drawn are read."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import betaincinv, ndtri

from simstudy.analysis.cells import (
    NoApplicableCellsError,
    build_cell_frame,
    count_usable_replicates,
    get_variables_by_role,
)
from simstudy.analysis.number_formatting import format_ratios
from simstudy.analysis.plots.facet_grid import FacetGrid, StudyFigure
from simstudy.analysis.plots.limits import compute_robust_limits
from simstudy.analysis.plots.metric_values import Z95
from simstudy.analysis.plots.styles import GREY
from simstudy.analysis.replicates import ReplicateReader
from simstudy.analysis.text_formatting import describe_cells, format_list
from simstudy.engine.metrics import METRICS, Replicates, evaluate_metric
from simstudy.engine.metrics.intervals import compute_confidence_limits

_QUANTILE_COUNT = 41
_MAX_INTERVALS = 500
_INTERVAL_OUTPUTS = ("estimate", "se", "df", "lower", "upper")


def select_cells_with_replicates(dataset: xr.Dataset, *names: str) -> pd.DataFrame:
    """Return the cells with two or more replicates, with the variables `names` and a flat index `_row`."""
    cells = build_cell_frame(dataset, names)
    return cells.assign(_row=np.arange(len(cells)))[count_usable_replicates(cells) > 1]


def read_panel(reader: ReplicateReader, panel: pd.DataFrame) -> dict[int, Replicates]:
    """Return the replicates, by `_row`, of cells that differ only in their estimator."""
    axis_indices = np.unravel_index(panel["_row"].to_numpy(), reader.shape)
    cells = reader.read_block([np.unique(indices).tolist() for indices in axis_indices])
    return {int(np.ravel_multi_index(index, reader.shape)): cell for index, cell in cells.items()}


def _select_ranks(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return ranks from 1 and their normal scores, evenly spaced in the scores so that the tails show."""
    scores = ndtri((np.arange(count) + 0.5) / count)
    indices = np.searchsorted(scores, np.linspace(scores[0], scores[-1], _QUANTILE_COUNT))
    indices = np.unique(indices.clip(max=count - 1))
    return indices + 1, scores[indices]


def plot_qq(dataset: xr.Dataset) -> StudyFigure:
    """Plot the estimates' quantiles against the CLT's normal distribution, or else a fitted one."""
    if "estimate" not in get_variables_by_role(dataset, "output"):
        raise NoApplicableCellsError("a Q–Q plot needs estimates, and this study has none")
    frame = select_cells_with_replicates(dataset, "bias_clt", "variance_clt")
    use_clt = "variance_clt" in frame and (frame["variance_clt"] > 0).any()
    if use_clt:
        frame = frame[(frame["variance_clt"] > 0) & frame["bias_clt"].notna()]
    title = f"Q–Q plot against {'the CLT' if use_clt else 'a fitted normal'}"
    grid = FacetGrid(dataset, frame, ["estimator"], title)
    reader, is_empty, incomplete_counts = ReplicateReader(dataset, ["estimate"]), True, []
    for axes, panel in grid.iterate_panels():
        replicates, counts = read_panel(reader, panel), []
        for cells, style, _ in grid.iterate_estimators(panel):
            values = _standardise_estimates(replicates[cells["_row"].iloc[0]], use_clt)
            if len(values):
                ranks, x = _select_ranks(len(values))
                axes.plot(x, values[ranks - 1], linestyle="", fillstyle="none", markeredgewidth=0.8, **style)
                counts.append(len(values))
                if len(values) != (requested := cells["requested"].iloc[0]):
                    location = describe_cells(cells.index, grid.cells.index)
                    incomplete_counts.append(f"{len(values):,} of {requested:,} in {location}")
        if counts:
            is_empty = False
            ranks, x = _select_ranks(min(counts))
            # The i-th of m uniform order statistics is Beta(i, m + 1 − i).
            low, high = (ndtri(betaincinv(ranks, min(counts) + 1 - ranks, tail)) for tail in (0.025, 0.975))
            axes.fill_between(x, low, high, color=GREY, alpha=0.2, linewidth=0)
            axes.plot(x, x, color=GREY, linewidth=0.8)
    if is_empty:
        raise NoApplicableCellsError("a Q–Q plot needs estimates that vary, and the selected cells have none")
    y_label = "error, standardised by the CLT" if use_clt else "standardised estimate"
    captions = ["Band: where 95% of a standard normal sample's quantiles fall."]
    if incomplete_counts:
        captions.append(f"Count of estimates: {format_list(incomplete_counts, 4)}.")
    return grid.finish_figure("normal quantile", y_label, *captions)


def _standardise_estimates(cell: Replicates, use_clt: bool) -> np.ndarray:
    """Return the sorted, standardised estimates. Without the CLT, constant estimates give an empty array."""
    values = np.sort(cell.outputs["estimate"][np.isfinite(cell.outputs["estimate"])])
    if use_clt:
        deviations = values - cell.get_attribute("truth") - cell.get_attribute("bias_clt")
        return deviations / np.sqrt(cell.get_attribute("variance_clt"))
    if len(values) == 0 or values[0] == values[-1]:
        return np.empty(0)
    return (values - values.mean()) / values.std(ddof=1)


def plot_zip(dataset: xr.Dataset) -> StudyFigure:
    """Plot confidence intervals, ranked by their distance from the truth (Morris, White and Crowther)."""
    if not {"se", "lower", "upper"} & set(get_variables_by_role(dataset, "output")) or "truth" not in dataset:
        raise NoApplicableCellsError(
            "a zip plot needs a truth, and estimators that return `se` or `lower` and `upper`"
        )
    frame = select_cells_with_replicates(dataset, "truth", "coverage")
    frame = frame.dropna(subset="coverage" if "coverage" in frame else "truth")
    grid = FacetGrid(dataset, frame, [], "Confidence intervals")
    reader, is_empty = ReplicateReader(dataset, _INTERVAL_OUTPUTS), True
    is_clipped = False
    for axes, panel in grid.iterate_panels(size=(3.1, 2.7), sharey=True):
        (cell,) = read_panel(reader, panel).values()
        coverage = evaluate_metric(METRICS["coverage"], cell)
        if np.isnan(coverage.value):
            axes.text(0.5, 0.5, "no intervals", ha="center", color=GREY, transform=axes.transAxes)
            continue
        is_empty, truth = False, cell.truth
        lower, upper, centiles = _rank_intervals(
            *(limit - truth for limit in compute_confidence_limits(cell))
        )
        miss_colour = grid.add_legend_entry("misses the truth", color="#333333", linewidth=2)["color"]
        colours = np.where((lower <= 0) & (upper >= 0), grid.get_style(panel)["color"], miss_colour).tolist()
        axes.hlines(
            centiles, lower, upper, colors=colours, linewidth=max(170 / len(lower), 0.45), rasterized=True
        )
        left, right = compute_robust_limits(np.r_[lower, upper, 0])
        axes.set_xlim(min(left, 0), max(right, 0))
        is_clipped |= bool(lower.min() < left or upper.max() > right)
        axes.axvline(0, color="white", linewidth=0.8)
        line = grid.add_legend_entry("nominal level", linestyle="--", linewidth=1)
        axes.axhline(100 * cell.get_attribute("level", 0.95), color=GREY, **line)
        low, high = (100 * (coverage.value + sign * Z95 * coverage.mcse) for sign in (-1, 1))
        axes.axhspan(max(low, 0), min(high, 100), color=GREY, alpha=0.25, linewidth=0)
        axes.set_ylim(0, 100)
        heading = f"coverage {format_ratios([coverage.value], [coverage.mcse])[0]}"
        if coverage.count != (requested := panel["requested"].iloc[0]):
            heading += f", count {coverage.count:,} of {requested:,}"
        axes.set_title(f"{axes.get_title()}\n{heading}\ninterval: {coverage.method}", fontsize=9)
    if is_empty:
        raise NoApplicableCellsError("a zip plot needs intervals, and the selected cells have none")
    caption = f"At most {_MAX_INTERVALS} intervals per panel, evenly by rank."
    caption += " Band: coverage ± 1.96 standard errors."
    if is_clipped:
        caption += " Extreme intervals extend beyond the horizontal axis."
    return grid.finish_figure("interval − truth", "centile of distance from truth", caption)


def _rank_intervals(lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return limits and centiles, ordered by |centre| / half-width, which exceeds 1 for a miss."""
    lower, upper = lower[~np.isnan(lower)], upper[~np.isnan(lower)]
    magnitudes = np.abs(np.r_[lower, upper])
    # Infinite limits are drawn just beyond the finite ones.
    bound = 1.2 * magnitudes[np.isfinite(magnitudes)].max(initial=0) or 1
    lower, upper = lower.clip(-bound, bound), upper.clip(-bound, bound)
    with np.errstate(over="ignore"):
        distances = np.abs(lower + upper) / np.maximum(upper - lower, np.finfo(float).tiny)
    count = min(len(lower), _MAX_INTERVALS)
    fractions = (np.arange(count) + 0.5) / count
    order = np.argsort(distances)[(fractions * len(lower)).astype(int)]
    return lower[order], upper[order], 100 * fractions
