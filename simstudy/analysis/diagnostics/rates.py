"""The convergence rate of a risk: the least-squares slope of its logarithm on log n."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import chdtrc

from simstudy.analysis import basis, footnotes
from simstudy.analysis.cells import NoApplicableCellsError, build_cell_frame
from simstudy.analysis.diagnostics.intervals import FAMILYWISE_ERROR_RATE
from simstudy.analysis.diagnostics.series import CellSeries, get_numeric_labels
from simstudy.analysis.number_formatting import DIGITS_NOTE, format_number, format_ratios
from simstudy.analysis.study_kinds import SAMPLE_SIZE_AXIS, get_study_kind
from simstudy.analysis.tables import Block, Column, Table, build_key_columns
from simstudy.analysis.text_formatting import (
    format_axis_label,
    format_metric_name,
    get_varying_axes,
    to_sentence_case,
)
from simstudy.engine.labels import escape_control_characters

_SUFFIXES = ("", "_mcse", "_exact")


class _RateFit(NamedTuple):
    """The fit of one series. The fields are columns of the table's data frame."""

    slope: float
    slope_mcse: float
    exact_slope: float
    last_slope: float
    last_slope_mcse: float
    first: float
    last: float
    straight_p: float


def build_rates_table(
    dataset: xr.Dataset, metrics: Sequence[str], along: str, with_theory: bool = True
) -> Table:
    """Return the log–log slope of each of `metrics` against the numeric axis `along`, for each series."""
    sizes = get_numeric_labels(dataset, along, "a rate")
    cells = build_cell_frame(dataset, ["draw", *(name + suffix for name in metrics for suffix in _SUFFIXES)])
    series = CellSeries(dataset, cells, along)
    frame = pd.concat([_fit_all_series(cells, series, sizes, metric) for metric in metrics])
    if frame.empty:
        raise NoApplicableCellsError(
            f"a rate needs a positive {' or '.join(metrics)} with a standard error at two or more values of "
            f"{along}, and no selected series has that"
        )
    frame["curved"] = frame["straight_p"] < FAMILYWISE_ERROR_RATE / len(frame)
    notes, references = [DIGITS_NOTE], {"exact_slope": "exact"}
    if with_theory and along == SAMPLE_SIZE_AXIS and (theory := get_study_kind(dataset).rate_theory):
        frame["paper_slope"] = theory.compute_slopes(frame)
        references["paper_slope"] = theory.formula
        notes.append(f"{theory.note} Exact: the same fit to the exact values.")
    if frame["curved"].any():
        notes.append("Last step: where the points are off a straight line, the slope between the last two.")
    notes += basis.format_basis_notes(cells)
    notes += footnotes.build_oracle_notes(frame) + footnotes.build_failure_notes(dataset, cells)
    axis_name = escape_control_characters(along)
    layout = partial(_build_blocks, metrics, get_varying_axes(series.index), axis_name, references)
    title = f"Rates: the slope against {axis_name} on logarithmic scales"
    return Table(title, frame, frame, layout, footnotes.build_header_lines(cells), notes)


def _fit_all_series(cells: pd.DataFrame, series: CellSeries, sizes: np.ndarray, metric: str) -> pd.DataFrame:
    missing = np.full(len(cells), np.nan)
    values, errors, exact = (
        series.reshape_values(cells.get(metric + suffix, missing)) for suffix in _SUFFIXES
    )
    draws = series.reshape_values(cells.get("draw", [""] * len(cells)))
    fits = np.full((len(values), len(_RateFit._fields)), np.nan)
    for row, mask in enumerate((values > 0) & (errors > 0) & (sizes > 0)):
        if mask.sum() > 1:
            data_keys = [draw for draw in draws[row, mask] if draw]
            shares_data = len(set(data_keys)) < len(data_keys)
            fits[row] = _fit_rate(
                sizes[mask], values[row, mask], errors[row, mask], exact[row, mask], shares_data
            )
    frame = series.build_frame({"metric": metric, **dict(zip(_RateFit._fields, fits.T, strict=True))})
    return frame[frame["slope"].notna()]


def _fit_rate(
    sizes: np.ndarray, values: np.ndarray, errors: np.ndarray, exact: np.ndarray, shares_data: bool
) -> _RateFit:
    """Fit without weights, so that on a curve the slope does not depend on the replicate counts.

    Sizes that share data have an unknown correlation, so they get the largest possible standard error.
    """
    x, y, y_errors = np.log(sizes.astype(float)), np.log(values), errors / values
    weights = (x - x.mean()) / np.square(x - x.mean()).sum()
    last_weights = np.r_[np.zeros(len(x) - 2), -1, 1] / (x[-1] - x[-2])
    norm_order = 1 if shares_data else 2
    linearity_p_value = np.nan
    if len(x) > 2 and not shares_data:
        design = np.column_stack([np.ones_like(x), x]) / y_errors[:, None]
        residuals = y / y_errors - design @ np.linalg.lstsq(design, y / y_errors)[0]
        linearity_p_value = chdtrc(len(x) - 2, residuals @ residuals)
    return _RateFit(
        slope=weights @ y,
        slope_mcse=float(np.linalg.norm(weights * y_errors, norm_order)),
        exact_slope=weights @ np.log(exact) if (exact > 0).all() else np.nan,
        last_slope=last_weights @ y,
        last_slope_mcse=float(np.linalg.norm(last_weights * y_errors, norm_order)),
        first=sizes[0],
        last=sizes[-1],
        straight_p=linearity_p_value,
    )


def _build_blocks(
    metrics: Sequence[str], axes: list[str], axis_name: str, references: dict[str, str], frame: pd.DataFrame
) -> list[Block]:
    """Lay out a block per metric. `references` maps the columns of theoretical slopes to their headers."""
    blocks = []
    for metric in metrics:
        rows = frame[frame["metric"] == metric]
        if rows.empty:
            continue
        values = [Column("fitted", format_ratios(rows["slope"], rows["slope_mcse"]))]
        for name, header in references.items():
            if rows[name].notna().any():
                values.append(Column(header, [format_number(slope) for slope in rows[name]]))
        if rows["curved"].any():
            slopes = format_ratios(rows["last_slope"], rows["last_slope_mcse"])
            values.append(Column("last step", np.where(rows["curved"], slopes, "").tolist()))
        spans = [" to ".join(map(format_axis_label, ends)) for ends in rows[["first", "last"]].to_numpy()]
        title = to_sentence_case(format_metric_name(metric))
        if len(set(spans)) == 1:
            title += f", {axis_name} from {spans[0]}"
        else:
            values.append(Column(axis_name, spans, numeric=False))
        blocks.append(Block(title, build_key_columns(rows, axes), values))
    return blocks
