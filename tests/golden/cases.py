"""Runs the golden cases through the public API, for the tests and for generate.py."""

import linecache
import os
import shutil
from pathlib import Path
from unittest import mock

import numpy as np

import simstudy
from tests.golden.snapshots import build_snapshot

STUDY_DIRECTORY = Path(__file__).parent / "studies"
# A name is a config's stem and, after a hyphen, its sampler.
DENSITY_STUDIES = [
    "families-local",
    "families-full",
    "estimators-local",
    "estimators-full",
    "catalogue-local",
    "regions-full",
    "plugins-full",
    "user_density-full",
    "user_distances-local",
]
CUSTOM_STUDIES = ["inference", "vectorized", "stopping", "generators", "notebook"]
CASES = [*CUSTOM_STUDIES, *DENSITY_STUDIES, "logged_density", "real_data"]
KERNELS = ["epanechnikov", "uniform", "biweight", "triweight", "triangular", "gaussian"]
REAL_DATA_OPTIONS = [
    *({"bandwidth": 0.75, "kernel": kernel} for kernel in KERNELS),
    {"bandwidth": 0.75},
    {"a": 2},
    {"kind": "knn", "k": 15},
    {"kind": "knn", "a": 0.5},
    {"kind": "knn", "k": 15, "norm": "sphered"},
    {"kind": "kernel", "bandwidth": 0.75, "norm": {"matrix": {"leading": [2]}}},
    {"kind": "double", "k": 15},
    {"kind": "double", "a": 0.5, "b": 2, "kernel": "biweight", "weights": {"beta": [2, 3]}},
    {"kind": "double", "k": 15, "weights": "unbiased"},
]


def execute_notebook_cell(path):
    """Return the globals of a cell executed as IPython does: in `__main__`, with its source in linecache."""
    source, filename = path.read_text(), "<ipython-input-1-golden>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    namespace = {"__name__": "__main__"}
    exec(compile(source, filename, "exec"), namespace)
    return namespace


def run_study(name, output_directory):
    """Run the study `name` from a copy in `output_directory`, and return the path of its store."""
    stem, _, sampler = name.partition("-")
    study_directory = shutil.copytree(STUDY_DIRECTORY, output_directory / "studies")
    if stem == "notebook":
        config = execute_notebook_cell(study_directory / "notebook.py")["config"]
    else:
        config = study_directory / f"{stem}.yaml"
    if sampler:
        config.write_text(f"{config.read_text()}sampler: {sampler}\n")
    store = output_directory / "store.zarr"
    simstudy.run(config, store=store, workers=1, quiet=True)
    return store


def estimate_real_data():
    """Return `density.estimate` at three points, by dimension and entry of `REAL_DATA_OPTIONS`."""
    # NumPy guarantees the stream of RandomState across versions.
    data = np.random.RandomState(301).standard_normal((300, 3)) * [1, 2, 0.5]
    points = np.array([[0, 0, 0], [0.5, -1, 0.25], [-1, 0.5, 0]])
    return {
        f"floats/p={p} {options}": simstudy.density.estimate(data[:, :p], points[:, :p], **options).tolist()
        for p in (1, 2, 3)
        for options in REAL_DATA_OPTIONS
    }


def log_density_draws(output_directory):
    """Return a key for each sample of a user-defined density, including the pilot that is not stored."""
    log_path = output_directory / "draws.log"
    with mock.patch.dict(os.environ, GOLDEN_DRAW_LOG=str(log_path)):
        simstudy.replay(STUDY_DIRECTORY / "logged_density.yaml", store=output_directory / "store.zarr")
    return dict.fromkeys(sorted(log_path.read_text().splitlines()), True)


def compute_snapshot(name, output_directory):
    if name == "real_data":
        return estimate_real_data()
    if name == "logged_density":
        return log_density_draws(output_directory)
    return build_snapshot(run_study(name, output_directory))
