"""Merges shards and other stores into a study's store, without simulating anything."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from simstudy.engine.config import StudyConfig
from simstudy.engine.errors import StoreConflictError, StoreError
from simstudy.engine.metrics import Metric
from simstudy.engine.run.design_diff import DesignDiff
from simstudy.engine.run.outcomes import RunOutcome
from simstudy.engine.run.provenance import record_run_end, record_run_start, redact_store
from simstudy.engine.run.session import Session
from simstudy.engine.run.staging import stage_run
from simstudy.engine.run.summaries import MAX_BATCH_VALUES, MetricUpdater
from simstudy.engine.shards.gather import GatheredReplicates
from simstudy.engine.shards.layout import get_shard_directory, list_shard_locations
from simstudy.engine.shards.missing import describe_missing_shards
from simstudy.engine.shards.preparation import describe_cells, record_preparation, validate_baselines
from simstudy.engine.shards.simulator import INDEX_OUTPUT, MAP_ATTRIBUTES
from simstudy.engine.shards.sources import MergeSource, merge_designs, open_source
from simstudy.engine.store import recovery
from simstudy.engine.store.backend import Location, open_backend
from simstudy.engine.store.study_store import StudyStore
from simstudy.engine.store.variables import MEAN_SECONDS
from simstudy.engine.study import AttributeSpec, Scope, Study

# Returns the metrics of these names and definition digests.
type MetricResolver = Callable[[Mapping[str, str]], Sequence[Metric]]


@dataclass(frozen=True)
class _MergedStudy:
    """The members of `Study` that `stage_run` reads, taken from stores so that no user code is imported."""

    config: StudyConfig
    outputs: Mapping[str, str]
    cell_attributes: Mapping[str, AttributeSpec]
    metrics: Sequence[Metric]
    builtin_metrics: Mapping[str, Metric]


def merge_stores(
    session: Session,
    kind: str,
    config: StudyConfig,
    locations: Sequence[Location],
    resolve_metrics: MetricResolver,
) -> None:
    """Add the replicates of the study's shards, and of the stores at `locations`, to the session's store.

    Raises
    ------
    StoreConflictError
        If two stores differ in a definition or in a replicate. Nothing is written.
    StoreError
        If there is nothing to merge, or after merging if shards are missing or unfinished.
    """
    store = StudyStore(session.backend, session.lease.renew)
    if store.exists:
        recovery.recover_store(store, verify=False)
    sources = _open_sources(session, store, locations)
    _validate_config(sources, kind, config)
    design = merge_designs(sources)
    for source in sources:
        source.locate_cells(design)
    requested = np.max([source.read_requested_counts() for source in sources], axis=0)
    metric_digests = _combine_records(sources, "metrics")
    study = _MergedStudy(
        config.model_copy(update={"replicates": max(int(requested.max()), 1)}),
        _list_outputs(sources),
        _list_attributes(sources),
        resolve_metrics(metric_digests),
        {},
    )
    cells, prepared = describe_cells(sources, design, requested, study.cell_attributes)
    validate_baselines(study.metrics, prepared)

    redact_store(store)
    axes = {name: list(axis.labels) for name, axis in design.axes.items()}
    diff = DesignDiff(design, store.axes, axes, design.definitions)
    plan = stage_run(cast(Study, study), diff, cells, store, "", retry=False)
    gather = _Gatherer(session, sources, store, requested, config.volatile_outputs)
    for _ in gather.iterate_batches():  # compares every overlap before anything is written
        pass

    if any("mean_seconds" in source.store.arrays for source in sources):
        store.declare_variable("mean_seconds", MEAN_SECONDS)
    store.set_json_attributes(
        **{name: _combine_records(sources, name) for name in ("settings", "sources", "source_digests")}
    )
    versions = sources[-1].store.get_json_attribute("versions", {})
    events = {"merged": [source.location for source in sources if source.location != store.backend.location]}
    record_run_start(
        store, session.provenance, kind, config.model_dump(mode="json", by_alias=True), versions, events
    )
    record_preparation(store, sources, prepared, requested)
    for batch, gathered in gather.iterate_batches():
        _append_replicates(store, sources, batch, gathered)
    updater = MetricUpdater(store, plan.request.metrics)
    store.cells.invalidate_metrics(slice(None), [])
    updater.update_metrics(np.arange(len(cells)))
    is_complete = bool((store.cells.attempted >= requested).all())
    record_run_end(store, RunOutcome.COMPLETE if is_complete else RunOutcome.PARTLY_MERGED)
    if not is_complete and (problems := describe_missing_shards(sources)):
        raise StoreError(
            f"{session.location} has {store.cells.attempted.sum():,} of {requested.sum():,} replicates, "
            f"because it takes them only in order: {problems}. Run those shards, and merge again."
        )


def _open_sources(session: Session, store: StudyStore, locations: Sequence[Location]) -> list[MergeSource]:
    """Return the study's own store if it exists, then other whole stores, then shards from old to new."""
    sources = [open_source(StudyStore(open_backend(location))) for location in locations]
    for location in list_shard_locations(session.location):
        session.cancellation.raise_if_cancelled()
        if (shard_store := StudyStore(open_backend(location))).exists:
            sources.append(open_source(shard_store))
    if not sources:
        raise StoreError(
            f"nothing to merge: no store is named, and {get_shard_directory(session.location)} has no shard"
        )
    sources.sort(key=lambda source: _get_start_time(source) if source.shard else "")
    # A second instance, which keeps the layout and counts from before the merge.
    return [open_source(StudyStore(session.backend)), *sources] if store.exists else sources


