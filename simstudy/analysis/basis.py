"""Table columns and notes that state the replicate counts, intervals and tests of metric values."""

from collections.abc import Iterator, Sequence

import pandas as pd

from simstudy.analysis.cells import BASIS_PREFIX
from simstudy.analysis.number_formatting import ABSENT
from simstudy.analysis.tables import Column
from simstudy.analysis.text_formatting import describe_cells, format_count, format_list, format_metric_name
from simstudy.catalog import BUILTIN_METRICS
from simstudy.engine.metrics.base import Procedure
from simstudy.engine.metrics.intervals import Method

# The header of each metric's method column: "interval" or "test".
METHOD_HEADERS = {
    variable: metric.procedure.value
    for name, metric in BUILTIN_METRICS.items()
    for variable in (name, f"{name}_")
    if metric.procedure
}

_INTERVALS: dict[str, str] = {
    Method.RETURNED: "the returned lower and upper",
    Method.ONE_SIDED: "the one returned limit",
    Method.STUDENT: "estimate ± t × se, with the returned df",
    Method.NORMAL: "estimate ± z × se",
}
_TESTS: dict[str, str] = {
    Method.P_VALUE: "the returned p_value is at most 1 − level; null_value is not used",
    **{method: f"null_value is outside the interval from {text}" for method, text in _INTERVALS.items()},
}
_DEFINITIONS: dict[str, dict[str, str]] = {Procedure.INTERVAL: _INTERVALS, Procedure.TEST: _TESTS}
_MAX_LISTED_METHODS = 4


def _select_counts(rows: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    """Return a column of counts for each metric that has them, NaN where the metric has no value."""
    columns = {f"{BASIS_PREFIX}{metric}_count": metric for metric in metrics}
    counts = rows[[name for name in columns if name in rows]].rename(columns=columns)
    return counts.where(counts > 0)


def _find_incomplete_counts(rows: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    """Return a mask, by row and metric, of the values whose count differs from `requested`."""
    counts = _select_counts(rows, metrics)
    return counts.notna() & counts.ne(rows["requested"].to_numpy(), axis=0)


def build_count_column(header: str, counts: pd.Series) -> Column:
    return Column(header, [f"{count:,.0f}" if count > 0 else ABSENT for count in counts], attached=True)


def build_count_columns(rows: pd.DataFrame, metrics: Sequence[str]) -> tuple[dict[str, Column], list[Column]]:
    """Return the count columns of single metrics, by metric, and the column that all `metrics` share.

    At most one of the two is non-empty. Both are empty if every count equals `requested`.
    """
    counts, incomplete = _select_counts(rows, metrics), _find_incomplete_counts(rows, metrics).any()
    if not incomplete.any():
        return {}, []
    max_counts = counts.max(axis=1)
    if len(counts.columns) == len(metrics) and not (counts.min(axis=1) < max_counts).any():
        return {}, [build_count_column("count", max_counts)]
    return {
        metric: build_count_column(f"{format_metric_name(metric)} count", counts[metric])
        for metric in counts
        if incomplete[metric]
    }, []


def select_methods(rows: pd.DataFrame, metrics: Sequence[str]) -> dict[str, pd.Series]:
    """Return each row's method under the headers "interval" and "test", or "" where it has none."""
    methods: dict[str, pd.Series] = {}
    for metric in metrics:
        if (name := f"{BASIS_PREFIX}{metric}_method") in rows:
            header = METHOD_HEADERS[metric]
            methods[header] = rows[name].where(rows[name] != "", methods.get(header, ""))
    return {header: values for header, values in methods.items() if (values != "").any()}


def is_single_method(methods: pd.Series) -> bool:
    """Return whether every replicate of every row used the same method."""
    distinct = set(methods) - {""}
    return len(distinct) == 1 and distinct <= set(Method)


def build_method_column(header: str, methods: pd.Series, attached: bool = False) -> Column:
    return Column(header, [method or ABSENT for method in methods], numeric=False, attached=attached)


def _define_single_method(header: str, methods: pd.Series) -> str:
    method = methods[methods != ""].iloc[0]
    return f"{header.capitalize()}: {method} ({_DEFINITIONS[header][method]})."


def format_method_legend(methods_by_header: dict[str, pd.Series]) -> list[str]:
    """Return table notes that define the method used, or the entries of a method column."""
    mixed_headers = [header for header, methods in methods_by_header.items() if not is_single_method(methods)]
    intervals = "; ".join(f"{method} ({text})" for method, text in _INTERVALS.items())
    test = f"p_value ({_TESTS[Method.P_VALUE]}), or the interval that must exclude null_value"
    legends: dict[str, str] = {
        Procedure.INTERVAL: intervals,
        Procedure.TEST: test if Procedure.INTERVAL in mixed_headers else f"{test}: {intervals}",
    }
    notes = [
        f"{header.capitalize()}: {legends[header]}."
        if header in mixed_headers
        else _define_single_method(header, methods)
        for header, methods in methods_by_header.items()
    ]
    if mixed_headers:
        notes.append("Where a cell's replicates differ in method, each method is followed by its count.")
    return notes


def format_count_legend(rows: pd.DataFrame, metrics: Sequence[str]) -> list[str]:
    """Return table notes that define the count columns, and name the metrics whose count is unknown."""
    notes = []
    if _find_incomplete_counts(rows, metrics).any(axis=None):
        notes.append("Count: the replicates used for a value, shown where fewer than requested.")
    if unknown := [format_metric_name(name) for name in metrics if name not in _select_counts(rows, metrics)]:
        notes.append(
            f"The store has no replicate count for {format_list(unknown)}: a run that lists it adds one."
        )
    return notes


def _format_range(values: pd.Series) -> str:
    return " to ".join(dict.fromkeys(f"{value:,.0f}" for value in (values.min(), values.max())))


def _format_counts(cells: pd.DataFrame, metrics: Sequence[str]) -> Iterator[str]:
    counts = _select_counts(cells, metrics)
    metrics_by_text: dict[str, list[str]] = {}
    for metric, incomplete in _find_incomplete_counts(cells, metrics).items():
        if incomplete.any():
            selected = cells[incomplete]
            text = (
                f"{_format_range(counts[metric][incomplete])} of {_format_range(selected['requested'])} "
                f"replicates in {describe_cells(selected.index, cells.index)}"
            )
            metrics_by_text.setdefault(text, []).append(format_metric_name(str(metric)))
    for text, names in metrics_by_text.items():
        yield f"Count for {', '.join(names)}: {text}."


def _format_methods(cells: pd.DataFrame, metrics: Sequence[str]) -> Iterator[str]:
    for header, methods in select_methods(cells, metrics).items():
        if is_single_method(methods):
            yield _define_single_method(header, methods)
            continue
        distinct = [method for method in methods.value_counts().index if method]
        parts = [
            f"{method} in {describe_cells(cells.index[methods == method], cells.index)}"
            for method in distinct[:_MAX_LISTED_METHODS]
        ]
        if remainder := methods.isin(distinct[_MAX_LISTED_METHODS:]).sum():
            parts.append(f"others in {format_count(remainder, 'cell')}")
        yield f"{header.capitalize()}: {'; '.join(parts)}."


def format_basis_notes(cells: pd.DataFrame) -> list[str]:
    """Return the counts and methods of the metrics in `cells` as prose, for outputs without such columns."""
    metrics = [
        name.removeprefix(BASIS_PREFIX).removesuffix("_count")
        for name in cells.columns
        if name.startswith(BASIS_PREFIX) and name.endswith("_count")
    ]
    return [*_format_counts(cells, metrics), *_format_methods(cells, metrics)]
