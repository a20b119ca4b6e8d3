"""Each estimator, kernel, family, norm and metric in this process, compared with a lower bound."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks import peers
from benchmarks.timing import (
    Rows,
    build_density_config,
    format_duration,
    format_ratio,
    format_with_ratio,
    measure_seconds,
    measure_seconds_per_item,
)
from simstudy.catalog import BUILTIN_METRICS
from simstudy.density.kernels import KERNELS
from simstudy.density.samplers.extent import compute_extent
from simstudy.density.study import DensityStudy
from simstudy.engine.config import read_document
from simstudy.engine.metrics import Metric, Replicates, evaluate_metric

FAMILIES = {
    "normal_mixture": ({"family": "normal_mixture", "weights": [0.3, 0.7], "means": [0, 1]}, 5),
    "marron_wand": ({"family": "marron_wand", "name": "claw"}, 1),
    "wand_jones": ({"family": "wand_jones", "name": "quadrimodal"}, 2),
    "student_t": ({"family": "student_t", "df": 3}, 3),
    "uniform": ({"family": "uniform", "box": [-1, 1]}, 2),
    "newtonian": ({"family": "newtonian", "radius": 2}, 3),
    "scipy": ({"family": "scipy", "name": "logistic"}, 1),
}


def measure_replicate(min_seconds: float = 0.2, **keys: Any) -> tuple[float, Any]:
    """Return the seconds for one replicate of all cells, and the first cell's plan."""
    study = DensityStudy(read_document(build_density_config(**keys)))
    plans = [cell.plan for cell in study.simulator.prepare_cells(study.list_cells(study.build_design(None)))]
    seconds = measure_seconds_per_item(
        lambda count: study.simulator.simulate_replicates(plans, range(count)), min_seconds
    )
    return seconds, plans[0]


def benchmark_local_sampler() -> Rows:
    """local sampling, for each neighbour used, relative to one NumPy exponential draw."""
    rng, buffer = np.random.default_rng(1), np.empty(10**5)
    reference_seconds = measure_seconds_per_item(
        lambda count: [rng.standard_exponential(out=buffer) for _ in range(count)]
    ) / len(buffer)
    kinds = ("knn", "kernel", "double")
    cases = [
        (kind, "normal", p, n, {"kind": kind})
        for kind in kinds
        for p, n in [(1, 1e3), (3, 1e6), (5, 1e12), (6, 1e3)]
    ]
    cases += [(f"kernel, {name}", "normal", 2, 1e6, {"kind": "kernel", "kernel": name}) for name in KERNELS]
    cases += [("double, optimal norm", "normal", 3, 1e6, {"kind": "double", "norm": "optimal"})]
    cases += [
        ("double, beta weights", "normal", 3, 1e6, {"kind": "double", "b": 2, "weights": {"beta": [2, 3]}})
    ]
    cases += [
        (f"double, {name}", entry, p, 1e6, {"kind": "double", "k": 3000})
        for name, (entry, p) in FAMILIES.items()
    ]
    for name, density, p, n, estimator in cases:
        seconds, plan = measure_replicate(
            dimensions=p,
            sample_sizes=n,
            sampler="local",
            densities={"f": density},
            estimators={"e": estimator},
        )
        neighbour_count = compute_extent(plan.estimator.query, plan.table, int(n), 0).width
        row = {"case": name, "p": p, "n": f"{n:g}", "neighbours": f"{neighbour_count:,}"}
        yield row | {
            "each": format_duration(seconds / neighbour_count),
            "cost": format_ratio(seconds / neighbour_count / reference_seconds),
        }


def benchmark_full_sampler() -> Rows:
    """one replicate on a full sample, relative to the NumPy knn loop on an equally large normal sample."""
    grid = {"g": {"grid": {"x": [-2, 2], "y": [-2, 2], "count": 21}}}
    region = {"points": {}, "regions": {"r": {"box": [-2, 2]}}}
    cases = [(name, p, {"densities": {"f": entry}}) for name, (entry, p) in FAMILIES.items()]
    for name, options in {
        "kernel": {},
        "double": {"kind": "double"},
        "kernel, matrix norm": {"norm": {"matrix": [[1, 0.5], [0, 1]]}},
        "kernel, plug-in norm": {"norm": "plugin"},
        "kernel, plug-in a": {"a": "plugin"},
    }.items():
        cases.append((name, 2, {"estimators": {"e": {"kind": "kernel", "a": 1} | options}}))
    cases += [("kernel at 441 points", 2, {"points": grid, "estimators": {"e": {"kind": "kernel", "a": 1}}})]
    cases += [(f"{kind} on a region", 2, region | {"estimators": {"e": kind}}) for kind in ("kernel", "knn")]
    for name, p, keys in cases:
        row = {"case": name, "p": p}
        for n in (1000, 100_000):
            seconds, _ = measure_replicate(dimensions=p, sample_sizes=n, sampler="full", **keys)
            reference_seconds = measure_seconds_per_item(partial(peers.simulate_knn, p, n), min_seconds=0.1)
            row[f"n = {n:,}"] = format_with_ratio(seconds, seconds / reference_seconds)
        yield row


def _evaluate_uncached(metric: Metric, *arguments: Any) -> None:
    """Evaluate on new `Replicates`, which cache intermediate results."""
    evaluate_metric(metric, Replicates(*arguments))


def benchmark_metrics() -> Rows:
    """each metric of one cell, relative to NumPy's variance of the same estimates."""
    rng = np.random.default_rng(1)
    cell_attributes = {"truth": 1, "level": 0.95, "null_value": 0, "bias_clt": 0, "variance_clt": 1}
    samples = {count: rng.standard_normal(count) + 1 for count in (1000, 10**6)}
    for name, metric in BUILTIN_METRICS.items():
        row = {"metric": name}
        for count, values in samples.items():
            outputs = dict.fromkeys(["se", "ise", "iae", "hellinger_loss"], np.abs(values))
            outputs["estimate"] = values
            baseline = Replicates({"estimate": values[::-1]}, cell_attributes)
            seconds = measure_seconds(
                partial(_evaluate_uncached, metric, outputs, cell_attributes, baseline), 5
            )
            row[f"{count:,} replicates"] = format_with_ratio(
                seconds, seconds / measure_seconds(values.var, 5)
            )
        yield row