def _get_start_time(source: MergeSource) -> str:
    return str(source.store.get_json_attribute("runs", [])[-1]["started"])


def _validate_config(sources: Sequence[MergeSource], kind: str, config: StudyConfig) -> None:
    """Check the parts of the config that can be compared without importing its code."""
    for source in sources:
        stored_kind, stored_seed = source.store.attrs["kind"], source.design.definitions.get(Scope("seed"))
        if (stored_kind, stored_seed) != (kind, config.seed):
            raise StoreConflictError(
                f"{source.location} holds a {stored_kind} study with seed {stored_seed}, and the config "
                f"is a {kind} study with seed {config.seed}, so nothing was merged"
            )


def _combine_records(sources: Sequence[MergeSource], name: str) -> dict[str, Any]:
    """Return the union of a JSON attribute that is a mapping. Later sources take priority."""
    return {
        key: value for source in sources for key, value in source.store.get_json_attribute(name, {}).items()
    }


def _list_outputs(sources: Sequence[MergeSource]) -> dict[str, str]:
    return {
        name: source.store.arrays[name].attrs["long_name"]
        for source in sources
        for name in source.store.chunks.outputs
        if not (source.shard and name == INDEX_OUTPUT)
    }


def _list_attributes(sources: Sequence[MergeSource]) -> dict[str, AttributeSpec]:
    types = {"float64": float, "string": str, "bool": bool}
    return {
        name: AttributeSpec(array.attrs["long_name"], types[array.dtype])
        for source in sources
        for name, array in source.store.arrays.items()
        if array.role == "fact" and not (source.shard and name in MAP_ATTRIBUTES)
    }


@dataclass(frozen=True)
class _Gatherer:
    session: Session
    sources: Sequence[MergeSource]
    store: StudyStore
    requested: np.ndarray
    volatile_outputs: Collection[str]

    def iterate_batches(self) -> Iterator[tuple[np.ndarray, GatheredReplicates]]:
        """Yield batches of cells in the order of the store's chunks, each with its replicates."""
        cells = np.flatnonzero(self.requested)
        cells = cells[np.argsort(self.store.chunks.block[cells], kind="stable")]
        batch_size = max(MAX_BATCH_VALUES // int(self.requested.max(initial=1)), 1)
        for start in range(0, len(cells), batch_size):
            self.session.cancellation.raise_if_cancelled()
            batch = cells[start : start + batch_size]
            yield batch, GatheredReplicates(self.sources, batch, self.requested[batch], self.volatile_outputs)


def _append_replicates(
    store: StudyStore, sources: Sequence[MergeSource], cells: np.ndarray, gathered: GatheredReplicates
) -> None:
    table, stops = store.cells, gathered.count_contiguous()
    # Whole stores hold prefixes of the same replicates, so the longest one's incidents include the others'.
    prefix_counts, records = table.attempted[cells], table.incidents[cells]
    for source in sources:
        if not source.shard:
            counts = source.read_column("attempted")[cells]
            records = np.where(counts > prefix_counts, source.read_column("incidents")[cells], records)
            prefix_counts = np.maximum(prefix_counts, counts)
    for row, cell in enumerate(cells.tolist()):
        if (start := int(table.attempted[cell])) >= (stop := int(stops[row])):
            continue
        seconds = gathered.compute_mean_seconds(row, slice(start, stop)) * (stop - start)
        table.adopt_incidents(cell, records[row])
        table.record_replicates(
            np.array([cell]),
            start,
            {name: values[row, None, start:stop] for name, values in gathered.values.items()},
            {cell: gathered.list_shard_incidents(row, stop)},
            None if np.isnan(seconds) else np.array([seconds]),
        )
