"""Lines and grids of evaluation points."""

import numpy as np
import xarray as xr

from simstudy.analysis.study_kinds import get_study_kind
from simstudy.engine.errors import SelectionError, format_suggestion


def unstack_point_set(dataset: xr.Dataset, name: str) -> xr.Dataset:
    """Return the cells of the line or grid `name`, with `point` replaced by `x`, and for a grid `y`."""
    point_sets = get_study_kind(dataset).list_point_sets()
    if name not in point_sets:
        hint = format_suggestion(name, point_sets) if point_sets else "the study has none"
        raise SelectionError(f"points must name a line or grid, got {name!r}; {hint}")
    points = point_sets[name]
    dimensions = [dimension for dimension in ("y", "x") if dimension in points]
    ticks = {dimension: np.unique_inverse(points[dimension].to_numpy()) for dimension in dimensions}
    indices = np.full([len(tick.values) for tick in ticks.values()], -1)
    point_indices = dataset.indexes["point"].get_indexer(points.index)
    indices[tuple(tick.inverse_indices for tick in ticks.values())] = point_indices
    # Indexing leaves the replicates on disk, whereas `unstack` would read them all.
    unstacked = dataset.drop_vars(["x", "y"], errors="ignore").isel(point=xr.Variable(dimensions, indices))
    unstacked = unstacked.assign_coords(
        {dimension: (dimension, tick.values, dataset[dimension].attrs) for dimension, tick in ticks.items()}
    )
    if (indices < 0).any():
        # A grid that was extended unevenly lacks some points.
        is_present = xr.DataArray(indices >= 0, dims=dimensions)
        unstacked = unstacked.where(is_present).assign_coords(point=unstacked["point"].where(is_present, ""))
    return unstacked
