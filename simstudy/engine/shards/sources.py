"""Opens the stores of a merge, and checks that they are parts of one study."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from simstudy.engine.errors import StoreConflictError, StoreError
from simstudy.engine.labels import Label
from simstudy.engine.progress import format_indented_list
from simstudy.engine.run.design_diff import get_label_key, merge_definitions, read_stored_design
from simstudy.engine.shards.layout import ReplicateMap, Shard
from simstudy.engine.shards.simulator import read_replicate_maps
from simstudy.engine.shards.study import SHARD_SCOPE
from simstudy.engine.store.redaction import StoreRedaction, is_unredacted
from simstudy.engine.store.study_store import StudyStore
from simstudy.engine.store.validation import check_store
from simstudy.engine.study import Axis, Coordinate, Design, Scope


@dataclass(eq=False)
class MergeSource:
    """A store to read replicates from.

    Attributes
    ----------
    shard : Shard or None
        None for a whole store, whose cells each hold a prefix of the study's replicates.
    replicate_maps : list of ReplicateMap or None
        By cell of a shard's store.
    cell_indices : ndarray of int
        For each cell of the merged grid, its index in this store, or -1. Set by `locate_cells`.
    """

    store: StudyStore
    design: Design
    shard: Shard | None = None
    replicate_maps: list[ReplicateMap | None] = field(default_factory=list)
    redaction: StoreRedaction | None = None
    cell_indices: np.ndarray = field(init=False)

    @property
    def location(self) -> str:
        return self.store.backend.location

    def locate_cells(self, design: Design) -> None:
        """Set `cell_indices` for the grid of `design`, whose axes may be in another order."""
        shape = [len(axis.labels) for axis in design.axes.values()]
        positions = []
        for name, axis in design.axes.items():
            position_by_key = {get_label_key(label): position for position, label in enumerate(axis.labels)}
            positions.append(
                [position_by_key[get_label_key(label)] for label in self.design.axes[name].labels]
            )
        indices = np.arange(math.prod(self.store.shape)).reshape(self.store.shape)
        grid = np.full(shape, -1)
        grid[np.ix_(*positions)] = indices.transpose(
            [list(self.design.axes).index(name) for name in design.axes]
        )
        self.cell_indices = grid.ravel()

    def read_column(self, name: str) -> np.ndarray:
        """Return a per-cell variable over the merged grid, with 0 or "" for cells that this store lacks."""
        values = self.store.cells.get_column(name)
        if self.redaction and values.dtype == object:
            values = self.redaction.redact_variable(name, values)
        return np.where(self.cell_indices < 0, "" if values.dtype == object else 0, values[self.cell_indices])

    def read_requested_counts(self) -> np.ndarray:
        """Return the count that this source's study requests of each cell of the merged grid."""
        if self.shard is None:
            return np.maximum(self.read_column("requested"), self.read_column("attempted"))
        return self.read_column("runnable") * int(self.store.get_json_attribute("config", {})["replicates"])


def open_source(store: StudyStore) -> MergeSource:
    """Validate `store`, and read its design. Raise `StoreError` if it is missing or damaged."""
    if not store.exists:
        raise StoreError(f"there is no simstudy store at {store.backend.location}")
    check_store(store)
    source = MergeSource(store, read_stored_design(store))
    if is_unredacted(store.attrs):
        source.redaction = StoreRedaction(store.attrs)
        store.attrs.update(source.redaction.attributes)
    if shard := source.design.definitions.get(SHARD_SCOPE):
        source.shard, source.replicate_maps = Shard(**shard), read_replicate_maps(store)
        if any(
            count and not item
            for count, item in zip(store.cells.attempted, source.replicate_maps, strict=True)
        ):
            raise StoreError(f"{source.location} is damaged: delete it, and run the shard again")
    return source


def merge_designs(sources: Sequence[MergeSource]) -> Design:
    """Return the union of the sources' designs, with the first one's labels first.

    Raises
    ------
    StoreConflictError
        If two sources differ in their kind, their axes, a definition or a setting.
    """
    first = sources[0]
    labels: dict[str, dict[tuple[bool, Label], Label]] = {name: {} for name in first.design.axes}
    definitions: dict[Scope, Any] = {}
    settings: dict[str, str] = {}
    coordinates: dict[str, Coordinate] = {}
    for source in sources:
        store = source.store
        if store.attrs["kind"] != first.store.attrs["kind"] or store.axes.keys() != labels.keys():
            raise _make_conflict_error(
                source, [f"its axes are {', '.join(store.axes)}, not {', '.join(labels)}"]
            )
        own_definitions = {
            scope: value for scope, value in source.design.definitions.items() if scope != SHARD_SCOPE
        }
        definitions, changes = merge_definitions(definitions, own_definitions)
        differences = list(map(str, changes))
        for name, digest in store.get_json_attribute("settings", {}).items():
            if settings.setdefault(name, digest) != digest:
                differences.append(f"{name.strip('()')} differs")
        if differences:
            raise _make_conflict_error(source, differences, first)
        for name, axis in source.design.axes.items():
            labels[name].update((get_label_key(label), label) for label in axis.labels)
        for name, coordinate in store.read_auxiliary_coordinates().items():
            known_values = coordinates[name].values if name in coordinates else {}
            coordinates[name] = Coordinate(
                coordinate.axis, coordinate.long_name, {**known_values, **coordinate.values}
            )
    axes = {
        name: Axis(axis.long_name, list(labels[name].values())) for name, axis in first.design.axes.items()
    }
    return Design(axes, definitions, coordinates)


def _make_conflict_error(
    source: MergeSource, differences: Sequence[str], first: MergeSource | None = None
) -> StoreConflictError:
    others = f"{first.location} or another of the stores" if first else "the other stores"
    return StoreConflictError(
        f"{source.location} holds results of another definition than {others}, so nothing was merged:"
        f"{format_indented_list(differences)}\n"
        "Run the outdated store's config again, with --redo if it asks for that, or remove that store."
    )
