"""`summarise`: metrics of estimates that were computed outside simstudy."""

import numbers
import re
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from simstudy.analysis.cell_layout import CellLayout
from simstudy.analysis.cells import get_own_name
from simstudy.analysis.export import SETTING_COLUMNS
from simstudy.analysis.exported_file import read_exported_file
from simstudy.analysis.frames import Columns, get_column, list_columns, read_numbers, stack_estimators
from simstudy.analysis.metrics import add_missing_metrics, list_builtin_metrics, resolve_metric_names
from simstudy.analysis.results import Results
from simstudy.catalog import BUILTIN_METRICS
from simstudy.catalog.reserved_names import is_reserved_name
from simstudy.engine.basis import CONVERGED_OUTPUT
from simstudy.engine.errors import InvalidArgumentError, format_suggestion
from simstudy.engine.metric_names import normalize_metric_name
from simstudy.engine.metrics import find_metric
from simstudy.engine.metrics.base import REPLICATE_TRUTH, Procedure
from simstudy.engine.metrics.inference import STANDARD_OUTPUTS
from simstudy.engine.metrics.intervals import DEFAULT_LEVEL
from simstudy.engine.metrics.output_names import find_misnamed_outputs
from simstudy.engine.outputs import find_invalid_outputs

_BOOLEAN_TEXTS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), 1.0),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0"), 0.0),
}
_LONG_NAMES = {"level": "confidence level", "baseline": "baseline estimator"}
# The default metrics, where the columns provide their inputs.
_DEFAULT_METRICS = (
    *("bias", "empirical_se", "relative_precision", "mse", "model_se", "model_se_relative_error"),
    *("coverage", "coverage_bias_eliminated", "interval_length", "rejection_rate"),
)


def summarise(
    frame: pd.DataFrame | str | PathLike[str],
    *,
    truth: float | str | None = None,
    estimate: Columns = None,
    se: Columns = None,
    df: Columns = None,
    lower: Columns = None,
    upper: Columns = None,
    p_value: Columns = None,
    converged: Columns = None,
    outputs: str | Sequence[str] | None = None,
    estimator: str | Sequence[str] | None = None,
    replicate: str | None = None,
    by: str | Sequence[str] | None = None,
    level: float | None = None,
    null_value: float | str | None = None,
    baseline: Any = None,
    metrics: str | Sequence[str] | None = None,
) -> Results:
    """Compute metrics and their Monte Carlo standard errors from a table of estimates.

    Parameters
    ----------
    frame : pandas.DataFrame, str or PathLike
        One row for each estimate; or a file that `export` wrote, which determines `by` and `outputs`.
    truth : float or str, optional
        A number, or the name of a column, by default `replicate_truth` or `truth`. A column that varies
        within a cell is the truth of each replicate. A column `truth_mcse` is a simulated truth's error.
    null_value : float or str, optional
        A number, or the name of a column that is constant within each cell.
    estimate, se, df, lower, upper, p_value : str, sequence of str or mapping, optional
        The column of each output. The default is the column of that name, unless `by` lists it. If each row
        is a replicate of all estimators, a list of their columns, or a mapping from their labels to those.
    converged : str, sequence of str or mapping, optional
        A column of booleans, 0 and 1, or "yes" and "no". False rows are counted, and remain in the metrics.
    outputs : str or sequence of str, optional
        Further numeric columns, for `mean`, `median` and `keep`. Those that `metrics` names are included.
    estimator : str or sequence of str, optional
        The column that identifies the estimator, by default `estimator`. Several give labels like "a:b".
    replicate : str, optional
        The column that pairs the estimators, and any estimands, by default `replicate`.
    by : str or sequence of str, optional
        The columns that identify a scenario, and any column `estimand`. An empty value is labelled "missing".
    level : float, optional
        The confidence level of intervals, and 1 minus the size of tests. The default is the column
        `confidence_level`, or else 0.95.
    baseline : label, optional
        The estimator that `relative_precision` refers to. The default is the column `baseline_estimator`, or
        else the first estimator.
    metrics : str or sequence of str, optional
        By default those measures of Morris, White and Crowther (2019) that the columns allow, or without any
        the means of `outputs`.

    Returns
    -------
    Results
        Its dataset has the axes in `by`, then `estimator`.

    Raises
    ------
    InvalidArgumentError
        If a column is missing, ambiguous or has invalid values, or if two rows are the same replicate.
    """
    if isinstance(frame, str | PathLike):
        frame, axes, exported_outputs = read_exported_file(Path(frame))
        by, outputs = axes if by is None else by, exported_outputs if outputs is None else outputs
    _validate_arguments(frame, level, {"truth": truth, "null_value": null_value})
    arguments = {"estimate": estimate, "se": se, "df": df, "lower": lower, "upper": upper, "p_value": p_value}
    frame, named = stack_estimators(
        frame, {**arguments, "converged": converged, "estimator": estimator, "replicate": replicate}
    )
    keys = _resolve_columns(frame, {role: named[role] for role in ("estimator", "replicate")})
    estimator_columns = list_columns(keys.get("estimator"))
    factors = [name for name in list_columns(by) if not (name == "estimator" and name in estimator_columns)]
    output_columns = _resolve_columns(
        frame, {role: named[role] for role in arguments if named[role] is not None or role not in factors}
    )
    further_outputs = _read_further_outputs(frame, outputs, metrics, factors)
    results = _read_outputs(frame, output_columns, further_outputs)
    annotations = _read_convergence(frame, named["converged"], factors)
    layout = CellLayout(frame, factors, estimator_columns, keys.get("replicate"), {*results, *annotations})
    if truth is None and REPLICATE_TRUTH in frame:
        truth = REPLICATE_TRUTH
    attributes = _resolve_columns(frame, {"truth": truth, "null_value": null_value})
    settings = {name: _read_setting(frame, layout, name, value) for name, value in attributes.items()}
    if isinstance(column := attributes.get("truth"), str) and not layout.is_constant(
        read_numbers(frame, column)
    ):
        annotations[REPLICATE_TRUTH] = read_numbers(frame, column)
    settings |= _read_exported_settings(
        frame, layout, level, baseline, has_exported_truth=truth in (None, "truth")
    )
    dataset = layout.build_dataset(results, annotations)
    for name, values in settings.items():
        dataset[get_own_name(dataset, name)] = layout.build_variable(
            values, _LONG_NAMES.get(name, name), "fact"
        )
    paired = layout.paired and len(layout.labels["estimator"]) > 1
    default_metrics = _list_default_metrics({*results, *attributes}, paired) or list(further_outputs)
    names = resolve_metric_names(dataset, metrics or default_metrics)
    used_columns = {
        *output_columns.values(),
        *estimator_columns,
        keys.get("replicate"),
        *attributes.values(),
        *factors,
    }
    builtin = list_builtin_metrics(dataset)
    _validate_unused_columns(frame, used_columns, output_columns, [builtin[name].name for name in names])
    return Results(add_missing_metrics(Results(dataset).dataset, names))


