"""Opens a store for xarray so that a corrupt or missing chunk is an error, not fill values as in zarr."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import Any

import numpy as np
import xarray
from zarr.abc.store import ByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype

from simstudy.engine.errors import StoreError
from simstudy.engine.store.arrays import (
    ROOT_KEY,
    ArrayMetadata,
    CorruptChunkError,
    has_valid_checksum,
    make_fill_array,
    parse_root,
)
from simstudy.engine.store.backend import Location, StorageBackend, open_backend
from simstudy.engine.store.manifest import Manifest
from simstudy.engine.store.snapshot import read_snapshot
from simstudy.engine.store.study_store import StudyStore
from simstudy.engine.store.validation import find_outdated_chunks


class _SnapshotStore(Store):
    """Serves the tables as they were on opening. Replicates, which are append-only, are read on demand."""

    supports_writes = supports_deletes = supports_listing = False

    def __init__(self, backend: StorageBackend) -> None:
        super().__init__(read_only=True)
        self._backend, self._manifest = backend, Manifest(backend)
        snapshot = read_snapshot(backend, self._manifest)
        self._attrs, self._arrays = snapshot.attrs, snapshot.arrays
        self._contents: dict[str, bytes | None] = {ROOT_KEY: snapshot.root}
        for name, content in snapshot.tables.items():
            self._contents[self._arrays[name].get_chunk_key()] = (
                None if name in snapshot.mismatched else content
            )
        self._root_modified_time: float | None = None
        self._is_rechunked = False
        attempted = self._arrays["attempted"]
        self._attempted = attempted.decode(backend, self._contents[attempted.get_chunk_key()])
        # Without a manifest, only the replicates show whether the metrics cover `summarised` replicates.
        if self._manifest.checksums is None and (outdated := find_outdated_chunks(StudyStore(backend))):
            raise CorruptChunkError(backend, min(outdated))

    def _read_key(self, key: str) -> bytes | None:
        name, _, chunk = key.partition("/")
        if name not in self._arrays or not chunk[-1:].isdigit():
            return self._contents.get(key)
        if key in self._contents:
            content = self._contents[key]
        elif self._is_chunk_committed(name, chunk):
            content = self._manifest.read_file(key)
            self._validate_revision()
            if self._is_rechunked:
                content = self._rebuild_chunk(self._arrays[name], chunk)
        else:
            return None
        if not has_valid_checksum(content):
            raise CorruptChunkError(self._backend, key, content)
        return content

    def _validate_revision(self) -> None:
        try:
            modified_time = self._backend.get_modified_time(ROOT_KEY)
        except FileNotFoundError:
            raise StoreError(f"{self._backend.location} was removed after it was opened") from None
        if modified_time != self._root_modified_time:
            attrs, arrays = parse_root(self._backend, self._backend.read(ROOT_KEY))
            if attrs.get("revision") != self._attrs.get("revision"):
                raise StoreError(f"{self._backend.location} was redone after it was opened: open it again")
            self._is_rechunked = _describe_layout(arrays["outcome"]) != _describe_layout(
                self._arrays["outcome"]
            )
            self._root_modified_time = modified_time

    def _rebuild_chunk(self, array: ArrayMetadata, chunk: str) -> bytes:
        """Assemble a chunk of the layout that this reader opened from the store's current one."""
        current = read_dataset(self._backend.location)[array.name].variable
        origin = _get_chunk_origin(array, chunk)
        selection: dict[Any, Any] = dict.fromkeys(current.dims, 0)
        selection.update(zip(array.dims, map(slice, origin, origin + array.chunks, strict=True), strict=True))
        values, part = make_fill_array(array.dtype, array.chunks), current.isel(selection).values
        values[tuple(map(slice, part.shape))] = part
        return array.encode(values)

    def _is_chunk_committed(self, name: str, chunk: str) -> bool:
        *shape, _ = self._arrays[name].shape
        chunk_shape = np.array(self._arrays[name].chunks)
        origin = _get_chunk_origin(self._arrays[name], chunk)
        block = tuple(map(slice, origin[:-1], (origin + chunk_shape)[:-1], strict=True))
        return bool(self._attempted.reshape(shape)[block].max() > origin[-1])

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        content = (
            self._read_key(key) if key in self._contents else await asyncio.to_thread(self._read_key, key)
        )
        return None if content is None else prototype.buffer.from_bytes(content)

    def __eq__(self, other: object) -> bool:
        return self is other

    async def exists(self, key: str) -> bool:
        return self._read_key(key) is not None

    # Zarr's interface requires these. Reading whole chunks through consolidated metadata needs none.

    async def get_partial_values(self, prototype: BufferPrototype, key_ranges: Iterable[Any]) -> Any:
        raise NotImplementedError

    async def set(self, key: str, value: Buffer) -> None:
        raise NotImplementedError

    async def delete(self, key: str) -> None:
        raise NotImplementedError

    def list(self) -> AsyncIterator[str]:
        raise NotImplementedError

    def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        raise NotImplementedError

    def list_dir(self, prefix: str) -> AsyncIterator[str]:
        raise NotImplementedError


def _describe_layout(array: ArrayMetadata) -> tuple[object, ...]:
    return array.dims, array.chunks, array.chunk_key_encoding


def _get_chunk_origin(array: ArrayMetadata, chunk: str) -> np.ndarray:
    return np.array(array.chunks) * [int(index) for index in chunk.removeprefix("c.").split(".")]


def read_dataset(location: Location) -> xarray.Dataset:
    snapshot = _SnapshotStore(open_backend(location))
    dataset: xarray.Dataset = xarray.open_zarr(snapshot, chunks=None, consolidated=True, zarr_format=3)
    return dataset
