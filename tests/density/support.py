"""Density studies run in this process without the engine, and NumPy reference implementations."""

import math
from dataclasses import dataclass

import numpy as np

from simstudy.density.study import DensityStudy
from simstudy.engine.config import read_document


@dataclass
class CellResult:
    attributes: dict
    note: str
    plan: object
    outputs: dict

    def __getitem__(self, name):
        return self.attributes[name] if name in self.attributes else self.outputs[name]


def create_study(**config):
    defaults = {"seed": 1, "replicates": 1, "densities": {"f": "normal"}, "estimators": {"e": "knn"}}
    return DensityStudy(read_document(defaults | config))


def simulate_cells(replicates=0, start=0, **config):
    """Return each cell's result, keyed by its labels on the axes that have more than one label."""
    study = create_study(**config)
    design = study.build_design(None)
    varying = [len(axis.labels) > 1 for axis in design.axes.values()]
    groups, results = {}, {}
    for cell in study.list_cells(design):
        if not cell.skip_reason:
            groups.setdefault(cell.data_key, []).append(cell)
    for cells in groups.values():
        prepared = study.simulator.prepare_cells(cells)
        plans = [prepared_cell.plan for prepared_cell in prepared if prepared_cell.plan]
        batch = (
            study.simulator.simulate_replicates(plans, range(start, start + replicates))
            if plans and replicates
            else None
        )
        rows = iter(range(len(plans)))
        for cell, prepared_cell in zip(cells, prepared, strict=True):
            row = next(rows) if prepared_cell.plan and batch else None
            outputs = {} if row is None else {name: values[row] for name, values in batch.outputs.items()}
            key = tuple(label for label, varies in zip(cell.labels, varying, strict=True) if varies)
            results[key[0] if len(key) == 1 else key] = CellResult(
                dict(prepared_cell.cell_attributes), prepared_cell.note, prepared_cell.plan, outputs
            )
    return results


def simulate_single_cell(replicates=0, **config):
    return simulate_cells(replicates, **config)[()]


def compute_z_score(values, target):
    return (values.mean() - target) / (values.std(ddof=1) / math.sqrt(len(values)))


def compute_bias_score(cell, target):
    return compute_z_score(cell["estimate"] - cell["truth"], target)


def compute_variance_score(cell, target):
    estimates = cell["estimate"]
    return compute_z_score(
        (estimates - estimates.mean()) ** 2 * len(estimates) / (len(estimates) - 1), target
    )


def compute_mse(cell):
    return np.mean((cell["estimate"] - cell["truth"]) ** 2)


def compute_ball_volume(p):
    return math.pi ** (p / 2) / math.gamma(p / 2 + 1)


def evaluate_reference_kernel(name, r, p):
    """K, with ∫K = β, from closed forms."""
    if name == "gaussian":
        return compute_ball_volume(p) * (2 * math.pi) ** (-p / 2) * np.exp(-(r**2) / 2)
    if name == "triangular":
        return (p + 1) * np.maximum(1 - r, 0)
    power = ["uniform", "epanechnikov", "biweight", "triweight"].index(name)
    peak = math.gamma(p / 2 + power + 1) / math.gamma(p / 2 + 1) / math.factorial(power)
    return np.where(r <= 1, peak * (1 - r**2) ** power, 0)


def compute_reference_estimate(
    data, z, kind, k=None, bandwidth=None, kernel="epanechnikov", b=1, omega=None, matrix=None
):
    """Evaluate (2), (6) or (9) directly. `omega` is a frozen SciPy distribution."""
    n, p = data.shape
    matrix = np.eye(p) if matrix is None else np.array(matrix) / abs(np.linalg.det(matrix)) ** (1 / p)
    distances = np.sort(np.linalg.norm((data - z) @ matrix.T, axis=1))
    volumes = compute_ball_volume(p) * distances**p
    if kind == "knn":
        return k / n / volumes[k - 1]
    if kind == "kernel":
        return evaluate_reference_kernel(kernel, distances / bandwidth, p).mean() / (
            compute_ball_volume(p) * bandwidth**p
        )
    ranks = round(b * k)
    weights = np.diff(omega.cdf(np.arange(ranks + 1) / ranks))
    volume = weights @ volumes[:ranks] / (omega.mean() * ranks / k)
    return evaluate_reference_kernel(kernel, distances / distances[k - 1], p).mean() / volume
