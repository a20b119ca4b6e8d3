"""The mean of a metric over the selected estimands, with an error that allows for their correlation."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Protocol, Self

import numpy as np
import xarray as xr

from simstudy.analysis.cells import STORED_ORDER, get_axis_names, get_basis_names, get_own_name
from simstudy.analysis.linearization import LinearizedValue
from simstudy.analysis.metrics import assign_variables, build_variable, record_metric_variables
from simstudy.analysis.operands import OperandSource
from simstudy.analysis.replicates import CellIndex
from simstudy.analysis.study_kinds import get_study_kind
from simstudy.engine.basis import FIT_SPECS, build_metric_specs, build_value_specs
from simstudy.engine.errors import InvalidArgumentError
from simstudy.engine.metrics import Evaluation, Replicates
from simstudy.engine.metrics.evaluation import CellSummary
from simstudy.engine.store.arrays import make_fill_array
from simstudy.engine.store.variables import PROGRESS, VariableSpec

AVERAGE_NOTE = (
    "Values are means over the estimands, with errors that allow for their correlation. "
    "Counts are those of the estimand with the fewest replicates."
)
# A row shows the worst case among its estimands.
_MAXIMIZED_COUNTS = ("attempted", "requested", "failed", "lost", *FIT_SPECS)
_MINIMIZED_COUNTS = ("completed", "summarised", "target_met", "kept")


class Summand(Protocol):
    def __add__(self, other: Self) -> Self: ...
    def __mul__(self, weight: float) -> Self: ...


def resolve_averaged_axis(dataset: xr.Dataset, average: str) -> str:
    """Return the axis that the argument `average` names. Raise `InvalidArgumentError` if it is unusable."""
    axis = get_study_kind(dataset).estimand_axis
    if average not in ("estimand", axis):
        raise InvalidArgumentError(f"average must be 'estimand', got {average!r}")
    if axis not in get_axis_names(dataset):
        raise InvalidArgumentError(f"average={average!r} needs the axis {axis}, and the study has none")
    if not any(dataset[get_own_name(dataset, "draw")].values.flat):
        raise InvalidArgumentError(
            f"average={average!r} needs `replicate`, the column that pairs the estimands"
        )
    return axis


def average_over_axis[Value: Summand](
    values: Iterable[tuple[CellIndex, str, Value]], dataset: xr.Dataset, axis: str
) -> Iterator[tuple[CellIndex, str, Value]]:
    """Yield each metric's mean over `axis`, at the index 0 on that axis, where every label has a value."""
    position, size = get_axis_names(dataset).index(axis), dataset.sizes[axis]
    totals: dict[tuple[CellIndex, str], Value] = {}
    counts = Counter[tuple[CellIndex, str]]()
    for index, name, value in values:
        key = (*index[:position], 0, *index[position + 1 :]), name
        totals[key] = totals[key] + value if key in totals else value
        counts[key] += 1
        if counts[key] == size:
            yield *key, totals.pop(key) * (1 / size)


def collapse_axis(dataset: xr.Dataset, axis: str) -> xr.Dataset:
    """Return the counts of `dataset` with one label on `axis`, and neither its metrics nor its outputs."""
    basis_names = get_basis_names(dataset)
    variables = {}
    for name in (*_MAXIMIZED_COUNTS, *_MINIMIZED_COUNTS, "oracle", "kept_rule", "incidents"):
        variable = basis_names.get(name) or get_own_name(dataset, name)
        if variable not in dataset.data_vars or "replicate" in dataset[variable].dims:
            continue
        array = dataset[variable].variable
        if name in ("kept_rule", "incidents"):
            variables[variable] = array.isel({axis: [0]})
        else:
            reduce = array.min if name in _MINIMIZED_COUNTS else array.max
            variables[variable] = reduce(axis, keep_attrs=True, keepdims=True)
    labels = {name: dataset[name].variable for name in get_axis_names(dataset) if name != axis}
    collapsed = xr.Dataset(
        variables, {**labels, axis: [f"average of {dataset.sizes[axis]:,}"]}, dataset.attrs
    )
    collapsed.encoding = {STORED_ORDER: dataset.encoding[STORED_ORDER]}
    return collapsed


def average_metrics(dataset: xr.Dataset, names: Sequence[str], axis: str) -> xr.Dataset:
    """Return `collapse_axis` of `dataset`, with the means over `axis` of the metrics `names`."""
    source, collapsed = OperandSource(dataset, names), collapse_axis(dataset, axis)
    shape, position = collapsed["attempted"].shape, get_axis_names(dataset).index(axis)
    value_counts = {name: np.zeros(source.reader.shape, dtype=int) for name in names}

    def iterate_values() -> Iterator[tuple[CellIndex, str, LinearizedValue]]:
        for indices, cells in source.iterate_blocks():
            for index in indices:
                operands = source.build_operands(index, cells.pop(index))
                for name in names:
                    value = (
                        operands[name].linearized
                        if name in operands
                        else source.load_stored_value(name, index)
                    )
                    if value:
                        value_counts[name][index] = 1
                        yield index, name, value

    evaluations = {}
    for index, name, mean in average_over_axis(iterate_values(), dataset, axis):
        # Stored resamples of different lengths do not show how the estimands are correlated.
        lengths = source.reader.counts[*index[:position], :, *index[position + 1 :]]
        has_error = not np.isnan(mean.mcse) and (name in source.builtin_metrics or np.ptp(lengths) == 0)
        evaluation = Evaluation(mean.value, mean.mcse, count=mean.count, method=mean.method)
        evaluations[index, name] = (
            evaluation
            if has_error
            else replace(evaluation, mcse=np.nan, note="the average has no standard error")
        )
    totals = {name: counts.sum(position, keepdims=True) for name, counts in value_counts.items()}
    specs = {name: spec for metric in names for name, spec in _build_specs(dataset, source, metric).items()}
    arrays = {name: make_fill_array(spec.dtype, shape) for name, spec in specs.items()}
    notes = make_fill_array("string", shape)
    for index in np.ndindex(shape):
        cell_evaluations = {
            name: evaluations.get((index, name)) or _explain_missing(totals[name][index], dataset.sizes[axis])
            for name in names
        }
        summary = CellSummary(Replicates({}, {}), cell_evaluations)
        values = summary.get_metric_values() | summary.get_basis_values()
        for name, array in arrays.items():
            array[index] = values[name]
        notes[index] = summary.format_note("")
    variables = {name: build_variable(collapsed, spec, arrays[name]) for name, spec in specs.items()}
    variables[get_own_name(dataset, "note")] = build_variable(collapsed, PROGRESS["note"], notes)
    return assign_variables(record_metric_variables(collapsed, source.builtin_metrics), variables)


def _build_specs(dataset: xr.Dataset, source: OperandSource, name: str) -> dict[str, VariableSpec]:
    if metric := source.builtin_metrics.get(name):
        return build_metric_specs(replace(metric, name=name))
    return build_value_specs(name, dataset[name].attrs["long_name"])


def _explain_missing(value_count: int, estimand_count: int) -> Evaluation:
    return Evaluation(note=f"no average, since {value_count:,} of {estimand_count:,} estimands have a value")
