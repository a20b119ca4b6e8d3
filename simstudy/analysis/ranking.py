"""The best estimator of each scenario, and those that the replicates do not distinguish from it."""

import math
from collections.abc import Sequence

import numpy as np
import xarray as xr

from simstudy.analysis.averages import average_over_axis
from simstudy.analysis.cells import build_cell_frame, get_axis_names
from simstudy.analysis.contrasts import iterate_value_pairs
from simstudy.analysis.metrics import list_builtin_metrics
from simstudy.analysis.operands import OperandSource

_Z95 = 1.96


def find_best_cells(
    summarised: xr.Dataset, replicates: xr.Dataset, metrics: Sequence[str], averaged_axis: str | None = None
) -> dict[str, np.ndarray]:
    """Return a mask over the cells of `summarised` for each of `metrics` that has an ideal value.

    It is true for the estimator nearest that value, and for those whose distance is within 1.96 standard
    errors of the paired difference. Oracles do not compete, and a scenario needs two competitors.

    Parameters
    ----------
    summarised : xarray.Dataset
        The cells with the values of `metrics`.
    replicates : xarray.Dataset
        Their replicates, before any averaging. The baselines of paired metrics may follow their estimators.
    metrics : sequence of str
    averaged_axis : str, optional
        The axis over which `summarised` is the average.
    """
    builtin, shape = list_builtin_metrics(replicates), summarised["attempted"].shape
    cells = build_cell_frame(summarised, metrics)
    is_oracle = np.asarray(cells.get("oracle", np.zeros(len(cells))), dtype=bool)
    signs, distances, winners, masks = {}, {}, {}, {}
    for name in metrics:
        if name not in builtin or (ideal := builtin[name].ideal_value) is None:
            continue
        values = np.where(is_oracle, np.nan, cells[name]).reshape(shape)
        if ideal == math.inf:
            signs[name], distances[name] = np.full(shape, -1.0), -values
        else:
            deviations = values - _get_ideal_values(replicates, ideal, shape, averaged_axis)
            signs[name], distances[name] = np.copysign(1, deviations), np.abs(deviations)
        competes = np.isfinite(distances[name])
        competes &= competes.sum(axis=-1, keepdims=True) > 1
        distances[name] = np.where(competes, distances[name], np.inf)
        winners[name] = np.where(competes.any(axis=-1), distances[name].argmin(axis=-1), -1)
        masks[name] = competes & (distances[name] == distances[name].min(axis=-1, keepdims=True))
    for winner in range(shape[-1]):
        if not (names := [name for name in winners if (winners[name] == winner).any()]):
            continue
        order = [winner, *(index for index in range(replicates.sizes["estimator"]) if index != winner)]
        selection = replicates.isel(estimator=order)
        pairs = iterate_value_pairs(OperandSource(selection, names), names)
        if averaged_axis:
            pairs = average_over_axis(pairs, selection, averaged_axis)
        for (*scenario, position), name, pair in pairs:
            cell, best = (*scenario, order[position]), (*scenario, winner)
            if order[position] < shape[-1] and winners[name][*scenario] == winner:
                error = (pair.comparator * signs[name][cell] + pair.baseline * -signs[name][best]).mcse
                masks[name][cell] |= distances[name][cell] - distances[name][best] <= _Z95 * error
    return {name: mask.ravel() for name, mask in masks.items()}


def _get_ideal_values(
    dataset: xr.Dataset, ideal: float | str, shape: tuple[int, ...], averaged_axis: str | None
) -> float | np.ndarray:
    if not isinstance(ideal, str):
        return ideal
    cells = build_cell_frame(dataset, [ideal])
    values = np.asarray(cells.get(ideal, np.full(len(cells), np.nan))).reshape(dataset["attempted"].shape)
    if averaged_axis:
        values = values.mean(axis=get_axis_names(dataset).index(averaged_axis), keepdims=True)
    return values[..., : shape[-1]]
