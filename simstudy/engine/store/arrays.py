"""Encodes and decodes Zarr 3 arrays, one whole chunk at a time.

simstudy writes chunks itself, and uses the zarr library only to read, because crash safety needs control
that the library's array interface does not give:

- a fixed order of writes across arrays, with each file synced before the next batch starts;
- each chunk's checksum before the chunk is written, for the write-ahead manifest;
- a change of shape or dimensions that takes effect in one atomic write of the root;
- a missing chunk as an error, where the library reads fill values.

The result is a standard Zarr store, which `xarray.open_zarr` reads.
"""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numcodecs import CRC32C, VLenUTF8, Zstd

from simstudy.engine.errors import StoreError
from simstudy.engine.store.backend import MANIFEST, StorageBackend

FORMAT_VERSION = 2
ROOT_KEY = "zarr.json"

_FILLS = {"float64": math.nan, "string": "", "bool": False}
_CHECKSUM = CRC32C(location="end")
# This level compresses padding. A higher one takes four times as long, to save 4% on random numbers.
_ZSTD = Zstd(level=-1)


class CorruptChunkError(StoreError):
    """A chunk is missing, fails its checksum, or does not match the manifest."""

    def __init__(self, backend: StorageBackend, key: str, content: bytes | None = None) -> None:
        # In a large store, plain `run` compares only recorded checksums, and so misses altered `content`.
        option = " --verify" if content and not has_valid_checksum(content) else ""
        super().__init__(
            f"{backend.location}: {key} is damaged or missing, or was copied at another time than the rest "
            f"of the store; `simstudy run{option}` computes it again"
        )


def has_valid_checksum(content: bytes | None) -> bool:
    """Return whether `content` ends in the CRC-32C of its other bytes."""
    if content is None or len(content) <= 4:
        return False
    try:
        _CHECKSUM.decode(content)
    except RuntimeError:
        return False
    return True


def make_fill_array(dtype: str, shape: int | Sequence[int]) -> np.ndarray:
    return np.full(shape, _FILLS.get(dtype, 0), dtype=object if dtype == "string" else dtype)


@dataclass(frozen=True)
class ArrayMetadata:
    """The layout and attributes of one array, and the codec of its chunks."""

    name: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    dtype: str
    attrs: Mapping[str, str]
    # Zarr has two chunk key encodings. A new layout is written under the one not in use.
    chunk_key_encoding: str = "default"

    @property
    def role(self) -> str:
        return self.attrs.get("role", "")

    @property
    def fill_value(self) -> Any:
        return _FILLS.get(self.dtype, 0)

    @property
    def per_replicate(self) -> bool:
        return self.dims[1:][-1:] == ("replicate",)

    def get_chunk_key(self, index: Sequence[int] | None = None) -> str:
        """Return the key of the chunk at `index`: by default the first, which is a table's only one."""
        position = ".".join(map(str, index or [0] * len(self.dims)))
        return f"{self.name}/{'c.' if self.chunk_key_encoding == 'default' else ''}{position}"

    def encode(self, values: np.ndarray) -> bytes:
        flat = np.ascontiguousarray(values).reshape(-1)
        if self.dtype == "string":
            serialized = VLenUTF8().encode(flat)
        else:
            serialized = flat.astype(np.dtype(self.dtype).newbyteorder("<"), copy=False)
        return bytes(_CHECKSUM.encode(_ZSTD.encode(serialized)))

    def decode(
        self, backend: StorageBackend, content: bytes | None, index: Sequence[int] | None = None
    ) -> np.ndarray:
        """Return a chunk's values, flat. Raise `CorruptChunkError` if `content` is None or corrupt."""
        if content is None or not has_valid_checksum(content):
            raise CorruptChunkError(backend, self.get_chunk_key(index), content)
        serialized = _ZSTD.decode(content[:-4])
        if self.dtype == "string":
            values = VLenUTF8().decode(serialized)
        else:
            values = np.frombuffer(serialized, np.dtype(self.dtype).newbyteorder("<")).astype(self.dtype)
        if values.size != math.prod(self.chunks):
            raise CorruptChunkError(backend, self.get_chunk_key(index))
        return values

    def build_metadata(self) -> dict[str, Any]:
        serialiser = (
            {"name": "vlen-utf8", "configuration": {}}
            if self.dtype == "string"
            else {"name": "bytes", "configuration": {"endian": "little"}}
        )
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": self.shape,
            "data_type": self.dtype,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": self.chunks}},
            "chunk_key_encoding": {"name": self.chunk_key_encoding, "configuration": {"separator": "."}},
            "fill_value": "NaN" if self.dtype == "float64" else self.fill_value,
            "codecs": [
                serialiser,
                {"name": "zstd", "configuration": {"level": _ZSTD.level, "checksum": False}},
                {"name": "crc32c"},
            ],
            "attributes": dict(self.attrs),
            "dimension_names": self.dims,
        }

    def render_metadata_file(self) -> tuple[str, bytes]:
        """Return the key and content of the array's own metadata file."""
        return f"{self.name}/{ROOT_KEY}", json.dumps(self.build_metadata(), sort_keys=True).encode()


