"""The report's findings: a question, its answer in a few sentences, and the supporting table."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr

from simstudy.analysis import diagnostics
from simstudy.analysis.basis import format_basis_notes
from simstudy.analysis.cells import NoApplicableCellsError, build_cell_frame
from simstudy.analysis.diagnostics.arrival import ArrivalStatus
from simstudy.analysis.footnotes import HeaderKind
from simstudy.analysis.metrics import list_stored_metrics
from simstudy.analysis.number_formatting import format_ratios
from simstudy.analysis.ranking import find_best_cells
from simstudy.analysis.study_kinds import RISK_METRICS, SAMPLE_SIZE_AXIS, RateTheory, get_study_kind
from simstudy.analysis.tables import Table
from simstudy.analysis.text_formatting import (
    format_axis_label,
    format_count,
    format_estimator_labels,
    format_list,
    format_metric_name,
    format_span,
    get_display_names,
)

_MAX_LISTED_SLOPES = 8
# A 95% interval is then ± 0.25, which distinguishes a slope of −1 from −½, and −½ from 0.
_MAX_SLOPE_ERROR = 0.125


@dataclass(frozen=True)
class Finding:
    """One finding. `is_alarm` marks a simulation that contradicts exact values."""

    question: str
    answer: str
    table: Table | None = None
    is_alarm: bool = False


def collect_findings(dataset: xr.Dataset, tolerance: float) -> Iterator[Finding]:
    """Yield the findings that apply to `dataset`. `tolerance` is that of `Results.arrival`."""
    study_kind, metrics = get_study_kind(dataset), list_stored_metrics(dataset)
    for question, theory, selection in study_kind.plan_theory_checks():
        if diagnostics.list_metrics_with_theory(selection, metrics, theory):
            table = diagnostics.build_agreement_table(selection, metrics, theory)
            conclusion = table.header_lines[0]
            detail = "" if theory == "exact" else _summarise_variance_ratios(table.frame)
            yield Finding(question, conclusion.text + detail, table, conclusion.kind is HeaderKind.ALARM)
    if diagnostics.list_metrics_with_theory(dataset, metrics, "clt"):
        table = diagnostics.build_arrival_table(dataset, metrics, tolerance)
        yield Finding(table.title, _summarise_arrivals(table.rows), table)
    risks = [name for name in metrics if name in (*RISK_METRICS, "rmse")]
    # There is no rate without two or more sample sizes.
    with suppress(NoApplicableCellsError):
        yield from _assess_rates(dataset, risks or ["mse"])
    for risk in risks:
        yield from _summarise_best_estimators(dataset, risk)
    yield from _summarise_coverage(dataset)


def _assess_rates(dataset: xr.Dataset, risks: list[str]) -> Iterator[Finding]:
    """Yield the finding on the slopes that are precise enough to report, if any is."""
    uses_theory = bool(diagnostics.list_metrics_with_theory(dataset, risks, "clt"))
    table = diagnostics.build_rates_table(dataset, risks, SAMPLE_SIZE_AXIS, uses_theory)
    precise = table.frame[table.frame["slope_mcse"] <= _MAX_SLOPE_ERROR]
    if precise.empty:
        return
    answer = _summarise_rates(precise, get_study_kind(dataset).rate_theory if uses_theory else None)
    if omitted_count := len(table.frame) - len(precise):
        answer += f" In {omitted_count:,} other series the replicates are too few to give a slope."
    yield Finding("How fast does the error fall with n?", answer, replace(table, frame=precise, rows=precise))


def _format_label_range(values: pd.Series) -> str:
    return format_span(format_axis_label(values.min()), format_axis_label(values.max()))


def _format_value_range(rows: pd.DataFrame, column: str) -> str:
    """Format the minimum and maximum of `column`, with their standard errors."""
    extremes = rows.iloc[[rows[column].argmin(), rows[column].argmax()]]
    return format_span(*format_ratios(extremes[column], extremes[f"{column}_mcse"]))


def _group_by_metric(frame: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    # Group by the values, since a factor may also be named "metric".
    for metric, rows in frame.groupby(frame["metric"].to_numpy(), sort=False):
        yield format_metric_name(str(metric)), rows


def _summarise_variance_ratios(frame: pd.DataFrame) -> str:
    rows = frame[(frame["metric"] == "variance") & frame["ratio"].notna()]
    if rows.empty:
        return ""
    sizes = rows.index.get_level_values(SAMPLE_SIZE_AXIS)
    ratios = _format_value_range(rows[sizes == sizes.max()], "ratio")
    return (
        f" At n = {format_axis_label(sizes.max())}, the simulated variance is {ratios} times this theory's."
    )


def _summarise_arrivals(frame: pd.DataFrame) -> str:
    sentences = []
    for metric_name, rows in _group_by_metric(frame):
        counts, parts = Counter(rows["status"]), []
        if count := counts[ArrivalStatus.WITHIN]:
            parts.append(f"{count:,} within it by n = {_format_label_range(rows['from_n'])}")
        if count := counts[ArrivalStatus.OUTSIDE]:
            parts.append(f"{count:,} still outside at the largest n")
        if count := counts[ArrivalStatus.INCONCLUSIVE]:
            parts.append(f"{count:,} inconclusive")
        sentences.append(f"For the {metric_name}, of {len(rows):,} series in n: {'; '.join(parts)}.")
    return " ".join(sentences) or "There are no values yet."


def _summarise_rates(frame: pd.DataFrame, theory: RateTheory | None) -> str:
    sentences = []
    for metric_name, rows in _group_by_metric(frame):
        if theory is None:
            parts = [_format_value_range(rows, "slope")]
        else:
            parts = []
            for label, group in rows.groupby(level=theory.axis):
                expected = group["paper_slope"].iloc[0]
                comparison = "" if np.isnan(expected) else f", against {expected:.3f}"
                parts.append(f"{_format_value_range(group, 'slope')} at {theory.axis} = {label}{comparison}")
        if len(parts) > _MAX_LISTED_SLOPES:
            parts[_MAX_LISTED_SLOPES:] = ["…"]
        sentences.append(f"The {metric_name} has a log–log slope of {'; '.join(parts)}.")
    if curved_count := frame["curved"].sum():
        sentences.append(f"In {curved_count:,} of {len(frame):,} series the slope changes with n.")
    return " ".join(sentences)


def _summarise_best_estimators(dataset: xr.Dataset, risk: str) -> Iterator[Finding]:
    """Yield the counts of scenarios that each estimator wins by more than the paired error, if any does."""
    cells = build_cell_frame(dataset, [risk])
    if (mask := find_best_cells(dataset, dataset, [risk]).get(risk)) is None:
        return
    tie_counts = mask.reshape(-1, dataset.sizes["estimator"]).sum(axis=1)
    winners = cells[mask & np.repeat(tie_counts == 1, dataset.sizes["estimator"])]
    if winners.empty:
        return
    best_counts = Counter(format_estimator_labels(winners, get_display_names(dataset)))
    ranking = format_list([f"{name} in {count:,}" for name, count in best_counts.most_common()])
    answer = f"Of {format_count(int(np.count_nonzero(tie_counts)), 'scenario')}: {ranking}."
    if tied_count := np.count_nonzero(tie_counts > 1):
        answer += f" In {tied_count:,} the lowest values are within 1.96 paired standard errors."
    if "oracle" in cells and cells["oracle"].any():
        answer += " Oracles do not compete."
    question = f"Which estimator has the lowest {format_metric_name(risk)}?"
    yield Finding(question, " ".join([answer, *format_basis_notes(cells)]))


def _summarise_coverage(dataset: xr.Dataset) -> Iterator[Finding]:
    if "coverage" not in list_stored_metrics(dataset) or "level" not in dataset:
        return
    cells = build_cell_frame(dataset, ["coverage", "coverage_mcse", "level"]).dropna(subset="coverage")
    names = get_display_names(dataset)
    parts = [
        f"{_format_value_range(rows, 'coverage')} for {format_estimator_labels(rows, names)[0]}"
        for _, rows in cells.groupby(level="estimator", sort=False)
    ]
    if parts:
        answer = f"At a nominal {_format_label_range(cells['level'])}, coverage is {format_list(parts, 10)}."
        yield Finding("Do the intervals cover?", " ".join([answer, *format_basis_notes(cells)]))
