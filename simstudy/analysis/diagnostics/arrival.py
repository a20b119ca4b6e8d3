"""The smallest n from which the CLT is within a tolerance of the simulation."""

from collections.abc import Sequence
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from simstudy.analysis import basis, footnotes
from simstudy.analysis.diagnostics.intervals import compute_interval
from simstudy.analysis.diagnostics.series import CellSeries, get_numeric_labels
from simstudy.analysis.diagnostics.theory import load_theory_columns, require_theory
from simstudy.analysis.number_formatting import ABSENT
from simstudy.analysis.study_kinds import SAMPLE_SIZE_AXIS
from simstudy.analysis.tables import Block, Column, Table, build_key_columns
from simstudy.analysis.text_formatting import (
    format_axis_label,
    format_metric_name,
    get_varying_axes,
    to_sentence_case,
)
from simstudy.engine.errors import InvalidArgumentError

_ERROR_RATE = 0.05


class ArrivalStatus(Enum):
    """Whether a series is within the tolerance at its largest n."""

    WITHIN = auto()
    OUTSIDE = auto()
    INCONCLUSIVE = auto()


class _Arrival(NamedTuple):
    """The result for one series. It is within from `from_n` on, and last outside at `outside_at_n`."""

    status: ArrivalStatus
    verdict: str
    from_n: float = np.nan
    outside_at_n: float = np.nan


def build_arrival_table(dataset: xr.Dataset, metrics: Sequence[str], tolerance: float) -> Table:
    """Return the arrival of each series in n. The table's `rows` also have a `status`, an `ArrivalStatus`."""
    if not 0 < tolerance < 1:
        raise InvalidArgumentError(
            f"tolerance must be between 0 and 1, such as 0.1 for 10%, got {tolerance:g}"
        )
    metrics = require_theory(dataset, metrics, "clt")
    sizes = get_numeric_labels(dataset, SAMPLE_SIZE_AXIS, "arrival")
    cells = load_theory_columns(dataset, metrics)
    series = CellSeries(dataset, cells, SAMPLE_SIZE_AXIS)
    rows = pd.concat([_find_arrivals(cells, series, sizes, metric, tolerance) for metric in metrics])
    percentage = f"{tolerance * 100:g}%"
    notes = [
        f"From n: within {percentage} at that and every larger n simulated, with {1 - _ERROR_RATE:.0%} "
        "confidence. By n: the same, but the test is inconclusive at the previous n. "
        "Not by n: still outside at the largest."
    ]
    if "bias" in metrics:
        notes.append(
            f"A bias is within {percentage} if its difference is under {percentage} of the CLT's root MSE."
        )
    notes += basis.format_basis_notes(cells)
    notes += footnotes.build_oracle_notes(rows) + footnotes.build_failure_notes(dataset, cells)
    layout = partial(_build_blocks, metrics, get_varying_axes(series.index))
    title = f"From what n is the CLT within {percentage}?"
    return Table(title, rows.drop(columns="status"), rows, layout, footnotes.build_header_lines(cells), notes)


def _find_arrivals(
    cells: pd.DataFrame, series: CellSeries, sizes: np.ndarray, metric: str, tolerance: float
) -> pd.DataFrame:
    def classify_all(*masks: np.ndarray) -> pd.DataFrame:
        rows = zip(*map(series.reshape_values, masks), strict=True)
        arrivals = [
            _classify_series(sizes[known], within[known], outside[known]) for known, within, outside in rows
        ]
        return pd.DataFrame(arrivals, series.index)

    limit = cells[f"{metric}_clt"].to_numpy()
    # The CLT's bias can be 0, so its tolerance is relative to the root MSE.
    margin = tolerance * (np.sqrt(limit**2 + cells["variance_clt"].to_numpy()) if metric == "bias" else limit)
    # "Within at all these n" is an intersection-union test, which needs no multiplicity correction.
    low, high = compute_interval(cells, metric, _ERROR_RATE)
    is_within = (low >= limit - margin) & (high <= limit + margin)
    low, high = compute_interval(cells, metric, _ERROR_RATE / len(sizes))
    is_outside = (high < limit - margin) | (low > limit + margin)
    has_value = np.isfinite(limit) & cells[metric].notna().to_numpy()
    simulated = classify_all(has_value, is_within, is_outside)
    difference = np.abs(np.asarray(cells.get(f"{metric}_exact", np.nan)) - limit)
    exact = classify_all(np.isfinite(difference), difference <= margin, difference > margin)
    frame = series.build_frame({"metric": metric, **simulated, "exact_verdict": exact["verdict"]})
    return frame.assign(exact_from_n=exact["from_n"])[series.reshape_values(has_value).any(axis=1)]


def _classify_series(sizes: np.ndarray, is_within: np.ndarray, is_outside: np.ndarray) -> _Arrival:
    if len(sizes) == 0:
        return _Arrival(ArrivalStatus.INCONCLUSIVE, "")
    last_outside = float(sizes[is_outside][-1]) if is_outside.any() else np.nan
    if is_within[-1]:
        start = 0 if is_within.all() else int(np.flatnonzero(~is_within)[-1]) + 1
        preposition = "from" if start == 0 or is_outside[start - 1] else "by"
        verdict = f"{preposition} {format_axis_label(sizes[start])}"
        return _Arrival(ArrivalStatus.WITHIN, verdict, float(sizes[start]), last_outside)
    if is_outside[-1]:
        return _Arrival(ArrivalStatus.OUTSIDE, f"not by {format_axis_label(sizes[-1])}", np.nan, last_outside)
    verdict = f"cannot tell after {format_axis_label(last_outside)}" if is_outside.any() else "cannot tell"
    return _Arrival(ArrivalStatus.INCONCLUSIVE, verdict, np.nan, last_outside)


def _build_blocks(metrics: Sequence[str], axes: list[str], frame: pd.DataFrame) -> list[Block]:
    blocks = []
    for metric in metrics:
        rows = frame[frame["metric"] == metric]
        if rows.empty:
            continue
        values = [Column("by simulation", rows["verdict"].tolist(), numeric=False)]
        if (rows["exact_verdict"] != "").any():
            values.append(
                Column("by exact values", rows["exact_verdict"].replace("", ABSENT).tolist(), numeric=False)
            )
        blocks.append(
            Block(to_sentence_case(format_metric_name(metric)), build_key_columns(rows, axes), values)
        )
    return blocks
