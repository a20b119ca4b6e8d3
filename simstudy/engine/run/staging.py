"""Applies a config to a store in memory. Nothing reaches the disk until `StudyStore.commit`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from simstudy.engine.basis import FIT_SPECS, build_metric_specs, index_basis_names
from simstudy.engine.config import StoppingRule
from simstudy.engine.errors import ConfigError, format_suggestion
from simstudy.engine.hashing import compute_digest
from simstudy.engine.labels import SCENARIO_AXIS
from simstudy.engine.metrics import Metric, find_metric
from simstudy.engine.metrics.base import REPLICATE_TRUTH
from simstudy.engine.run.design_diff import DesignDiff
from simstudy.engine.run.groups import group_by_data_key
from simstudy.engine.run.settings import invalidate_changed_settings
from simstudy.engine.run.stopping import resolve_stopping_rule
from simstudy.engine.run.summaries import NOT_RUN_YET, list_removed_metrics
from simstudy.engine.run.work_plan import RunRequest, WorkPlan, build_work_plan
from simstudy.engine.store.cell_table import CellTable
from simstudy.engine.store.chunks import choose_chunk_shape
from simstudy.engine.store.coordinates import encode_labels
from simstudy.engine.store.study_store import StudyStore
from simstudy.engine.store.variables import (
    BASIS_ROLES,
    METRIC_VARIABLES,
    TRUTH_DIGEST,
    TRUTH_DIGEST_SPEC,
    VariableSpec,
    find_unused_name,
)
from simstudy.engine.study import Cell, Study

MAX_ESTIMATES = 10**11
NOT_REQUESTED_NOTE = "the config does not ask for this cell"
_DTYPES = {float: "float64", int: "float64", str: "string", bool: "bool"}


def stage_run(
    study: Study,
    diff: DesignDiff,
    cells: Sequence[Cell],
    store: StudyStore,
    environment_digest: str,
    retry: bool,
) -> WorkPlan:
    """Give `store` the design's layout, plan the remaining work, and invalidate what that work outdates.

    Parameters
    ----------
    study : Study
    diff : DesignDiff
        The study's design, compared with the stored one.
    cells : sequence of Cell
        The cells of `diff.design`.
    store : StudyStore
        Changed in memory only.
    environment_digest : str
        The digest of the library versions.
    retry : bool
        Whether to recompute lost replicates.

    Returns
    -------
    WorkPlan

    Raises
    ------
    ConfigError
        If the study exceeds `MAX_ESTIMATES`, names an unknown metric, or uses one name twice.
    """
    replicates, rule = study.config.replicates, None
    if isinstance(replicates, StoppingRule):
        rule = resolve_stopping_rule(replicates, store)
        min_count, max_count = rule.min, rule.max
    else:
        min_count = max_count = replicates
    positions = [position for position, cell in enumerate(cells) if not cell.skip_reason]
    max_count = min(max_count, max((cells[position].max_replicates for position in positions), default=1))
    if len(positions) * max_count > MAX_ESTIMATES:
        raise ConfigError(
            f"{len(positions):,} cells × {max_count:,} replicates exceed the limit of {MAX_ESTIMATES:,} "
            "estimates in a store: lower replicates, or split the study"
        )
    data_groups = group_by_data_key(cells, positions)
    _apply_layout(study, diff, store, max_count, max(map(len, data_groups), default=1))
    indices = diff.locate_cells(cells, diff.after)
    _annotate_cells(store.cells, cells, indices)
    rule = rule and _match_user_metrics(rule, study)
    metrics = _declare_metrics(study, store, rule)
    invalidate_changed_settings(diff.design, store, indices[positions])

    request = RunRequest(
        cells, indices, data_groups, min_count, max_count, metrics, rule, environment_digest, retry
    )
    plan = build_work_plan(study, request, store)
    dropped_metrics = list_removed_metrics(store, metrics)
    store.cells.request_replicates(
        plan.requested, plan.is_undecided, _list_metric_columns(store, dropped_metrics)
    )
    store.cells.invalidate_metrics(plan.has_stale_metrics)
    store.fit_replicates()
    return plan


def _apply_layout(
    study: Study, diff: DesignDiff, store: StudyStore, replicate_count: int, group_size: int
) -> None:
    """Set the store's axes, coordinates, outputs, cell attributes and definitions."""
    design, shape = diff.design, [len(labels) for labels in diff.after.values()]
    store.reshape(diff.after, choose_chunk_shape(shape, replicate_count, group_size))
    for name, labels in diff.after.items():
        if name == "replicate":
            raise ConfigError("'replicate' cannot name an axis: the dataset already uses that name")
        store.set_coordinate(name, name, design.axes[name].long_name, encode_labels(labels))
    redefined = [
        change.scope.where[0][1] for change in diff.changes if change.scope.category == SCENARIO_AXIS
    ]
    if redefined:  # a scenario may have lost an argument
        stored = store.read_auxiliary_coordinates()
        store.update_auxiliary_coordinates(
            {name: replace(item, values=dict.fromkeys(redefined)) for name, item in stored.items()}
        )
    store.update_auxiliary_coordinates(design.coordinates)
    for name, long_name in study.outputs.items():
        store.declare_variable(name, VariableSpec("float64", long_name, "output"))
    if REPLICATE_TRUTH in study.outputs:
        store.declare_variable(TRUTH_DIGEST, TRUTH_DIGEST_SPEC)
    for name, attribute in study.cell_attributes.items():
        store.declare_variable(name, VariableSpec(_DTYPES[attribute.dtype], attribute.long_name, "fact"))
    for axis, old_label, new_label in diff.renames:
        if axis == "estimator" and "baseline" in study.cell_attributes:
            store.cells.rename_baseline(old_label, new_label)
    store.set_json_attributes(definitions=diff.serialize_definitions())


