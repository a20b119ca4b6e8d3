"""Finds the shards that a merge still needs."""

from collections.abc import Collection, Sequence

import numpy as np

from simstudy.engine.shards.sources import MergeSource


def describe_missing_shards(sources: Sequence[MergeSource]) -> str:
    """List the missing and the unfinished shards of the latest split, or return "" if there are none."""
    if not (latest_shard := sources[-1].shard):
        return ""
    assignment = sources[-1].location.rpartition("-")[2]
    unfinished, missing = set(), set(range(1, latest_shard.count + 1))
    for source in sources:
        if source.shard and source.shard.count == latest_shard.count and source.location.endswith(assignment):
            missing.discard(source.shard.index)
            table, config = source.store.cells, source.store.get_json_attribute("config", {})
            is_outdated = (
                config["replicates"] < sources[-1].store.get_json_attribute("config", {})["replicates"]
            )
            if is_outdated or (table.attempted < table.requested).any():
                unfinished.add(source.shard.index)
    states = {"missing": missing, "unfinished": unfinished}
    return "; ".join(
        f"{state} shards of {latest_shard.count}: {_format_ranges(indices)}"
        for state, indices in states.items()
        if indices
    )


def _format_ranges(indices: Collection[int]) -> str:
    """Format as "1,4-7", which `sbatch --array` accepts."""
    values = np.array(sorted(indices))
    runs = np.split(values, np.flatnonzero(np.diff(values) > 1) + 1)
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