def is_safe_name(name: str) -> bool:
    """Return whether `name` is valid for an array, and so for its directory."""
    if name.startswith((".", "__")) or name in (ROOT_KEY, MANIFEST) or "/" in name or "\\" in name:
        return False
    return 0 < len(name.encode(errors="replace")) <= 200 and name.isprintable()


def render_root(attrs: Mapping[str, Any], arrays: Mapping[str, ArrayMetadata]) -> bytes:
    """Return the content of the root file, with consolidated metadata."""
    consolidated = {name: arrays[name].build_metadata() for name in sorted(arrays)}
    root = {
        "zarr_format": 3,
        "node_type": "group",
        "attributes": {**attrs, "simstudy_format": FORMAT_VERSION},
        "consolidated_metadata": {"kind": "inline", "must_understand": False, "metadata": consolidated},
    }
    return json.dumps(root, sort_keys=True).encode()


def parse_root(
    backend: StorageBackend, content: bytes | None
) -> tuple[dict[str, Any], dict[str, ArrayMetadata]]:
    """Return the attributes and arrays in a root file. Raise `StoreError` if this version cannot read it."""
    if content is None:
        raise StoreError(f"there is no simstudy store at {backend.location}")
    try:
        root = json.loads(content)
        attrs = root.get("attributes", {})
        if "simstudy_format" not in attrs:
            raise StoreError(f"{backend.location} is a zarr store that simstudy did not make")
        if attrs["simstudy_format"] > FORMAT_VERSION:
            raise StoreError(
                f"{backend.location} has format {attrs['simstudy_format']}, and this simstudy reads "
                f"up to {FORMAT_VERSION}: upgrade simstudy"
            )
        consolidated = root["consolidated_metadata"]["metadata"]
        return attrs, {name: _parse_array(name, metadata) for name, metadata in consolidated.items()}
    except ValueError, KeyError, TypeError, AttributeError:
        raise StoreError(f"{backend.location}: {ROOT_KEY} is damaged; restore it from a backup") from None


def _parse_array(name: str, metadata: Mapping[str, Any]) -> ArrayMetadata:
    array = ArrayMetadata(
        name,
        tuple(metadata["dimension_names"]),
        tuple(metadata["shape"]),
        tuple(metadata["chunk_grid"]["configuration"]["chunk_shape"]),
        metadata["data_type"],
        metadata["attributes"],
        metadata["chunk_key_encoding"]["name"],
    )
    # Zarr would decode the bytes with any codec that the metadata names.
    codecs = [codec["name"] for codec in metadata["codecs"]]
    if not is_safe_name(name) or codecs != [codec["name"] for codec in array.build_metadata()["codecs"]]:
        raise ValueError(name)
    return array
