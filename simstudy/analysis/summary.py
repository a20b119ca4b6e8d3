"""The summary table: each metric with its Monte Carlo standard error, and its theoretical values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr

from simstudy.analysis import basis, footnotes
from simstudy.analysis.cells import (
    BASIS_PREFIX,
    build_cell_frame,
    compute_unfinished_mask,
    get_variables_by_role,
    read_json_attribute,
    rename_basis_columns,
)
from simstudy.analysis.metric_scales import select_number_style
from simstudy.analysis.number_formatting import (
    ABSENT,
    DEFAULT_STYLE,
    NumberStyle,
    format_metric_values,
    format_number,
    format_ratios,
)
from simstudy.analysis.study_kinds import THEORY_NAMES, StudyKind, get_study_kind
from simstudy.analysis.tables import (
    Block,
    Column,
    Table,
    build_count_columns,
    build_fit_columns,
    build_key_columns,
)
from simstudy.analysis.text_formatting import (
    describe_cells,
    format_count,
    format_metric_name,
    format_metric_title,
    get_varying_axes,
)
from simstudy.engine.labels import escape_control_characters
from simstudy.engine.metrics import inference

# The theories that the table shows.
_THEORY_DEFINITIONS = {
    "exact": f"Exact: the true value at this n ({ABSENT} if unknown).",
    "clt": "CLT: the large-n approximation.",
}


def build_summary_frame(dataset: xr.Dataset, metrics: Sequence[str]) -> pd.DataFrame:
    """Return each cell's `metrics` with their errors and theoretical values, and its settings."""
    suffixes = ["mcse", *THEORY_NAMES, "bound"]
    # `coverage_clt` is a metric, not a theoretical value of `coverage`.
    stored_metrics = get_variables_by_role(dataset, "metric")
    names = []
    for metric in metrics:
        names += [
            metric,
            *(name for suffix in suffixes if (name := f"{metric}_{suffix}") not in stored_metrics),
        ]
    settings = get_study_kind(dataset).setting_names
    return build_cell_frame(dataset, [*names, "truth", "truth_mcse", *settings, "mean_seconds"])


def build_summary_table(
    dataset: xr.Dataset,
    metrics: Sequence[str],
    extra_notes: Sequence[str] = (),
    style: NumberStyle = DEFAULT_STYLE,
    theory: bool = True,
    best_masks: Mapping[str, np.ndarray] | None = None,
) -> Table:
    """Return the table of `metrics` in the cells that have replicates or theory, with `extra_notes` last.

    `best_masks` has the cells to mark in each metric's column, from `find_best_cells`.
    """
    study_kind, cells = get_study_kind(dataset), build_summary_frame(dataset, metrics)
    rows = _move_point_sets_last(study_kind, cells[cells["summarised"] > 0])
    has_theory = cells[list(_list_theory_columns(cells, metrics))].notna().any(axis=1)
    shown_rows = pd.concat([rows, cells[(cells["summarised"] == 0) & has_theory]])
    if not theory:
        names = {f"{metric}_{name}" for metric in metrics for name in THEORY_NAMES} - set(metrics)
        rows = shown_rows = rows.drop(columns=list(names), errors="ignore")
    title = escape_control_characters(str(dataset.attrs.get("name", "study")))
    notes = []
    if len(rows):
        title += f": {format_count(len(rows), 'cell')} of {footnotes.format_replicate_range(rows)}"
        notes += style.notes
    methods = basis.select_methods(rows, metrics)
    notes += [
        *basis.format_count_legend(rows, metrics),
        *basis.format_method_legend(methods),
        *_build_theory_notes(shown_rows, metrics),
        *footnotes.build_oracle_notes(shown_rows),
        *footnotes.build_failure_notes(dataset, cells),
        *_build_stopping_rule_notes(dataset, cells),
        *_build_missing_value_notes(rows, metrics),
        *footnotes.build_cell_notes(cells),
        *extra_notes,
    ]
    layout = _SummaryLayout(
        study_kind,
        metrics,
        axes=get_varying_axes(cells.index),
        with_replicates=rows["summarised"].nunique() > 1,
        method_headers=[header for header, values in methods.items() if not basis.is_single_method(values)],
        style=style,
        best_cells={metric: cells.index[mask] for metric, mask in (best_masks or {}).items()},
    )
    frame = rename_basis_columns(cells, dataset)
    return Table(title, frame, shown_rows, layout.build_blocks, footnotes.build_header_lines(cells), notes)


