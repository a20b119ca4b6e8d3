"""Preparing a dataset for a table or a plot: selection, then filtering, then metrics or their averages."""

from collections.abc import Sequence

import xarray as xr

from simstudy.analysis.averages import average_metrics, resolve_averaged_axis
from simstudy.analysis.cells import Where, build_cell_frame, get_axis_labels, select_cells, select_labels
from simstudy.analysis.filters import ReplicateFilter
from simstudy.analysis.metrics import add_missing_metrics, list_builtin_metrics

NO_FILTER = ReplicateFilter()


def append_baselines(dataset: xr.Dataset, selection: xr.Dataset, names: Sequence[str]) -> xr.Dataset:
    """Append to `selection` the estimators of `dataset` that are the baselines of its paired metrics."""
    builtin = list_builtin_metrics(dataset)
    if not any(builtin[name].paired for name in names if name in builtin):
        return selection
    labels = get_axis_labels(selection)
    baselines = set(build_cell_frame(selection, ["baseline"]).get("baseline", ())) - set(labels["estimator"])
    if missing := [label for label in get_axis_labels(dataset)["estimator"] if label in baselines]:
        return select_labels(dataset, labels | {"estimator": [*labels["estimator"], *missing]})
    return selection


def evaluate_query(
    dataset: xr.Dataset,
    where: Where | None,
    names: Sequence[str],
    replicate_filter: ReplicateFilter = NO_FILTER,
    average: str | None = None,
) -> xr.Dataset:
    """Return the cells that match `where`, with the metrics `names` of the replicates that are kept."""
    axis = None if average is None else resolve_averaged_axis(dataset, average)
    selection = select_cells(dataset, where) if where else dataset
    estimator_count = selection.sizes["estimator"]
    selection = replicate_filter.apply(append_baselines(dataset, selection, names), estimator_count)
    selection = average_metrics(selection, names, axis) if axis else add_missing_metrics(selection, names)
    return selection.isel(estimator=slice(estimator_count))
