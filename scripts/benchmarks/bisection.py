"""The bisection sampler against the local sampler, and its cost as n grows."""

import resource
from typing import Any

from benchmarks.cells import measure_replicate
from benchmarks.timing import Rows, build_density_config, format_duration, format_ratio, measure_run_seconds

ESTIMATORS = {"estimators": {kind: kind for kind in ("knn", "kernel", "double")}, "points": {"z": 0}}


def measure_run_cpu_seconds(config: dict[str, Any]) -> float:
    start_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    measure_run_seconds(config, "--workers", 1, repeats=1)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start_seconds


def benchmark_bisection() -> Rows:
    """CPU time of one more replicate of the three estimators at a*, through `simstudy run --workers 1`."""
    for p, n, local_count in [(1, 1e6, 2000), (4, 1e12, 150), (2, 1e10, 30)]:
        config = build_density_config(dimensions=p, sample_sizes=n, **ESTIMATORS)
        base_seconds = measure_run_cpu_seconds(config | {"replicates": 2})
        local, bisection = (
            (measure_run_cpu_seconds(config | {"replicates": count, "sampler": name}) - base_seconds) / count
            for name, count in [("local", local_count), ("bisection", 300_000)]
        )
        row = {
            "p": p,
            "n": f"{n:g}",
            "local": format_duration(local),
            "bisection": format_duration(bisection),
        }
        yield row | {"faster by": format_ratio(local / bisection)}


def benchmark_growth() -> Rows:
    """one replicate of the three estimators at a* under `sampler: bisection`, in this process."""
    for p in (1, 2, 3, 4):
        small, large = (
            measure_replicate(dimensions=p, sample_sizes=n, sampler="bisection", **ESTIMATORS)[0]
            for n in (1e6, 1e15)
        )
        row = {"p": p, "n = 1e6": format_duration(small), "n = 1e15": format_duration(large)}
        yield row | {"cost": format_ratio(large / small)}
