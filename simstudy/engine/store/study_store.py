"""The writer's view of a store: its layout and attributes, and their atomic commit."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import batched
from typing import Any

import numpy as np

from simstudy.engine.errors import ConfigError, StoreError
from simstudy.engine.labels import SCENARIO_AXIS, Label, format_cell_labels
from simstudy.engine.store.arrays import (
    ROOT_KEY,
    ArrayMetadata,
    CorruptChunkError,
    is_safe_name,
    make_fill_array,
    parse_root,
    render_root,
)
from simstudy.engine.store.backend import LOCK_KEY, PARTIAL_SUFFIX, StorageBackend, map_in_threads
from simstudy.engine.store.cell_table import CellTable
from simstudy.engine.store.chunks import ReplicateChunks
from simstudy.engine.store.coordinates import encode_optional_values, is_missing_value
from simstudy.engine.store.lease import LEASE
from simstudy.engine.store.manifest import Manifest
from simstudy.engine.store.names import check_new_names
from simstudy.engine.store.snapshot import Snapshot, compute_epoch, compute_root_checksum, read_snapshot
from simstudy.engine.store.tables import ALL_CELLS, TableBuffer
from simstudy.engine.store.variables import (
    BASIS_ROLES,
    METRIC_VARIABLES,
    OUTCOME,
    PROGRESS,
    RESERVED_NAMES,
    VariableSpec,
    find_unused_name,
)
from simstudy.engine.study import Coordinate

CREATING_KEY = ".simstudy-creating"
FILL_BATCH_SIZE = 64


def validate_store_location(backend: StorageBackend) -> None:
    """Raise `StoreError` unless the location is empty or a simstudy store. Call before any write."""
    names = {name for name in backend.list_top_level() if not name.endswith(PARTIAL_SUFFIX)} - {
        LOCK_KEY,
        LEASE,
    }
    if ROOT_KEY in names:
        parse_root(backend, backend.read(ROOT_KEY))
    elif {"attempted", "outcome"} <= names and CREATING_KEY not in names:
        raise StoreError(f"{backend.location} has lost its {ROOT_KEY}; restore that from a backup")
    elif names and CREATING_KEY not in names:
        raise StoreError(f"{backend.location} is not empty and not a simstudy store; use another location")


class StudyStore:
    """An open store. Changes to its layout and attributes stay in memory until `commit`.

    Parameters
    ----------
    backend : StorageBackend
        The store's files. The store need not exist yet.
    renew_lease : callable, optional
        Called before writing. It raises an error if this process may no longer write.

    Attributes
    ----------
    cells : CellTable
        The per-cell state. Available once the store exists or `reshape` has been called.
    chunks : ReplicateChunks
        The per-replicate arrays, available from the same time.
    axes : dict of str to list
        The labels of each axis of the grid.
    corrupt_tables : list of str
        The tables that could not be loaded, which `recovery.recover_store` repairs.
    """

    def __init__(self, backend: StorageBackend, renew_lease: Callable[[], None] = lambda: None) -> None:
        self.backend, self._renew_lease = backend, renew_lease
        self.attrs: dict[str, Any] = {}
        self.arrays: dict[str, ArrayMetadata] = {}
        self.corrupt_tables: list[str] = []
        self.manifest = Manifest(backend)
        self.tables = TableBuffer(self.manifest, self.arrays, renew_lease)
        if backend.read(ROOT_KEY) is None:
            self.manifest.reset_entries({})
        else:
            snapshot = read_snapshot(backend, self.manifest)
            self.attrs.update(snapshot.attrs)
            self.arrays.update(snapshot.arrays)
            map_in_threads(lambda name: self._load_table(snapshot, self.arrays[name]), snapshot.tables)
            self._open_chunks()
        self._committed, self._committed_attrs = dict(self.arrays), dict(self.attrs)
        self.axes: dict[str, list[Label]] = self.get_json_attribute("axes", {})

    @property
    def exists(self) -> bool:
        return bool(self._committed)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(labels) for labels in self.axes.values())

    def get_json_attribute(self, name: str, default: Any) -> Any:
        """Return the parsed value of the JSON attribute `name`, or `default`."""
        return json.loads(self.attrs[name]) if name in self.attrs else default

    def set_json_attributes(self, **records: Any) -> None:
        self.attrs.update({name: json.dumps(value) for name, value in records.items()})

    def list_variables(self, *roles: str) -> list[str]:
        return self.tables.list_variables(*roles)

    def get_last_write_time(self) -> float:
        """Return the Unix time at which the replicate counts were last written."""
        return self.backend.get_modified_time(self.arrays["attempted"].get_chunk_key())

    def describe_cell(self, cell: int) -> str:
        position = np.unravel_index(cell, self.shape)
        pairs = zip(self.axes.values(), position, strict=True)
        return format_cell_labels(self.axes, (labels[offset] for labels, offset in pairs))

    def add_variables(self, specs: Mapping[str, VariableSpec]) -> None:
        """Declare and commit variables that first appear in the middle of a run."""
        self.flush()
        for name, spec in specs.items():
            self.declare_variable(name, spec)
        self.commit()

    def declare_variable(self, name: str, spec: VariableSpec) -> None:
        """Add a variable unless it exists. It is per replicate if its role is "output", else per cell."""
        attrs = {"long_name": spec.long_name, "role": spec.role}
        if not is_safe_name(name):
            raise ConfigError(f"{name!r} cannot be the name of a variable in the dataset")
        if spec.role not in BASIS_ROLES:
            self._displace_basis_variable(name)
            self._displace_coordinate(name)
        if spec.role == "output":
            self._displace_metric(name)
        if name in self.arrays:
            if (self.arrays[name].role, self.arrays[name].dtype) != (spec.role, spec.dtype):
                raise ConfigError(f"{name!r} is already the name of something else in the dataset: rename it")
            self.arrays[name] = replace(self.arrays[name], attrs=attrs)
        elif spec.role == "output":
            self.arrays[name] = replace(self.arrays["outcome"], name=name, dtype=spec.dtype, attrs=attrs)
        else:
            self.tables.values[name] = make_fill_array(spec.dtype, math.prod(self.shape))
            self._stage_layout(
                ArrayMetadata(name, tuple(self.axes), self.shape, self.shape, spec.dtype, attrs)
            )

    def _displace_basis_variable(self, name: str) -> None:
        """Append underscores to the name of any basis variable that collides with `name`."""
        for old_name in self.list_variables(*BASIS_ROLES):
            if old_name.casefold() == name.casefold():
                self._rename_table(old_name, find_unused_name(old_name, self.arrays))

    def get_metric_variables(self) -> dict[str, str]:
        """Return the attribute `METRIC_VARIABLES`. It changes if a new output has a metric's name."""
        return dict(self.get_json_attribute(METRIC_VARIABLES, {}))

    def find_metric_variable(self, name: str) -> str:
        """Return `name`, with underscores appended while a variable other than that metric has it."""
        if name in self.list_variables("metric") and name not in self.get_metric_variables().values():
            return name
        return find_unused_name(name, {*self.arrays, *RESERVED_NAMES} - {*self.list_variables(*BASIS_ROLES)})

    def _displace_metric(self, name: str) -> None:
        """Append underscores to the variables of any built-in metric that collides with `name`."""
        variables = self.get_metric_variables()
        for metric, old_name in variables.items():
            if old_name.casefold() != name.casefold():
                continue
            variables[metric] = new_name = find_unused_name(old_name, self.arrays)
            self._rename_table(old_name, new_name)
            for table in self.list_variables("mcse", *BASIS_ROLES):
                role = self.arrays[table].role
                if table.rstrip("_") == f"{old_name}_{role}":
                    self._rename_table(table, find_unused_name(f"{new_name}_{role}", self.arrays))
            self.set_json_attributes(**{METRIC_VARIABLES: variables})

    def _rename_table(self, old_name: str, new_name: str) -> None:
        self.tables.values[new_name] = self.tables.values.pop(old_name)
        self.tables.dirty.discard(old_name)
        self._stage_layout(replace(self.arrays.pop(old_name), name=new_name))

    def set_coordinate(self, name: str, axis: str, long_name: str, values: np.ndarray) -> None:
        self._displace_basis_variable(name)
        self._displace_metric(name)
        if not is_safe_name(name) or (name in self.arrays and self.arrays[name].dims != (axis,)):
            raise ConfigError(f"{name!r} cannot name an axis or coordinate: the dataset already uses it")
        dtype = "string" if values.dtype == object else values.dtype.name
        array = ArrayMetadata(name, (axis,), values.shape, values.shape, dtype, {"long_name": long_name})
        if name in self.corrupt_tables:
            self.corrupt_tables.remove(name)
        elif name in self.arrays and self.arrays[name].encode(self.tables[name]) == array.encode(values):
            return
        self.tables.values[name] = values
        self._stage_layout(array)

    def read_auxiliary_coordinates(self) -> dict[str, Coordinate]:
        """Return the coordinates that are not axes, without their missing values."""
        coordinates = {}
        for name in self.attrs.get("coordinates", "").split():
            (axis,), long_name = self.arrays[name].dims, self.arrays[name].attrs["long_name"]
            pairs = zip(self.axes[axis], self.tables[name].tolist(), strict=False)  # the axis may have grown
            values = {label: value for label, value in pairs if not is_missing_value(value)}
            coordinates[name] = Coordinate(axis, long_name, values)
        return coordinates

    def update_auxiliary_coordinates(self, coordinates: Mapping[str, Coordinate]) -> None:
        """Set the coordinates that are not axes. A label that is not given keeps its stored value."""
        merged = self.read_auxiliary_coordinates()
        argument_names = {item.long_name: name for name, item in merged.items() if item.axis == SCENARIO_AXIS}
        for name, coordinate in coordinates.items():
            if coordinate.axis == SCENARIO_AXIS:
                name = argument_names.get(coordinate.long_name) or find_unused_name(
                    name, {*self.arrays, *merged}
                )
            stored_values = merged[name].values if name in merged else {}
            merged[name] = replace(coordinate, values={**stored_values, **coordinate.values})
        for name, coordinate in merged.items():
            values = encode_optional_values(
                [coordinate.values.get(label) for label in self.axes[coordinate.axis]]
            )
            if coordinate.axis != SCENARIO_AXIS:
                values = values.astype(float)
            self.set_coordinate(name, coordinate.axis, coordinate.long_name, values)
        if merged:
            self.attrs["coordinates"] = " ".join(sorted(merged))

    def _displace_coordinate(self, name: str) -> None:
        """Append underscores to the name of a scenario argument's coordinate that collides with `name`."""
        for old_name in (names := self.attrs.get("coordinates", "").split()):
            if old_name.casefold() == name.casefold() and self.arrays[old_name].dims == (SCENARIO_AXIS,):
                self._rename_table(old_name, new_name := find_unused_name(old_name, self.arrays))
                self.attrs["coordinates"] = " ".join(sorted({*names, new_name} - {old_name}))

    def rewrite_strings(self, transform: Callable[[str, np.ndarray], np.ndarray]) -> None:
        """Overwrite each string table, on disk too, with `transform(name, values)`."""
        for name, array in self.arrays.items():
            if array.dtype == "string":
                values = transform(name, self.tables[name])
                if (values != self.tables[name]).any():
                    self.tables.assign(name, ALL_CELLS, values)
                    self.tables.write_batch({name: values})

    def reshape(self, axes: Mapping[str, Sequence[Label]], chunks: tuple[int, ...]) -> None:
        """Append labels and axes. Stored cells take a new axis's first label. `chunks` is for a new store."""
        old, self.axes = self.axes, {axis: list(labels) for axis, labels in axes.items()}
        self.set_json_attributes(axes=self.axes)
        dims = (*axes, "replicate")
        if not self.arrays:
            attrs = {"long_name": OUTCOME.long_name, "role": OUTCOME.role}
            self.arrays["outcome"] = ArrayMetadata(
                "outcome", dims, (*self.shape, 1), chunks, OUTCOME.dtype, attrs
            )
        old_shape = tuple(len(old[axis]) if axis in old else 1 for axis in axes)
        for name, array in list(self.arrays.items()):
            if array.per_replicate:
                chunk_sizes = dict(zip(array.dims, array.chunks, strict=True))
                shape, chunk_shape = (
                    (*self.shape, array.shape[-1]),
                    tuple(chunk_sizes.get(dim, 1) for dim in dims),
                )
                self.arrays[name] = replace(array, dims=dims, shape=shape, chunks=chunk_shape)
            elif array.role and array.shape != self.shape:
                grown = make_fill_array(array.dtype, self.shape)
                grown[tuple(map(slice, old_shape))] = self.tables[name].reshape(old_shape)
                self.tables.values[name] = grown.reshape(-1)
                self._stage_layout(replace(array, dims=tuple(axes), shape=self.shape, chunks=self.shape))
        for name, spec in PROGRESS.items():
            self.declare_variable(name, spec)
        self._open_chunks()

    def fit_replicates(self) -> None:
        """Resize the replicate dimension to the largest attempted or requested count."""
        count = int(np.maximum(self.cells.attempted, self.cells.requested).max(initial=1))
        if "replicate" in self.corrupt_tables or len(self.tables.values.get("replicate", ())) != count:
            self.set_coordinate("replicate", "replicate", "replicate", np.arange(count, dtype=np.int32))
        for name, array in self.arrays.items():
            if array.per_replicate:
                self.arrays[name] = replace(array, shape=(*self.shape, count))

    def flush(self) -> None:
        """Write the buffered progress transitions of `cells`."""
        self.cells.flush()

    def write_file(self, key: str, content: bytes) -> None:
        """Write a file that belongs to no array. `content` must end in its checksum, for the manifest."""
        self._renew_lease()
        self.manifest.write_files({key: content})

    def commit(self) -> None:
        """Write all pending transitions and the new layout's files, then the root, which activates them."""
        self._renew_lease()
        if self.arrays.keys() != self._committed.keys():
            check_new_names(self.backend, self.arrays)
        if self.cells.has_buffered_progress:
            self.flush()
        creating = not self.exists
        if creating:
            self.backend.write(CREATING_KEY, b"")
        else:
            self._fill_chunks()
        self.tables.write_invalidations(is_store_visible=not creating)
        changed = [array for name, array in self.arrays.items() if array != self._committed.get(name)]
        map_in_threads(lambda array: self.backend.write(*array.render_metadata_file()), changed)
        self.attrs["epoch"] = compute_epoch(self.attrs, self.arrays, self._committed_attrs, self._committed)
        self.manifest.write_files(
            {ROOT_KEY: render_root(self.attrs, self.arrays)},
            {ROOT_KEY: compute_root_checksum(self.attrs, self.arrays)},
        )
        if creating:
            self.backend.delete(CREATING_KEY)
        self._committed, self._committed_attrs = dict(self.arrays), dict(self.attrs)
        self.chunks.arrays = self._get_replicate_arrays()

    def open_empty_chunks(self, arrays: Mapping[str, ArrayMetadata]) -> ReplicateChunks:
        """Return a writer for the per-replicate `arrays`, whose chunk keys must be unused."""
        return ReplicateChunks(self.manifest, arrays, np.zeros_like(self.cells.attempted), self._renew_lease)

    def commit_chunk_layout(self, arrays: Mapping[str, ArrayMetadata]) -> None:
        """Switch to the per-replicate `arrays`, whose chunks are already written."""
        self.arrays.update(arrays)
        self.commit()
        self._open_chunks()

    def _get_replicate_arrays(self) -> dict[str, ArrayMetadata]:
        return {name: array for name, array in self.arrays.items() if array.per_replicate}

    def _open_chunks(self) -> None:
        self.chunks = ReplicateChunks(
            self.manifest, self._get_replicate_arrays(), self.tables["attempted"], self._renew_lease
        )
        self.cells = CellTable(self.tables, self.chunks)

    def _load_table(self, snapshot: Snapshot, array: ArrayMetadata) -> None:
        is_corrupt = array.name in snapshot.mismatched
        try:
            values = array.decode(self.backend, snapshot.tables[array.name])
        except CorruptChunkError:
            is_corrupt, values = True, make_fill_array(array.dtype, array.shape).reshape(-1)
        if is_corrupt:
            self.corrupt_tables.append(array.name)
            # `recover_store` can validate the incidents of single cells.
            if array.name != "incidents":
                values = make_fill_array(array.dtype, array.shape).reshape(-1)
        self.tables.values[array.name] = values

    def _stage_layout(self, array: ArrayMetadata) -> None:
        """Stage a table under the unused chunk key, so that the old metadata never describes new bytes."""
        committed = self._committed.get(array.name)
        encoding = "v2" if committed and committed.chunk_key_encoding == "default" else "default"
        self.arrays[array.name] = replace(array, chunk_key_encoding=encoding)
        self.tables.dirty.add(array.name)

    def _fill_chunks(self) -> None:
        """Write every committed chunk of each output that is new or gains an axis."""
        for name, array in self._get_replicate_arrays().items():
            old = self._committed.get(name)
            if old and not old.per_replicate:  # a displaced basis variable
                old = None
            if old and old.dims == array.dims:
                continue
            empty = array.encode(make_fill_array(array.dtype, array.chunks))
            indices = map(
                self.chunks.get_grid_position, self.chunks.list_chunk_indices(self.tables["attempted"])
            )
            for batch in batched(indices, FILL_BATCH_SIZE, strict=False):
                contents = {}
                for index in batch:
                    content = empty
                    if old:
                        old_index = [
                            offset for dim, offset in zip(array.dims, index, strict=True) if dim in old.dims
                        ]
                        content = self.manifest.read_file(old.get_chunk_key(old_index)) or b""
                    contents[array.get_chunk_key(index)] = content
                self.manifest.write_files(contents)
