"""The metrics of a dataset: those that it stores, and those computed on demand from its replicates."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from simstudy.analysis.cells import (
    build_cell_frame,
    get_axis_labels,
    get_axis_names,
    get_basis_names,
    get_own_name,
    get_variables_by_role,
    read_json_attribute,
)
from simstudy.analysis.replicates import ReplicateReader
from simstudy.catalog import BUILTIN_METRICS
from simstudy.engine.basis import (
    CONVERGED_OUTPUT,
    FIT_SPECS,
    build_metric_specs,
    count_not_converged,
    count_warnings,
)
from simstudy.engine.errors import InvalidArgumentError, SelectionError, UserCodeError, format_suggestion
from simstudy.engine.metric_names import STATISTICS, normalize_metric_name
from simstudy.engine.metrics import Metric, Replicates, evaluate_cells, find_metric
from simstudy.engine.metrics.inference import STANDARD_OUTPUTS
from simstudy.engine.metrics.output_names import find_misnamed_outputs
from simstudy.engine.store.arrays import make_fill_array
from simstudy.engine.store.variables import (
    BASIS_ROLES,
    METRIC_VARIABLES,
    PROGRESS,
    RESERVED_NAMES,
    VariableSpec,
    find_unused_name,
)


def _get_metric_variables(dataset: xr.Dataset) -> dict[str, str]:
    return dict(read_json_attribute(dataset, METRIC_VARIABLES, {}))


def _iterate_configured_names(dataset: xr.Dataset) -> Iterator[str]:
    for entry in read_json_attribute(dataset, "config", {}).get("metrics") or []:
        for name, value in {entry: None}.items() if isinstance(entry, str) else entry.items():
            yield from (f"{name}_{output}" for output in value) if isinstance(value, list) else [name]


def list_stored_metrics(dataset: xr.Dataset) -> list[str]:
    """Return the stored metrics' variables in the config's order, followed by those of earlier configs."""
    stored, variables = get_variables_by_role(dataset, "metric"), _get_metric_variables(dataset)
    configured = [variables.get(name, name) for name in _iterate_configured_names(dataset)]
    outputs = get_variables_by_role(dataset, "output")
    # A store cannot delete the summary of an output that an earlier config misspelt.
    misspelt = {
        variable
        for name, variable in variables.items()
        if (metric := find_metric(name, BUILTIN_METRICS)) and metric.summarised_output not in (None, *outputs)
    }
    earlier = [name for name in stored if name not in misspelt]
    return list(dict.fromkeys([*(name for name in configured if name in stored), *earlier]))


def list_builtin_metrics(dataset: xr.Dataset) -> dict[str, Metric]:
    """Return the built-in metrics that `dataset` stores or can compute, by the name of their variable."""
    outputs, stored = get_variables_by_role(dataset, "output"), get_variables_by_role(dataset, "metric")
    summaries = [f"{statistic}_{output}" for output in outputs for statistic in STATISTICS]
    variables = _get_metric_variables(dataset)
    used_names = {*map(str, dataset.variables), *variables.values(), *RESERVED_NAMES}
    used_names -= set(get_basis_names(dataset).values())
    metrics = {}
    for name in dict.fromkeys([*variables, *BUILTIN_METRICS, *STATISTICS, *summaries]):
        if name in variables or (name in stored and name in BUILTIN_METRICS):
            variable = variables.get(name, name)
        else:
            used_names.add(variable := find_unused_name(name, used_names))
        if metric := find_metric(name, BUILTIN_METRICS):
            metrics[variable] = metric
    return metrics


def resolve_metric_names(dataset: xr.Dataset, requested: str | Sequence[str] | None) -> list[str]:
    """Return the variables of the `requested` metrics, by default the stored ones.

    The name of an output stands for its mean.
    """
    stored = list_stored_metrics(dataset)
    if not requested:
        return stored
    builtin = list_builtin_metrics(dataset)
    variables = {metric.name: variable for variable, metric in builtin.items()}
    outputs = get_variables_by_role(dataset, "output")
    choices = variables | {name: name for name in [*builtin, *stored]}
    choices |= {name: variables[f"mean_{name}"] for name in outputs if f"mean_{name}" in variables}
    entries = [requested] if isinstance(requested, str) else requested
    names = []
    for word in (word for entry in entries for word in entry.replace(",", " ").split()):
        spellings = [name for name in (word, normalize_metric_name(word), word.lower()) if name in choices]
        if not spellings:
            suggestion = format_suggestion(
                word, dict.fromkeys([*stored, *BUILTIN_METRICS, *STATISTICS, *outputs])
            )
            raise InvalidArgumentError(f"unknown metric {word!r}; {suggestion}")
        names.append(choices[spellings[0]])
    return list(dict.fromkeys(names))


def record_metric_variables(dataset: xr.Dataset, metrics: Mapping[str, Metric]) -> xr.Dataset:
    """Add `metrics`, which are keyed by variable, to the attribute `METRIC_VARIABLES` where it needs them."""
    if added := {metric.name: name for name, metric in metrics.items() if name not in BUILTIN_METRICS}:
        return dataset.assign_attrs({METRIC_VARIABLES: json.dumps(_get_metric_variables(dataset) | added)})
    return dataset


def add_missing_metrics(dataset: xr.Dataset, names: Sequence[str]) -> xr.Dataset:
    """Return `dataset` with the metrics `names`, computing from its replicates those that it lacks."""
    missing = [name for name in names if name not in get_variables_by_role(dataset, "metric")]
    if not missing:
        return dataset
    builtin = list_builtin_metrics(dataset)
    if conflicts := [name for name in missing if name not in builtin]:
        raise InvalidArgumentError(
            f"the metric {conflicts[0]} cannot be computed: the study has another variable of that name"
        )
    variables, notes = _compute_metric_variables(dataset, {name: builtin[name] for name in missing})
    dataset = record_metric_variables(dataset, {name: builtin[name] for name in missing})
    # A basis variable yields its name to a metric, as it does in a store.
    displaced = {name: find_unused_name(name, dataset.variables) for name in missing if name in dataset}
    dataset = dataset.rename_vars(displaced)
    note = build_variable(dataset, PROGRESS["note"], notes)
    return assign_variables(dataset, {get_own_name(dataset, "note"): note, **variables})


def add_missing_basis(dataset: xr.Dataset) -> xr.Dataset:
    """Return `dataset` with the basis variables that it lacks, computed from its replicates.

    A store of the first release has none until its next run. User-defined metrics get no count here,
    since reading a store runs no user code.
    """
    basis_names, added = get_basis_names(dataset), {}
    metrics = {
        name: BUILTIN_METRICS[name]
        for name in get_variables_by_role(dataset, "metric")
        if name in BUILTIN_METRICS and f"{name}_count" not in basis_names
    }
    if metrics:
        # The first release stored this standard error with m − 2 in place of m − 1.
        added = {
            name: variable
            for name, variable in _compute_metric_variables(dataset, metrics)[0].items()
            if variable.attrs["role"] in BASIS_ROLES or name == "relative_precision_mcse"
        }
    if "warnings" not in basis_names and "incidents" in dataset.data_vars:
        counts = np.vectorize(count_warnings, otypes=[int])(dataset["incidents"].values.astype(object))
        added["warnings"] = build_variable(dataset, FIT_SPECS["warnings"], counts)
    if "not_converged" not in basis_names and CONVERGED_OUTPUT in get_variables_by_role(dataset, "output"):
        reader = ReplicateReader(dataset, [CONVERGED_OUTPUT])
        counts = np.zeros(reader.shape, dtype=int)
        for index, cell in reader.iterate_cells():
            counts[index] = count_not_converged(cell)
        added["not_converged"] = build_variable(dataset, FIT_SPECS["not_converged"], counts)
    return assign_variables(dataset, added) if added else dataset


def build_variable(dataset: xr.Dataset, spec: VariableSpec, values: np.ndarray) -> xr.Variable:
    return xr.Variable(get_axis_names(dataset), values, {"long_name": spec.long_name, "role": spec.role})


def assign_variables(dataset: xr.Dataset, variables: Mapping[str, xr.Variable]) -> xr.Dataset:
    """Add `variables`. A basis variable whose name is in use takes trailing underscores."""
    renamed = {}
    for name, variable in variables.items():
        is_basis = variable.attrs["role"] in BASIS_ROLES
        renamed[find_unused_name(name, dataset.variables) if is_basis else name] = variable
    return dataset.assign(renamed)


def _compute_metric_variables(
    dataset: xr.Dataset, metrics_by_variable: Mapping[str, Metric]
) -> tuple[dict[str, xr.Variable], np.ndarray]:
    """Return the metrics' variables by canonical name, and each cell's note with theirs appended."""
    metrics = [replace(metric, name=variable) for variable, metric in metrics_by_variable.items()]
    reader = ReplicateReader(dataset)
    specs = {name: spec for metric in metrics for name, spec in build_metric_specs(metric).items()}
    arrays = {name: make_fill_array(spec.dtype, reader.shape) for name, spec in specs.items()}
    notes = build_cell_frame(dataset)["note"].to_numpy(dtype=object, copy=True).reshape(reader.shape)
    has_extra_outputs = not set(STANDARD_OUTPUTS).issuperset(reader.outputs)
    new_metrics = [metric.name for variable, metric in metrics_by_variable.items() if variable not in dataset]
    is_paired = any(metric.paired for metric in metrics)
    source = reader.iterate_cells(find_baseline_indices(reader) if is_paired else -1)
    for index, summary in evaluate_cells(metrics, source):
        if has_extra_outputs:
            _validate_output_names(summary.replicates, new_metrics)
        values = summary.get_metric_values() | summary.get_basis_values()
        for name, array in arrays.items():
            array[index] = values[name]
        notes[index] = summary.format_note(notes[index])
    return {name: build_variable(dataset, spec, arrays[name]) for name, spec in specs.items()}, notes


def _validate_output_names(cell: Replicates, metrics: Sequence[str]) -> None:
    """Check the outputs' names against `metrics`. The run checked them only against those in its config."""
    returned = [name for name, values in cell.outputs.items() if np.isfinite(values).any()]
    if misnamed := find_misnamed_outputs(returned, metrics):
        raise UserCodeError(
            "\n".join(f"an estimator returned {output.format_message()}" for output in misnamed)
        )


def find_baseline_indices(reader: ReplicateReader) -> np.ndarray:
    """Return the estimator index of each cell's baseline, or -1 where it has none."""
    if "baseline" not in reader.cell_attributes:
        return np.full(reader.shape, -1)
    estimators = get_axis_labels(reader.dataset)["estimator"]
    indices = {"": -1} | {label: index for index, label in enumerate(estimators)}
    labels = reader.cell_attributes["baseline"].ravel()
    if missing := set(labels) - indices.keys():
        raise SelectionError(
            f"a paired metric needs its baseline, {min(missing)!r}: include it in the selection"
        )
    return np.array([indices[label] for label in labels]).reshape(reader.shape)