def _move_point_sets_last(study_kind: StudyKind, rows: pd.DataFrame) -> pd.DataFrame:
    """Order `rows` so that a truncated table omits the points of lines and grids first."""
    members = [label for points in study_kind.list_point_sets().values() for label in points.index]
    if not members:
        return rows
    return rows.iloc[np.argsort(rows.index.isin(members, level=study_kind.estimand_axis), kind="stable")]


def _list_theories(rows: pd.DataFrame, metric: str, metrics: Sequence[str]) -> list[str]:
    """Return the theories that give `metric` a value in any of `rows`."""
    columns = {theory: f"{metric}_{theory}" for theory in _THEORY_DEFINITIONS}
    return [
        theory
        for theory, column in columns.items()
        if column in rows and column not in metrics and rows[column].notna().any()
    ]


def _list_theory_columns(rows: pd.DataFrame, metrics: Sequence[str]) -> dict[str, str]:
    """Return the header of each column of theoretical values that `rows` have."""
    return {
        f"{metric}_{theory}": f"{THEORY_NAMES[theory]} {format_metric_name(metric)}"
        for metric in metrics
        for theory in _list_theories(rows, metric, metrics)
    }


@dataclass(frozen=True)
class _SummaryLayout:
    """The choices of layout that depend on all rows, and not only on those displayed."""

    study_kind: StudyKind
    metrics: Sequence[str]
    axes: Sequence[str]
    with_replicates: bool
    # Methods that differ between rows get a column. The others are named in a note.
    method_headers: Sequence[str]
    style: NumberStyle
    best_cells: Mapping[str, pd.Index]

    def build_blocks(self, rows: pd.DataFrame) -> list[Block]:
        """Return the blocks of the simulated cells, then one for the cells that have only theory."""
        simulated, others = rows[rows["summarised"] > 0], rows[rows["summarised"] == 0]
        blocks = self._build_simulated_blocks(simulated)
        if len(others):
            columns = [
                Column(header, [format_number(value) for value in others[name]])
                for name, header in _list_theory_columns(others, self.metrics).items()
            ]
            blocks.append(Block("Theory only: not simulated", build_key_columns(others, self.axes), columns))
        return blocks

    def _build_simulated_blocks(self, rows: pd.DataFrame) -> list[Block]:
        """Return a block for each metric that has a theory, and one for all the others."""
        blocks, other_metrics = [], []
        for metric in self.metrics:
            selected = self._select_rows(rows, [metric])
            if theories := _list_theories(selected, metric, self.metrics):
                title = format_metric_title(self.study_kind.dataset, metric)
                columns = {metric: _build_theory_columns(selected, metric, theories, self.style)}
                blocks.append(self._build_block(title, selected, columns))
            elif len(selected):
                other_metrics.append(metric)
        if other_metrics:
            selected, columns = self._select_rows(rows, other_metrics), {}
            for metric in other_metrics:
                style = select_number_style(self.style, metric)
                suffix, (texts,) = format_metric_values(
                    selected[metric], selected[f"{metric}_mcse"], style=style
                )
                columns[metric] = [Column(format_metric_name(metric) + suffix, texts)]
            blocks.append(self._build_block("Without theory" if blocks else "", selected, columns))
        return blocks

    def _select_rows(self, rows: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
        """Return the rows that have one of `metrics`, or whose failures or note may explain its absence."""
        is_applicable = np.any(
            [self.study_kind.find_applicable_cells(rows, name) for name in metrics], axis=0
        )
        has_explanation = ((rows["note"] != "") & is_applicable) | (rows["completed"] == 0)
        return rows[rows[list(metrics)].notna().any(axis=1) | has_explanation]

    def _build_block(self, title: str, rows: pd.DataFrame, columns: Mapping[str, list[Column]]) -> Block:
        """Insert each metric's count and method after the first of its `columns`."""
        metric_counts, shared_count = basis.build_count_columns(rows, list(columns))
        methods = basis.select_methods(rows, list(columns))
        values = []
        for metric, (value, *theory_columns) in columns.items():
            is_best = rows.index.isin(self.best_cells[metric]) if metric in self.best_cells else []
            values.append(replace(value, bold_rows=frozenset(np.flatnonzero(is_best).tolist())))
            if metric in metric_counts:
                values.append(metric_counts[metric])
            if (header := basis.METHOD_HEADERS.get(metric, "")) in self.method_headers and header in methods:
                values.append(basis.build_method_column(header, methods.pop(header), attached=True))
            values += theory_columns
        counts = build_count_columns(rows, self.with_replicates) + build_fit_columns(rows, BASIS_PREFIX)
        return Block(title, build_key_columns(rows, self.axes), values, shared_count + counts)


def _build_theory_columns(
    rows: pd.DataFrame, metric: str, theories: Sequence[str], style: NumberStyle
) -> list[Column]:
    values, errors = rows[metric], rows[f"{metric}_mcse"]
    references = (rows[f"{metric}_{theory}"] for theory in theories)
    suffix, texts = format_metric_values(
        values, errors, *references, style=select_number_style(style, metric)
    )
    headers = ["simulated", *(THEORY_NAMES[theory] for theory in theories)]
    columns = [Column(header + suffix, cells) for header, cells in zip(headers, texts, strict=True)]
    if "clt" in theories:
        limit = rows[f"{metric}_clt"].replace(0, np.nan)
        columns.append(Column("simulated / CLT", format_ratios(values / limit, errors / limit.abs(), style)))
    return columns


def _build_theory_notes(rows: pd.DataFrame, metrics: Sequence[str]) -> list[str]:
    theories = {theory for metric in metrics for theory in _list_theories(rows, metric, metrics)}
    definitions = [text for theory, text in _THEORY_DEFINITIONS.items() if theory in theories]
    return [" ".join(definitions)] if definitions else []


def _build_stopping_rule_notes(dataset: xr.Dataset, cells: pd.DataFrame) -> list[str]:
    has_stopping_rule = isinstance(read_json_attribute(dataset, "config", {}).get("replicates"), dict)
    if not has_stopping_rule or "target_met" not in cells:
        return []
    unmet = cells[(cells["attempted"] > 0) & ~cells["target_met"] & ~compute_unfinished_mask(cells)]
    if unmet.empty:
        return []
    return [f"The precision target was not met in {describe_cells(unmet.index, cells.index)}."]


def _build_missing_value_notes(rows: pd.DataFrame, metrics: Sequence[str]) -> list[str]:
    notes = []
    if missing := [metric for metric in metrics if len(rows) and rows[metric].isna().all()]:
        notes.append(f"No selected cell has a value of {escape_control_characters(', '.join(missing))}.")
        if any(metric.name in missing for metric in inference.METRICS):
            notes[0] += (
                f" Metrics read the outputs with these names: {', '.join(inference.STANDARD_OUTPUTS)}."
            )
    has_no_note = rows["note"] == ""
    empty = rows[rows[list(metrics)].isna().all(axis=1) & has_no_note]
    if "estimand" in rows.index.names and 0 < len(empty) < len(rows):
        notes.append(f"Nothing is returned for the estimand in {describe_cells(empty.index, rows.index)}.")
    without_theory = [
        name for name in metrics if name not in missing and not _list_theories(rows, name, metrics)
    ]
    has_value = rows.loc[has_no_note, without_theory].notna()
    if (has_value.any(axis=1) & ~has_value.all(axis=1)).any():
        notes.append(f"A dash ({ABSENT}): the estimator does not return the outputs that the metric needs.")
    return notes
