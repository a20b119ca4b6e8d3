"""Compares recomputed probes with the stored replicates."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from simstudy.engine.metrics.base import REPLICATE_TRUTH
from simstudy.engine.rounding import is_equal_to_rounding
from simstudy.engine.run.groups import get_estimator_name
from simstudy.engine.run.probes import Outputs, Probe, list_primary_outputs
from simstudy.engine.run.timings import is_running_time
from simstudy.engine.store.variables import ReplicateOutcome
from simstudy.engine.study import Study

# A rounded timing can be equal in two calls, so a differing secondary output is recomputed up to this often.
MAX_REPEATS = 5

# Yields each probe with its outputs and any measured "mean_seconds", or with None if it crashes workers.
type Recompute = Callable[[Sequence[Probe]], Iterable[tuple[Probe, Outputs | None]]]


@dataclass(frozen=True)
class Comparison:
    probe: Probe
    # A description of the first difference in each output that differs.
    differences: dict[str, str]
    # The secondary outputs that are declared volatile, are timings, or differ between repeated computations.
    volatile_outputs: Collection[str] = ()
    has_primary_difference: bool = True

    @property
    def mismatched_outputs(self) -> list[str]:
        """The outputs that differ and are not volatile."""
        return [name for name in self.differences if name not in self.volatile_outputs]

    @property
    def mismatch(self) -> str:
        """The first difference in an output that is not volatile, or "" if there is none."""
        return next((self.differences[name] for name in self.mismatched_outputs), "")


def compare_probes(
    study: Study, probes: Iterable[Probe], recompute: Recompute, volatile_outputs: dict[str, set[str]]
) -> Iterator[Comparison]:
    """Compare `probes` with the store. One that differs only in secondary outputs is recomputed again.

    `volatile_outputs` has the volatile outputs found so far for each estimator, and gains those found here.
    """
    primary_outputs = list_primary_outputs(study)
    pending: dict[Probe, tuple[Outputs, Comparison]] = {}
    for probe, outputs in recompute([probe for probe in probes if probe.replicates]):
        if outputs is None:
            yield Comparison(probe, {"outcome": "recomputing it crashes workers"})
            continue
        comparison = Comparison(probe, _find_differences(probe, outputs, primary_outputs))
        if comparison.differences and primary_outputs.isdisjoint(comparison.differences):
            # All probes of an estimator share one set, which the loop below fills.
            shared_set = volatile_outputs.setdefault(
                get_estimator_name(probe.cell), set(study.config.volatile_outputs)
            )
            shared_set.update(_find_timings(probe, outputs) - primary_outputs)
            comparison = replace(comparison, volatile_outputs=shared_set, has_primary_difference=False)
            pending[probe] = outputs, comparison
        else:
            yield comparison
    for repeat in range(MAX_REPEATS):
        unexplained = [probe for probe, (_, comparison) in pending.items() if comparison.mismatch]
        if repeat == 0:  # one cell of each estimator usually suffices to identify a timing
            unexplained = list({get_estimator_name(probe.cell): probe for probe in unexplained}.values())
        for probe, outputs in recompute(unexplained):
            if outputs is not None:
                varying = _find_varying_outputs(pending[probe][0], outputs) | _find_timings(probe, outputs)
                volatile_outputs[get_estimator_name(probe.cell)].update(varying - primary_outputs)
    yield from (comparison for _, comparison in pending.values())


def _find_differences(probe: Probe, recomputed: Outputs, primary_outputs: Collection[str]) -> dict[str, str]:
    """Describe the first difference beyond rounding in each output, primary outputs first."""
    stored, replicates = probe.stored, probe.replicates
    is_known = stored["outcome"] != ReplicateOutcome.LOST
    if (changed := np.flatnonzero(is_known & (stored["outcome"] != recomputed["outcome"]))).size:
        completes = recomputed["outcome"][changed[0]] == ReplicateOutcome.COMPLETED
        change = "completes but had failed" if completes else "fails but had completed"
        return {"outcome": f"replicate {replicates[changed[0]]} now {change}"}
    differences, missing = {}, np.full(len(replicates), np.nan)
    for name in sorted(
        {*stored, *recomputed.keys() - {REPLICATE_TRUTH}} - {"outcome", "mean_seconds"},
        key=lambda key: (key not in primary_outputs, key),
    ):
        old, new = stored.get(name, missing), recomputed.get(name, missing)
        magnitudes = np.abs(old[np.isfinite(old)])
        scale = float(np.median(magnitudes)) if magnitudes.size else 0
        if (changed := np.flatnonzero(is_known & ~is_equal_to_rounding(new, old, scale))).size:
            index = changed[0]
            differences[name] = (
                f"{name} of replicate {replicates[index]} was {old[index]:.17g}, is now {new[index]:.17g}"
            )
    return differences


def _find_timings(probe: Probe, recomputed: Outputs) -> set[str]:
    seconds = float(recomputed.get("mean_seconds", np.nan))
    return {
        name
        for name in probe.stored.keys() & recomputed.keys()
        if is_running_time(name, probe.stored[name], recomputed[name], probe.total_seconds, seconds)
    }


def _find_varying_outputs(first: Outputs, second: Outputs) -> set[str]:
    """Compare exactly, because two readings of `time.time()` can be within any relative tolerance."""
    missing = np.full(len(first["outcome"]), np.nan)
    mask = (first["outcome"] == ReplicateOutcome.COMPLETED) & (
        second["outcome"] == ReplicateOutcome.COMPLETED
    )
    return {
        name
        for name in {*first, *second} - {"mean_seconds"}
        if not np.array_equal(first.get(name, missing)[mask], second.get(name, missing)[mask], equal_nan=True)
    }
