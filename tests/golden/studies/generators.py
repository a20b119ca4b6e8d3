"""User code that draws without `rng`, or reaches each kind of object. It is hashed: do not edit it."""

import functools
import random
from dataclasses import dataclass
from pathlib import Path

import generators_helper
import numpy as np

MODULE_GENERATOR = np.random.default_rng(1)
MODULE_RANDOM_STATE = np.random.RandomState(2)
MODULE_RANDOM = random.Random(3)
IMPORT_CONSTANT = np.random.random() + random.random() + np.random.default_rng().random()
DATA_PATH = Path(__file__).parent / "offsets.txt"
CONSTANTS = {
    "scalars": (1, 2.5, None, True),
    "nested": ["text", b"bytes", frozenset({1, 2})],
    "array": np.array([0.5, 1.5]),
    "numpy_scalar": np.float32(0.25),
}
CYCLE = [1]
CYCLE.append(CYCLE)


@dataclass
class Scaler:
    factor: float = 2.0

    @property
    def offset(self):
        return self.factor / 4

    def apply(self, value):
        return self.factor * value + self.offset


SCALER = Scaler(3.0)


def generate_sample(rng, n):
    return rng.normal(size=n) + np.random.normal()


def draw_from_globals(x):
    return {"estimate": x.mean() + np.random.normal(), "stdlib_draw": random.random()}


def draw_from_module_generators(x):
    return x.mean() + MODULE_GENERATOR.normal() + MODULE_RANDOM_STATE.normal() + MODULE_RANDOM.random()


def draw_from_new_generators(x, rng):
    return x.mean() + np.random.default_rng().normal() + rng.spawn(1)[0].normal()


def add_import_constant(x):
    return x.mean() + IMPORT_CONSTANT


def add_file_offset(x, rng):
    return x.mean() + float(DATA_PATH.read_text()) + rng.random()


@functools.cache
def sum_constants():
    return CONSTANTS["array"].sum() + CYCLE[0]


def add_constants(x, rng, weights):
    return SCALER.apply(np.dot(weights, x[:2])) + sum_constants() + rng.random()


def add_module_attribute(x, rng):
    return x.mean() + generators_helper.get_offset() + rng.random()


def add_whole_module(x, rng, attribute="OFFSET"):
    return x.mean() + getattr(generators_helper, attribute) + rng.random()


def simulate_truth():
    draws = np.random.normal(size=100)
    return {"value": draws.mean(), "mcse": 0.1}


def compute_jittered_mean(estimates):
    return estimates.mean() + np.random.random() + MODULE_GENERATOR.random()
