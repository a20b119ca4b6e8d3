"""A minimal study for testing the engine. Each estimate is shifted standard normal noise."""

import os
import signal
import time
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import xarray
from scipy.special import ndtri

from simstudy.engine.cluster.options import ClusterOptions
from simstudy.engine.config import StudyConfig
from simstudy.engine.hashing import compute_digest
from simstudy.engine.metrics import METRICS, Metric
from simstudy.engine.run.session import RunOptions, RunProvenance, open_session
from simstudy.engine.store import open_dataset
from simstudy.engine.study import (
    AttributeSpec,
    Axis,
    Cell,
    Design,
    Incident,
    OutputBatch,
    PreparedCell,
    Scope,
)

IGNORED_VARIABLES = ["settings_digest", "environment_digest", "precision_digest", "mean_seconds"]


class FakeConfig(StudyConfig):
    seed: int = 1
    n: list[Any] = [4]  # noqa: RUF012
    scenario: list[str] | None = None
    # Options: shift, fail_every, extra_from, rare, absent, kill_at, kill_if, sleep
    estimators: dict[str, dict[str, Any]] = {"plain": {}}  # noqa: RUF012
    metrics: list[str] = ["bias", "variance"]  # noqa: RUF012
    truth: float = 0
    skip: list[str] = []  # noqa: RUF012
    processes: bool = False
    # These simulate changes that are in no estimator's definition.
    code: dict[str, str] = {}  # noqa: RUF012
    drift: float = 0
    libraries: list[str] = []  # noqa: RUF012
    payload_bytes: int = 0


def generate_noise(draw: str, replicates: range) -> np.ndarray:
    bits = np.random.Philox(key=int(draw, 16), counter=replicates.start)
    return ndtri((bits.random_raw(4 * len(replicates))[::4] + 0.5) / 2.0**64)


@dataclass
class FakeSimulator:
    runs_user_code: bool
    drift: float
    payload_bytes: bytes
    block_size: int = 1

    def prepare_cells(self, cells):
        return [
            PreparedCell({"truth": cell.settings, "baseline": "plain"}, (cell.data_key, cell.spec))
            if not cell.spec.get("absent")
            else PreparedCell({}, note="it does not exist")
            for cell in cells
        ]

    def simulate_replicates(self, plans, replicates, debug=False):
        indices = np.arange(replicates.start, replicates.stop)
        noise = generate_noise(plans[0][0], replicates)
        outputs, incidents = {"estimate": np.empty((len(plans), len(indices)))}, []
        for row, (_, options) in enumerate(plans):
            time.sleep(options.get("sleep", 0) * len(indices))
            if (
                np.isin(options.get("kill_at", []), indices).any()
                and Path(options.get("kill_if", "/")).exists()
            ):
                os.kill(os.getpid(), signal.SIGKILL)
            values = noise > options["rare"] if "rare" in options else noise
            outputs["estimate"][row] = values + options.get("shift", 0) + self.drift
            if replicates.stop > options.get("extra_from", np.inf):
                extra = outputs.setdefault("extra", np.full_like(outputs["estimate"], np.nan))
                extra[row] = np.where(indices >= options["extra_from"], indices, np.nan)
            if "fail_every" in options:
                for index in indices[indices % options["fail_every"] == 0].tolist():
                    incidents.append(Incident(row, index, "error", f"ValueError: bad {index}", "Traceback"))
        return OutputBatch(outputs, incidents)


def _count_pairs(cell):
    differences = cell.outputs["estimate"] - cell.baseline.outputs["estimate"]
    return float(np.isfinite(differences).sum()), 1.0


class FakeStudy:
    kind = "fake"
    builtin_metrics = METRICS
    cell_attributes = {"truth": AttributeSpec("truth"), "baseline": AttributeSpec("baseline", str)}  # noqa: RUF012
    outputs = {"estimate": "estimate"}  # noqa: RUF012
    sources = {}  # noqa: RUF012

    def __init__(self, **config):
        self.config = config = FakeConfig(**config)
        self.simulator = FakeSimulator(config.processes, config.drift, bytes(config.payload_bytes))
        metrics_by_name = {
            **METRICS,
            "pairs": Metric("pairs", "replicates shared with the baseline", _count_pairs, paired=True),
        }
        self.metrics = [metrics_by_name[name] for name in config.metrics]
        self.libraries = config.libraries

    def build_design(self, stored):
        config = self.config
        axes = {"n": Axis("n", config.n)}
        if config.scenario:
            axes["scenario"] = Axis("scenario", config.scenario, implied_label="base")
        axes["estimator"] = Axis("estimator", list(config.estimators))
        definitions = {Scope("seed"): config.seed}
        for label, options in config.estimators.items():
            definitions[Scope("estimator", (("estimator", label),))] = options
            definitions[Scope("code", (("estimator", label),))] = {"f": config.code.get(label, "")}
        return Design(axes, definitions)

    def list_cells(self, design):
        config = self.config
        return [
            Cell(
                labels,
                compute_digest(config.seed, [label for label in labels[:-1] if label != "base"]),
                config.estimators[labels[-1]],
                config.truth,
                "excluded" if labels[-1] in config.skip else "",
            )
            for labels in product(*(axis.labels for axis in design.axes.values()))
        ]

    def restore_cell(self, labels, design, definitions):
        axes = {axis: Axis(axis, [labels[axis]]) for axis in design.axes}
        return self.list_cells(Design(axes, definitions))[0]


def run_study(store, *, cluster_options=None, max_seconds=None, quiet=True, **config) -> xarray.Dataset:
    options = {name: config.pop(name) for name in vars(RunOptions()) if name in config}
    cluster_options = cluster_options or ClusterOptions(2)
    study = FakeStudy(**config)
    with open_session(store, RunProvenance("fake"), cluster_options, max_seconds, quiet) as session:
        session.run(study, RunOptions(**options))
    return open_dataset(store).load()


def assert_datasets_equal(left: xarray.Dataset, right: xarray.Dataset) -> None:
    """Assert bitwise equality, ignoring the order of labels and `IGNORED_VARIABLES`."""
    left, right = (dataset.drop_vars(IGNORED_VARIABLES, errors="ignore") for dataset in (left, right))
    assert left.sizes == right.sizes
    xarray.testing.assert_equal(left, right.reindex_like(left))
