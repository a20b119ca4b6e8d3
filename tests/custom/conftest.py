"""Fixtures that build custom studies and run them without the engine."""

import textwrap

import pytest

from simstudy.custom.study import CustomStudy
from simstudy.engine.config import read_document

PRELUDE = """
import random
import numpy as np

def draw(rng, n):
    return rng.normal(size=n)

def mean(data):
    return data.mean()
"""


class StudyHarness:
    """A study, with the calls that a worker would make."""

    def __init__(self, config):
        self.study = CustomStudy(read_document(config))
        self.design = self.study.build_design(None)
        self.cells = self.study.list_cells(self.design)

    def prepare_cells(self):
        return self.study.simulator.prepare_cells(self.cells)

    def simulate_batch(self, replicates=range(40), rows=None, debug=False):
        plans = [cell.plan for cell in self.prepare_cells()]
        selected = plans if rows is None else [plans[row] for row in rows]
        return self.study.simulator.simulate_replicates(selected, replicates, debug)

    def simulate_estimates(self, replicates=range(40), rows=None):
        return self.simulate_batch(replicates, rows).outputs["estimate"]


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def make_config(working_directory):
    """Return a function that writes `m.py` and returns a config with the named estimators."""

    def make_config(source="", estimators=("mean",), **keys):
        (working_directory / "m.py").write_text(PRELUDE + textwrap.dedent(source))
        if not isinstance(estimators, dict):
            estimators = {name: f"m.py:{name}" for name in estimators}
        base = {"seed": 1, "replicates": 40, "factors": {"n": 5}, "generate": "m.py:draw", "truth": 0}
        return base | {"estimators": estimators} | keys

    return make_config


@pytest.fixture
def make_harness(make_config):
    """Return a function that takes the arguments of `make_config` and returns a `StudyHarness`."""
    return lambda *arguments, **keys: StudyHarness(make_config(*arguments, **keys))
