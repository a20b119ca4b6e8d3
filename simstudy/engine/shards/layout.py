"""Assigns replicates to shards, and names the shards' stores.

A cell's replicates are assigned in rounds, with one stripe of consecutive replicates for each shard. Stripes
widen from round to round. So a prefix of any length is split almost evenly, and cheap replicates are still
computed in long ranges.
"""

import os
import re
from dataclasses import dataclass
from functools import cache

import numpy as np

from simstudy.engine.config.shared import MAX_REPLICATES
from simstudy.engine.errors import InvalidArgumentError
from simstudy.engine.store.backend import Location, open_backend

MAX_SHARDS = 100_000
# A stripe is at most this fraction of what its shard already has, which bounds the imbalance.
STRIPE_FRACTION = 16

_STORE_NAME = re.compile(r"\d+-of-\d+-[0-9a-f]+\.zarr")


@dataclass(frozen=True)
class Shard:
    """The `index`-th of `count` parts of a study, counted from 1."""

    index: int
    count: int


def parse_shard(value: str | tuple[int, int]) -> Shard:
    """Parse "I/N" or (I, N). Raise `InvalidArgumentError` unless 1 ≤ I ≤ N ≤ `MAX_SHARDS`."""
    text = "/".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]) <= MAX_SHARDS:
        raise InvalidArgumentError(f"shard must be I/N with 1 ≤ I ≤ N ≤ {MAX_SHARDS:,}, got {value!r}")
    return Shard(int(match[1]), int(match[2]))


def get_shard_directory(location: Location) -> str:
    """Return the directory, beside the store at `location`, that holds its shards' stores."""
    return os.fspath(location).rstrip("/") + ".shards"


def get_shard_location(location: Location, shard: Shard, assignment_digest: str) -> str:
    """Return a shard's store. A config that assigns replicates differently has another digest."""
    return f"{get_shard_directory(location)}/{shard.index}-of-{shard.count}-{assignment_digest[:8]}.zarr"


def list_shard_locations(location: Location) -> list[str]:
    """Return the shards' stores of the study whose own store is at `location`."""
    directory = get_shard_directory(location)
    names = sorted(open_backend(directory).list_top_level())
    return [f"{directory}/{name}" for name in names if _STORE_NAME.fullmatch(name)]


@cache
def _get_stripes() -> tuple[np.ndarray, np.ndarray]:
    """Return, for each round, the units that a shard has before it and the width of its stripe."""
    starts = [0]
    while starts[-1] <= 2 * MAX_REPLICATES:
        starts.append(starts[-1] + max(starts[-1] // STRIPE_FRACTION, 1))
    return np.array(starts[:-1]), np.diff(starts)


@dataclass(frozen=True)
class ReplicateMap:
    """Maps the consecutive replicates of one cell in a shard's store to the study's replicates."""

    shard_count: int
    # Replicates are assigned in units of this many, which is the block size of vectorized code.
    unit_size: int
    # The shard's position within each round.
    slot: int
    # The shard's first replicates are omitted if the study's store has them. A multiple of `unit_size`.
    skipped_count: int = 0
    # The store starts with this many of the study's first replicates, which `merge` compares among shards.
    reference_count: int = 0

    def count_assigned(self, stop: int) -> int:
        """Return how many of the study's first `stop` replicates belong to this shard."""
        starts, widths = _get_stripes()
        stripe_starts = (self.shard_count * starts + self.slot * widths) * self.unit_size
        return int(np.clip(stop - stripe_starts, 0, widths * self.unit_size).sum())

    def to_study_indices(self, indices: np.ndarray) -> np.ndarray:
        """Return the study's replicate index for each of the shard store's `indices`."""
        starts, widths = _get_stripes()
        assigned = np.maximum(indices - self.reference_count, 0) + self.skipped_count
        units, offsets = np.divmod(assigned, self.unit_size)
        rounds = np.searchsorted(starts, units, side="right") - 1
        study_units = (self.shard_count - 1) * starts[rounds] + self.slot * widths[rounds] + units
        return np.where(indices < self.reference_count, indices, study_units * self.unit_size + offsets)