def _annotate_cells(table: CellTable, cells: Sequence[Cell], indices: np.ndarray) -> None:
    """Set the data key of each requested cell, and note why each empty cell has no replicates."""
    skip_reasons = np.array([cell.skip_reason for cell in cells], dtype=object)
    is_skipped = skip_reasons.astype(bool)
    draws = table.draw.copy()
    draws[indices[~is_skipped]] = [cell.data_key for cell in cells if not cell.skip_reason]
    is_skipped &= table.attempted[indices] == 0
    notes = np.where(table.study_note == "", NOT_REQUESTED_NOTE, table.study_note)
    notes[indices] = np.where(table.settings_digest[indices] != "", table.study_note[indices], "")
    notes[indices[is_skipped]] = skip_reasons[is_skipped]
    table.invalidate_preparation(indices[is_skipped], ["runnable"])
    table.annotate_cells(draws, notes, np.where(notes == "", NOT_RUN_YET, notes))


def _match_user_metrics(rule: StoppingRule, study: Study) -> StoppingRule:
    """Resolve a key such as "mean_X", whose case was kept, to any user-defined metric "mean_x"."""
    user_names = {metric.name for metric in study.metrics if metric.definition is not None}
    until = {
        name.lower() if name.lower() in user_names else name: target for name, target in rule.until.items()
    }
    return rule.model_copy(update={"until": until})


def _declare_metrics(study: Study, store: StudyStore, rule: StoppingRule | None) -> dict[str, Metric]:
    """Return the metrics to maintain: those in the config, and the built-in ones that the store has."""
    stored_digests = store.get_json_attribute("metrics", {})
    metrics = {
        name: metric
        for name, digest in stored_digests.items()
        if (metric := find_metric(name, study.builtin_metrics))
        and digest == compute_digest(metric.definition)
        # A summary of a misspelt output is dropped with the config's entry.
        and metric.summarised_output in (None, *store.chunks.outputs)
    }
    metrics.update({metric.name: metric for metric in study.metrics})
    if rule:
        available = {**study.builtin_metrics, **metrics}
        for name in rule.until:
            if (metric := find_metric(name, available)) is None:
                raise ConfigError(
                    f"replicates.until: {name!r} is no metric; {format_suggestion(name, available)}"
                )
            metrics[name] = metric
    has_new_basis = _declare_metric_variables(store, metrics.values())
    digests = {name: compute_digest(metric.definition) for name, metric in metrics.items()}
    variables = store.get_metric_variables()
    changed_metrics = [
        variables.get(name, name) for name in digests if digests[name] != stored_digests.get(name)
    ]
    if changed_metrics or has_new_basis:
        store.cells.invalidate_metrics(store.cells.summarised != store.cells.attempted)
        store.cells.invalidate_metrics(slice(None), _list_metric_columns(store, changed_metrics))
    store.set_json_attributes(metrics=digests)
    return metrics


def _declare_metric_variables(store: StudyStore, metrics: Iterable[Metric]) -> bool:
    """Declare every column that evaluating `metrics` sets. Return whether a basis variable is new."""
    basis_specs = dict(FIT_SPECS)
    # User-defined metrics come first, since they keep their names.
    for metric in sorted(metrics, key=lambda metric: metric.definition is None):
        variable = _assign_metric_variable(store, metric)
        for name, spec in build_metric_specs(replace(metric, name=variable)).items():
            if spec.role in BASIS_ROLES:
                basis_specs[name] = spec
            else:
                store.declare_variable(name, spec)
    basis_names = index_basis_names(store.list_variables(*BASIS_ROLES))
    for name, spec in basis_specs.items():
        store.declare_variable(basis_names.get(name) or find_unused_name(name, store.arrays), spec)
    return not basis_specs.keys() <= basis_names.keys()


def _assign_metric_variable(store: StudyStore, metric: Metric) -> str:
    """Return the name of the variable of `metric`, and record it in `METRIC_VARIABLES` where needed."""
    stored = store.get_metric_variables()
    if metric.definition is not None:
        variable = metric.name
        variables = {name: other for name, other in stored.items() if variable not in (name, other)}
    else:
        variable = stored.get(metric.name) or store.find_metric_variable(metric.name)
        is_recorded = metric.summarised_output is not None or variable != metric.name
        variables = stored | {metric.name: variable} if is_recorded else stored
    if variables != stored:
        store.set_json_attributes(**{METRIC_VARIABLES: variables})
    return variable


def _list_metric_columns(store: StudyStore, metric_names: Sequence[str]) -> list[str]:
    """Return the names of these metrics' values, standard errors and basis variables."""
    basis_names = index_basis_names(store.list_variables(*BASIS_ROLES))
    canonical_names = (f"{name}_{role}" for name in metric_names for role in BASIS_ROLES)
    return [
        *metric_names,
        *(f"{name}_mcse" for name in metric_names),
        *(basis_names[name] for name in canonical_names if name in basis_names),
    ]
