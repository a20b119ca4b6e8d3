"""A MISE study and `density.estimate`, compared with KDEpy's FFTKDE."""

import math
from functools import partial

import numpy as np
from KDEpy import FFTKDE

from benchmarks.cells import measure_replicate
from benchmarks.timing import Rows, format_duration, format_ratio, measure_seconds, measure_seconds_per_item
from simstudy.density import estimate
from simstudy.density.kernels import KERNELS

REGION = {"points": {}, "regions": {"r": {"box": [-4, 4]}}}


def _simulate_with_kdepy(p: int, n: int, bandwidth: float | str, replicates: int) -> np.ndarray:
    """Return each replicate's ISE. FFTKDE's grid must contain the sample, so it is wider than the region."""
    rng, axis = np.random.default_rng(1), np.linspace(-7, 7, 1024 if p == 1 else 256)
    grid = np.stack(np.meshgrid(*[axis] * p, indexing="ij"), axis=-1).reshape(-1, p)
    f = np.exp(-np.square(grid).sum(axis=1) / 2) / (2 * math.pi) ** (p / 2)
    losses = np.empty(replicates)
    for replicate in range(replicates):
        estimates = FFTKDE(bw=bandwidth).fit(rng.standard_normal((n, p))).evaluate(grid)
        losses[replicate] = np.square(estimates - f).sum() * (axis[1] - axis[0]) ** p
    return losses


def benchmark_mise_study() -> Rows:
    """one replicate of a Gaussian kernel's ISE on a standard normal, relative to a loop over FFTKDE."""
    cases = [
        (p, n, n ** (-1 / (p + 4))) for p, n in [(1, 100), (1, 10**4), (1, 10**6), (2, 1000), (2, 10**5)]
    ]
    for p, n, bandwidth in [*cases, (1, 100, "sheather_jones"), (1, 10**4, "sheather_jones")]:
        estimators = {"e": {"kind": "kernel", "kernel": "gaussian", "bandwidth": bandwidth}}
        seconds, plan = measure_replicate(dimensions=p, sample_sizes=n, estimators=estimators, **REGION)
        is_fixed = isinstance(bandwidth, float)
        peer_seconds = measure_seconds_per_item(
            partial(_simulate_with_kdepy, p, n, bandwidth if is_fixed else "ISJ")
        )
        yield {
            "p": p,
            "n": f"{n:,}",
            "bandwidth": "fixed" if is_fixed else "from the data",
            "nodes": f"{plan.node_count:,}",
            "KDEpy": format_duration(peer_seconds),
            "simstudy": format_duration(seconds),
            "faster by": format_ratio(peer_seconds / seconds),
        }


def benchmark_estimate() -> Rows:
    """`density.estimate` at 1,024 points of 100,000 normal draws, relative to FFTKDE."""
    data, points = np.random.default_rng(1).standard_normal(100_000), np.linspace(-7, 7, 1024)
    exact = np.array([np.exp(-np.square((data - z) / 0.1) / 2).mean() for z in points[::8]])
    exact /= 0.1 * math.sqrt(2 * math.pi)
    for name, options, bandwidth in [
        ("fixed", {"kernel": "gaussian", "bandwidth": 0.1}, 0.1),
        ("the default (KDEpy: ISJ)", {}, "ISJ"),
    ]:
        runs = {
            "KDEpy": lambda bandwidth=bandwidth: FFTKDE(bw=bandwidth).fit(data).evaluate(points),
            "simstudy": partial(estimate, data, points, **options),
        }
        seconds = {label: measure_seconds(run, 5) for label, run in runs.items()}
        row = {"bandwidth": name} | {label: format_duration(value) for label, value in seconds.items()}
        row["faster by"] = format_ratio(seconds["KDEpy"] / seconds["simstudy"])
        for label, run in runs.items():
            row[f"{label}'s error"] = f"{np.abs(run()[::8] - exact).max():.0e}" if options else ""
        yield row


def benchmark_region_estimators() -> Rows:
    """one replicate of each estimator's losses on a standard normal."""
    estimators = {f"kernel, {name}": {"kind": "kernel", "kernel": name} for name in KERNELS}
    estimators |= {"knn": {"kind": "knn"}, "double": {"kind": "double"}}
    estimators |= {f"kernel, a: {name}": {"kind": "kernel", "a": name} for name in ("plugin", "optimal_ise")}
    for name, estimator in estimators.items():
        row = {"estimator": name}
        for p, n in [(1, 1000), (1, 100_000), (2, 1000)]:
            seconds, _ = measure_replicate(
                0.03, dimensions=p, sample_sizes=n, estimators={"e": estimator}, **REGION
            )
            row[f"p = {p}, n = {n:,}"] = format_duration(seconds)
        yield row