def _validate_arguments(frame: Any, level: Any, attributes: Mapping[str, Any]) -> None:
    if not isinstance(frame, pd.DataFrame) or frame.empty:
        received = "an empty one" if isinstance(frame, pd.DataFrame) else f"a {type(frame).__name__}"
        raise InvalidArgumentError(
            f"frame must be a pandas DataFrame with one row for each estimate, got {received}"
        )
    if level is not None and not (isinstance(level, float) and 0 < level < 1):
        raise InvalidArgumentError(f"level must be between 0 and 1, such as 0.95, got {level!r}")
    for name, value in attributes.items():
        if not isinstance(value, numbers.Real | str | None):
            raise InvalidArgumentError(
                f"{name} must be a number or a column name, got a {type(value).__name__}"
            )


def _read_setting(frame: pd.DataFrame, layout: CellLayout, name: str, value: float | str) -> Any:
    """Return the number `value`, or each cell's value of that column. A truth that varies gives its mean."""
    if not isinstance(value, str):
        return value
    values = read_numbers(frame, value)
    if layout.is_constant(values):
        return layout.reduce_to_cells(values)
    # Without replicate numbers, a column that `by` omits would look like a truth for each replicate.
    if name == "truth" and (layout.paired or value == REPLICATE_TRUTH):
        return layout.average_by_cell(values)
    remedy = ", or pass `replicate` if each replicate has its own truth" if name == "truth" else ""
    raise InvalidArgumentError(
        f"{value!r} varies within a cell: name the columns that it depends on in `by`{remedy}"
    )


def _read_exported_settings(
    frame: pd.DataFrame, layout: CellLayout, level: float | None, baseline: Any, has_exported_truth: bool
) -> dict[str, Any]:
    """Return the level, the baseline and the truth's error, from the arguments or the columns of `export`."""
    columns = {
        name: column
        for name, column in SETTING_COLUMNS.items()
        if column in frame and column not in layout.labels
    }
    settings: dict[str, Any] = {"level": level or DEFAULT_LEVEL}
    if level is None and "level" in columns:
        settings["level"] = _read_setting(frame, layout, "level", columns["level"])
        if (np.abs(settings["level"] - 0.5) >= 0.5).any():
            raise InvalidArgumentError(
                f"the column {columns['level']!r} must be between 0 and 1: pass `level`"
            )
    if has_exported_truth and "truth_mcse" in columns:
        settings["truth_mcse"] = _read_setting(frame, layout, "truth_mcse", columns["truth_mcse"])
    if baseline is None and "baseline" in columns and layout.paired:
        codes, labels = pd.factorize(get_column(frame, columns["baseline"]).astype("string").fillna(""))
        # A baseline that the file omits leaves its cells without one.
        known = np.where(labels.isin(layout.labels["estimator"]), labels, "").astype(str)
        return settings | {
            "baseline": known[np.nan_to_num(layout.reduce_to_cells(codes.astype(float))).astype(int)]
        }
    return settings | {"baseline": layout.resolve_baseline(baseline)}


