"""Differences and ratios against a baseline estimator, paired where the two share their samples."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from simstudy.analysis import basis, footnotes
from simstudy.analysis.averages import AVERAGE_NOTE, average_over_axis, collapse_axis, resolve_averaged_axis
from simstudy.analysis.cells import (
    BASIS_PREFIX,
    Where,
    build_cell_frame,
    get_axis_labels,
    get_basis_names,
    select_cells,
    select_labels,
)
from simstudy.analysis.contrasts import Contrast, ValuePair, iterate_value_pairs
from simstudy.analysis.filters import ReplicateFilter
from simstudy.analysis.metric_scales import select_number_style
from simstudy.analysis.metrics import list_builtin_metrics, resolve_metric_names
from simstudy.analysis.number_formatting import (
    DEFAULT_STYLE,
    NumberStyle,
    format_metric_values,
    format_ratios,
)
from simstudy.analysis.operands import OperandSource
from simstudy.analysis.query import NO_FILTER, append_baselines
from simstudy.analysis.replicates import CellIndex
from simstudy.analysis.tables import (
    Block,
    Column,
    Table,
    build_count_columns,
    build_fit_columns,
    build_key_columns,
)
from simstudy.analysis.text_formatting import (
    ORACLE,
    format_axis_label,
    format_metric_name,
    get_display_names,
    get_varying_axes,
    to_sentence_case,
)
from simstudy.engine.basis import FIT_SPECS
from simstudy.engine.errors import SelectionError
from simstudy.engine.metrics import Metric
from simstudy.engine.metrics.base import RESAMPLE_COUNT
from simstudy.engine.selection import select_label


def build_comparison_table(
    dataset: xr.Dataset,
    baseline: str,
    where: Where,
    requested_metrics: str | Sequence[str] | None,
    replicate_filter: ReplicateFilter = NO_FILTER,
    average: str | None = None,
    style: NumberStyle = DEFAULT_STYLE,
) -> Table:
    """Build the table of `Results.compare`. The selection `where` need not include `baseline`."""
    baseline = select_label(get_axis_labels(dataset)["estimator"], "baseline", baseline)
    axis = None if average is None else resolve_averaged_axis(dataset, average)
    metrics, builtin = resolve_metric_names(dataset, requested_metrics), list_builtin_metrics(dataset)
    labels = get_axis_labels(select_cells(dataset, where))
    estimators = list(dict.fromkeys([baseline, *labels["estimator"]]))
    if len(estimators) == 1:
        raise SelectionError(f"there is no other estimator to compare with baseline={baseline!r}")
    selection = select_labels(dataset, labels | {"estimator": estimators})
    selection = replicate_filter.apply(append_baselines(dataset, selection, metrics), len(estimators))
    source = OperandSource(selection, metrics)
    pairs = (pair for pair in iterate_value_pairs(source, metrics) if pair[0][-1] < len(estimators))
    dataset = (collapse_axis(selection, axis) if axis else selection).isel(estimator=slice(len(estimators)))
    cells = build_cell_frame(dataset)
    frame = _build_comparison_frame(
        dataset, metrics, builtin, average_over_axis(pairs, selection, axis) if axis else pairs
    ).assign(baseline=baseline)
    baseline_text = get_display_names(dataset).get(baseline, format_axis_label(baseline))
    if "oracle" in cells and cells["oracle"].xs(baseline, level="estimator", drop_level=False).any():
        baseline_text += ORACLE
    methods = _select_methods(frame)
    method_headers = [header for header, values in methods.items() if not basis.is_single_method(values)]
    notes = [
        *style.notes,
        *_build_pairing_notes(frame),
        *basis.format_method_legend(methods),
        *footnotes.build_oracle_notes(cells),
        *footnotes.build_failure_notes(dataset, cells),
    ]
    notes += _build_metric_notes(selection, frame, metrics, builtin)
    if axis:
        notes.append(f"{AVERAGE_NOTE} A row is omitted unless every estimand has a value.")
    notes += footnotes.build_cell_notes(cells)
    layout = partial(
        _build_blocks, baseline_text, get_varying_axes(cells.index), metrics, method_headers, style
    )
    return Table(
        f"Each estimator against {baseline_text}",
        frame,
        frame,
        layout,
        footnotes.build_header_lines(cells),
        notes,
    )


def _build_comparison_frame(
    dataset: xr.Dataset,
    metrics: Sequence[str],
    builtin: Mapping[str, Metric],
    pairs: Iterable[tuple[CellIndex, str, ValuePair]],
) -> pd.DataFrame:
    """Return a row for each cell and metric in `pairs`. The baseline is the first estimator."""
    cells, shape = build_cell_frame(dataset), (*dataset["attempted"].shape, len(metrics))
    paired = np.zeros(shape, dtype=bool)
    contrasts = np.full((*shape, len(Contrast._fields)), np.nan)
    methods = np.full((*shape, 2), "", dtype=object)
    for index, name, pair in pairs:
        row = *index, metrics.index(name)
        contrasts[row] = pair.compute_contrast(is_signed=name in builtin and builtin[name].is_signed)
        methods[row], paired[row] = [pair.comparator.method, pair.baseline.method], pair.is_paired
    cell_indices = np.repeat(np.arange(len(cells)), len(metrics))
    frame = pd.DataFrame(
        contrasts.reshape(-1, len(Contrast._fields)), cells.index[cell_indices], Contrast._fields
    )
    frame.insert(0, "metric", list(metrics) * len(cells))
    frame["paired"] = paired.ravel()
    for name in cells.columns.intersection(["oracle", "failed", "lost", "requested"]):
        frame[name] = cells[name].to_numpy()[cell_indices]
    for name in FIT_SPECS:
        if BASIS_PREFIX + name in cells:
            counts = cells[BASIS_PREFIX + name].to_numpy()
            frame[name] = counts[cell_indices]
            frame[f"baseline_{name}"] = counts[cell_indices - cell_indices % shape[-2]]
    if basis.METHOD_HEADERS.keys() & set(metrics):
        frame["method"], frame["baseline_method"] = methods.reshape(-1, 2).T
    return frame[frame["difference"].notna()].astype({"replicates": int})


def _select_methods(frame: pd.DataFrame) -> dict[str, pd.Series]:
    """Return the methods of both operands of all rows, under the headers "interval" and "test"."""
    return {
        str(header): pd.concat([rows["method"], rows["baseline_method"]])
        for header, rows in frame.groupby(frame["metric"].map(basis.METHOD_HEADERS).to_numpy())
    }


def _build_blocks(
    baseline: str,
    axes: list[str],
    metrics: Sequence[str],
    method_headers: list[str],
    style: NumberStyle,
    frame: pd.DataFrame,
) -> list[Block]:
    blocks = []
    for metric in metrics:
        rows = frame[frame["metric"] == metric]
        if rows.empty:
            continue
        suffix, (texts,) = format_metric_values(
            rows["difference"], rows["difference_mcse"], style=select_number_style(style, metric)
        )
        values = [Column("difference" + suffix, texts)]
        if rows["ratio"].notna().any():
            values.append(Column("ratio", format_ratios(rows["ratio"], rows["ratio_mcse"], style)))
        if not rows["paired"].all():
            values.append(Column("paired", ["yes" if paired else "no" for paired in rows["paired"]], False))
        if (header := basis.METHOD_HEADERS.get(metric, "")) in method_headers:
            values.append(basis.build_method_column(header, rows["method"]))
            values.append(basis.build_method_column(f"baseline {header}", rows["baseline_method"]))
        counts = build_count_columns(rows.assign(summarised=rows["replicates"]), with_replicates=True)
        counts += build_fit_columns(rows) + build_fit_columns(rows, "baseline_", "baseline ")
        title = to_sentence_case(f"{format_metric_name(metric)}, against {baseline}")
        blocks.append(Block(title, build_key_columns(rows, axes), values, counts))
    return blocks


def _build_metric_notes(
    dataset: xr.Dataset, frame: pd.DataFrame, metrics: Sequence[str], builtin: Mapping[str, Metric]
) -> list[str]:
    """Return notes on the metrics whose errors come from the bootstrap, and on those that are omitted."""
    compared, basis_names = set(frame["metric"]), get_basis_names(dataset)
    names_by_text: dict[str, list[str]] = {}
    for name in metrics:
        if name in builtin and name in compared:
            is_resampled = builtin[name].compute_influence is None
            text = f"Errors from {RESAMPLE_COUNT} bootstrap resamples" if is_resampled else ""
        elif name in compared:
            text = (
                f"Errors from {RESAMPLE_COUNT} bootstrap resamples that the run stored, with each "
                "estimator on its own usable replicates, and paired only between equal numbers of attempts"
            )
        elif name not in builtin and f"{name}_resamples" not in basis_names:
            text = "Omitted until a run that lists it stores its bootstrap values"
        else:
            text = "Omitted, having no value"
        names_by_text.setdefault(text, []).append(format_metric_name(name))
    return [f"{text}: {', '.join(names)}." for text, names in names_by_text.items() if text]


def _build_pairing_notes(frame: pd.DataFrame) -> list[str]:
    if frame.empty:
        return ["No cell has values for both the baseline and another estimator."]
    notes = ["Difference: the estimator's value minus the baseline's. Ratio: divided by the baseline's."]
    if frame["paired"].any():
        notes.append("Paired: both use the same samples, and only the replicates where both have a result.")
    if not frame["paired"].all():
        notes.append("Not paired: they use different samples, so their errors are treated as independent.")
    return notes
