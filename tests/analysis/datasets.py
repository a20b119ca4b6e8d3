"""Datasets of the estimates that a test supplies. `evaluate_cells` computes their metrics, as in a run."""

import json

import numpy as np
import xarray as xr

from simstudy.analysis import Results
from simstudy.analysis.cells import STORED_ORDER, get_axis_labels
from simstudy.analysis.metrics import add_missing_basis, add_missing_metrics


def build_dataset(
    axes, estimate, metrics=("bias", "variance", "mse"), outputs=None, kind="custom", **variables
):
    """`variables` are cell attributes or progress, broadcast over the cells. A NaN estimate is a failure."""
    names, shape = list(axes), estimate.shape[:-1]
    count = estimate.shape[-1]
    attempted = np.broadcast_to(variables.get("attempted", count), shape)
    failed = (np.isnan(estimate) & (np.arange(count) < attempted[..., None])).sum(-1)
    progress = {"attempted": attempted, "summarised": attempted, "requested": count, "failed": failed}
    progress |= {"completed": attempted - failed, "lost": 0, "target_met": False, "incidents": "", "note": ""}
    progress["draw"] = np.arange(np.prod(shape[:-1])).astype(str).reshape(*shape[:-1], 1)
    dataset = xr.Dataset(coords={**axes, "replicate": np.arange(count)})
    for name, values in (progress | {"truth": 0.0} | variables).items():
        values = np.broadcast_to(values, shape)
        role = "progress" if name in progress else "fact"
        values = values.astype(object) if values.dtype.kind == "U" else values.copy()
        dataset[name] = (names, values, {"role": role, "long_name": name})
    outputs = {"estimate": estimate, **(outputs or {})}
    for name, values in outputs.items():
        dataset[name] = ([*names, "replicate"], values, {"role": "output", "long_name": name})
    dataset.encoding[STORED_ORDER] = get_axis_labels(dataset)
    dataset = add_missing_basis(add_missing_metrics(dataset, metrics))
    dataset.encoding = {}
    config = {"metrics": list(metrics), "seed": 1, "replicates": count}
    runs = [{"started": "2027-01-05T12:00:00Z", "command": "simstudy run", "config_path": "study.yaml"}]
    return dataset.assign_attrs(kind=kind, name="trial", config=json.dumps(config), runs=json.dumps(runs))


def make_theory_attributes(name, bias, variance):
    return {f"bias_{name}": bias, f"variance_{name}": variance, f"mse_{name}": variance + np.square(bias)}


def build_density_results(replicates=2000, sizes=(10**3, 10**6, 10**9), error=1.0, seed=1, **variables):
    """Normal estimates at the optimal rate, whose exact variance is (1 + 10/√n) times the CLT variance."""
    axes = {"density": ["normal"], "p": [1, 2], "n": list(sizes), "point": ["centre"]}
    axes["estimator"] = ["knn", "kde"]
    p, n = np.array(axes["p"]).reshape(1, -1, 1, 1, 1), np.array(sizes, float).reshape(1, 1, -1, 1, 1)
    truth = (2 * np.pi) ** (-p / 2)
    limit = truth**2 * n ** (-4 / (p + 4)) * np.array([1, 0.7])
    bias, variance = -np.sqrt(limit) / 2, limit * (1 + 10 / np.sqrt(n))
    noise = np.random.default_rng(seed).standard_normal((*limit.shape[:-1], 1, replicates))
    estimate = (truth + bias)[..., None] + np.sqrt(error * variance)[..., None] * noise
    attributes = {"truth": truth, "oracle": np.array([True, False])}
    attributes |= make_theory_attributes("exact", bias, variance) | make_theory_attributes("clt", bias, limit)
    return Results(build_dataset(axes, estimate, kind="density", **attributes | variables))