def _read_further_outputs(
    frame: pd.DataFrame, outputs: Any, metrics: Any, factors: Sequence[str]
) -> dict[str, np.ndarray]:
    """Return the columns in `outputs`, and those whose mean or median is among `metrics`."""
    names = list_columns(outputs)
    for word in re.findall(r"\w+", " ".join(list_columns(metrics))):
        metric = find_metric(normalize_metric_name(word), BUILTIN_METRICS)
        name = metric.summarised_output if metric else word
        if name in frame and name not in factors:
            names.append(name)
    for name in names:
        is_identifier = isinstance(name, str) and name.isidentifier() and name.isascii()
        if name not in STANDARD_OUTPUTS and (not is_identifier or is_reserved_name(name)):
            raise InvalidArgumentError(
                f"outputs cannot include {name!r}, which is reserved or has other characters than letters, "
                "digits and underscores: rename that column"
            )
    return {name: read_numbers(frame, name) for name in names if name not in STANDARD_OUTPUTS}


def _validate_unused_columns(
    frame: pd.DataFrame, used_columns: set[Any], outputs: Mapping[str, Any], metrics: Sequence[str]
) -> None:
    """Raise for an unused column that resembles a standard output which `metrics` would use."""
    unused = [name for name in frame.columns if isinstance(name, str) and name not in used_columns]
    if misnamed := find_misnamed_outputs([*outputs, *unused], metrics):
        raise InvalidArgumentError(
            "\n".join(
                f"the frame has {column.format_message(f'pass {column.standard_name}={column.name!r}')}"
                for column in misnamed
            )
        )


def _resolve_columns(frame: pd.DataFrame, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Replace each None in `arguments` with the column of that name, or drop it if there is none."""
    return {
        role: role if column is None else column
        for role, column in arguments.items()
        if column is not None or role in frame
    }


def _read_outputs(
    frame: pd.DataFrame, columns: Mapping[str, str], further_outputs: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    outputs = {role: read_numbers(frame, column) for role, column in columns.items()}
    if not further_outputs and not outputs.keys() & {"estimate", "p_value", "lower", "upper"}:
        raise InvalidArgumentError(
            f"estimate must name a column, as in estimate='b'; {format_suggestion('estimate', frame.columns)}"
        )
    for name, description, mask in find_invalid_outputs(outputs):
        if mask.any():
            raise InvalidArgumentError(
                f"the column {columns[name]!r} has {outputs[name][mask][0]:g}, which is {description}"
            )
    if outputs.keys() & {"lower", "upper"}:
        # A single limit is a one-sided interval.
        outputs.setdefault("lower", np.full(len(frame), -np.inf))
        outputs.setdefault("upper", np.full(len(frame), np.inf))
    if "estimate" in outputs:
        is_failed = ~np.isfinite(outputs["estimate"])
        # An exported table marks its failures, and its other rows without an estimate are tests.
        if frame.columns[-1] == "failed" and frame["failed"].isin([0, 1]).all():
            is_failed &= np.isinf(outputs["estimate"]) | frame["failed"].to_numpy(bool)
        for values in (*outputs.values(), *further_outputs.values()):
            values[is_failed] = np.nan
    return {**outputs, **further_outputs}


def _read_convergence(frame: pd.DataFrame, column: str | None, factors: list[str]) -> dict[str, np.ndarray]:
    """Return the output `converged`, if `column` names one or the frame has a column of that name."""
    name = CONVERGED_OUTPUT if column is None else column
    if column is None and (name in factors or name not in frame):
        return {}
    values = get_column(frame, name)
    texts = values.astype("string").fillna("").str.strip().str.lower()
    flags = texts.map(_BOOLEAN_TEXTS)
    if len(invalid := values[flags.isna() & (texts != "")]):
        raise InvalidArgumentError(
            f"converged={name!r} must hold booleans, 0 and 1, or yes and no, got {invalid.tolist()[0]!r}: "
            "convert that column, or drop it"
        )
    return {CONVERGED_OUTPUT: flags.to_numpy(float, na_value=np.nan)}


def _list_default_metrics(variables: set[str], paired: bool) -> list[str]:
    """Return the default metrics whose inputs are among the outputs and cell attributes `variables`."""
    has_interval = "lower" in variables or {"estimate", "se"} <= variables
    has_test = "p_value" in variables or (has_interval and "null_value" in variables)
    has_procedure = {None: True, Procedure.INTERVAL: has_interval, Procedure.TEST: has_test}
    return [
        metric.name
        for metric in (BUILTIN_METRICS[name] for name in _DEFAULT_METRICS)
        if variables >= {*metric.required_outputs, *metric.required_attributes}
        and has_procedure[metric.procedure]
        and (paired or not metric.paired)
    ]
