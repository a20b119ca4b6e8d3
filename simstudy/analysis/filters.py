"""Leaving out replicates after a run: the options `keep` and `common`.

A filtered dataset has a bit mask, by which `ReplicateReader` replaces the omitted replicates with NaN.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from simstudy.analysis.cells import build_cell_frame, get_basis_names, get_own_name, get_variables_by_role
from simstudy.analysis.conditions import Condition, Keep, parse_conditions
from simstudy.analysis.metrics import (
    add_missing_basis,
    assign_variables,
    build_variable,
    list_builtin_metrics,
)
from simstudy.analysis.replicates import MASK_ROLE, ReplicateReader, find_results
from simstudy.analysis.text_formatting import format_count
from simstudy.engine.basis import FILTER_SPECS
from simstudy.engine.store.arrays import make_fill_array
from simstudy.engine.store.variables import BASIS_ROLES, PROGRESS, find_unused_name

_USER_METRIC_NOTE = "a user-defined metric cannot be recomputed for keep or common, which run no code"


@dataclass(frozen=True)
class ReplicateFilter:
    """Keeps the replicates that pass `keep`, and with `common` only those that every estimator kept."""

    keep: Keep = None
    common: bool = False

    def apply(self, dataset: xr.Dataset, estimator_count: int) -> xr.Dataset:
        """Return `dataset` with the mask, and without its built-in metrics, which must be recomputed.

        `common` refers to the first `estimator_count` estimators. The others are baselines of paired metrics.
        """
        conditions = parse_conditions(self.keep, get_variables_by_role(dataset, "output"))
        if not (conditions or self.common):
            return dataset
        reader = ReplicateReader(dataset)
        masks, rules, has_results = _compute_masks(reader, conditions)
        if self.common:
            # An estimator that is excluded from a scenario, or never returns an estimand, does not take part.
            completed = build_cell_frame(dataset)["completed"].to_numpy().reshape(reader.shape)
            is_all_failed = (reader.counts > 0) & (completed == 0)
            takes_part = (has_results | is_all_failed)[..., :estimator_count]
            selected = masks[..., :estimator_count, :]
            masks &= np.bitwise_and.reduce(selected, axis=-2, where=takes_part[..., None], keepdims=True)
            for index in np.ndindex(reader.shape):
                common = f"common to {format_count(takes_part[index[:-1]].sum(), 'estimator')}"
                rules[index] = ", ".join(filter(None, [str(rules[index]), common]))
        dataset = _clear_metrics(dataset)
        counts = np.bitwise_count(masks).sum(axis=-1, dtype=int)
        variables = {
            "kept": build_variable(dataset, FILTER_SPECS["kept"], counts),
            "kept_rule": build_variable(dataset, FILTER_SPECS["kept_rule"], rules),
            find_unused_name("kept_mask", dataset.variables): xr.Variable(
                [*reader.axes, "replicate byte"], masks, {"role": MASK_ROLE}
            ),
        }
        return add_missing_basis(assign_variables(dataset, variables))


def _compute_masks(
    reader: ReplicateReader, conditions: Sequence[Condition]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each cell's packed mask, the text of the conditions that applied, and whether it has results.

    A condition does not apply to a cell that never has its output.
    """
    masks = np.zeros((*reader.shape, -(-int(reader.counts.max()) // 8)), dtype=np.uint8)
    rules, has_results = make_fill_array("string", reader.shape), np.zeros(reader.shape, dtype=bool)
    rules[...] = " and ".join(map(str, conditions))
    for index, cell in reader.iterate_cells():
        mask = find_results(cell)
        if not mask.any():
            continue
        applicable = [
            condition for condition in conditions if not np.isnan(cell.outputs[condition.output]).all()
        ]
        for condition in applicable:
            mask &= condition.test_values(cell.outputs[condition.output])
        packed = np.packbits(mask)
        masks[index][: len(packed)] = packed
        rules[index], has_results[index] = " and ".join(map(str, applicable)), True
    return masks, rules, has_results


def _clear_metrics(dataset: xr.Dataset) -> xr.Dataset:
    """Remove what describes all replicates: metrics with their notes, and exact values."""
    builtin, basis_names = list_builtin_metrics(dataset), get_basis_names(dataset)
    stored = get_variables_by_role(dataset, "metric")
    user_metrics = [name for name in stored if name not in builtin]
    columns = {
        name: [
            name,
            f"{name}_mcse",
            *filter(None, (basis_names.get(f"{name}_{role}") for role in BASIS_ROLES)),
        ]
        for name in stored
    }
    exact_values = [name for name in get_variables_by_role(dataset, "fact") if name.endswith("_exact")]
    cleared = {
        name: xr.full_like(dataset[name], {"f": np.nan, "i": 0}.get(dataset[name].dtype.kind, ""))
        for name in [*exact_values, *(column for metric in user_metrics for column in columns[metric])]
    }
    cells = build_cell_frame(dataset, ["study_note"])
    notes = cells.get("study_note", cells["note"].str[:0]).where(cells["summarised"] > 0, cells["note"])
    if user_metrics:
        reason = f"{', '.join(user_metrics)}: {_USER_METRIC_NOTE}"
        notes = notes.where(cells["summarised"] == 0, notes.where(notes == "", notes + "; ") + reason)
    note = build_variable(
        dataset, PROGRESS["note"], notes.to_numpy(object).reshape(dataset["attempted"].shape)
    )
    dropped = [column for name in stored if name in builtin for column in columns[name]]
    dropped += filter(None, [basis_names.get("not_converged")])
    return dataset.drop_vars(dropped).assign({**cleared, get_own_name(dataset, "note"): note})
