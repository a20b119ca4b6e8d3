"""Integrated losses over a box (Theorems 1 and 2).

Each replicate integrates over its own random shift of one set of nodes: a grid for p ≤ 2, and Sobol' points
otherwise. The mean loss is therefore unbiased, and the standard error includes the quadrature error.
"""

import math
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import scipy

from simstudy.density.distributions.base import Density
from simstudy.engine.hashing import compute_digest, make_generator

MAX_DIMENSION = 10
MAX_NODES = 1 << 18
AUTO_BOX_OMITTED_MASS = 1e-6
LOSSES = {
    "ise": "integrated squared error",
    "iae": "integrated absolute error",
    "hellinger_loss": "integrated squared difference of square roots",
}


class Integration(StrEnum):
    """The default node counts and the sums on a region. A stored region keeps its method."""

    # The first release's method, for a stored region that names none.
    DIRECT = "direct"
    # The node counts of `theory.nodes`, and a Gaussian sum at p = 2 on a grid.
    FAST = "fast"


@dataclass(frozen=True, eq=False)
class RegionSpec:
    """A region at one p. `box` has the lower and upper corners, shape (2, p), and is None for `box: auto`."""

    box: np.ndarray | None
    node_count: int | None = None
    integration: Integration = Integration.FAST

    @property
    def definition(self) -> dict[str, object]:
        return {
            "box": "auto" if self.box is None else self.box.T.tolist(),
            **({"nodes": self.node_count} if self.node_count else {}),
        }

    def resolve_region(self, density: Density) -> Region:
        return _find_automatic_region(density) if self.box is None else Region(*self.box)


@lru_cache(maxsize=64)
def _find_automatic_region(density: Density) -> Region:
    """Round the box outwards to about 1% of its width, so that it does not depend on rounding error."""
    low, high = density.find_marginal_bounds(AUTO_BOX_OMITTED_MASS / (2 * density.p))
    units = 10 ** np.floor(np.log10((high - low) / 70))
    # The tolerance keeps a bound of the support that is already round.
    corners = np.floor(low / units + 1e-9) * units, np.ceil(high / units - 1e-9) * units
    return Region(*(np.array([float(f"{value:.15g}") + 0.0 for value in corner]) for corner in corners))


class Nodes(NamedTuple):
    """One replicate's integration nodes, of shape (m, p), and the true density at them."""

    points: np.ndarray
    f: np.ndarray


@dataclass(frozen=True, eq=False)
class Region:
    low: np.ndarray
    high: np.ndarray

    @cached_property
    def volume(self) -> float:
        return float(np.prod(self.high - self.low))

    def get_unit_points(self, count: int) -> np.ndarray:
        """Return about `count` evenly spaced points in the unit cube."""
        return _build_unit_points(tuple(self.high - self.low), count)

    def map_unit_points(self, unit_points: np.ndarray) -> np.ndarray:
        return np.asarray(self.low + unit_points * (self.high - self.low))

    def draw_nodes(self, count: int, key: str, replicate: int) -> np.ndarray:
        """Return randomly shifted nodes. The tent transform keeps them uniform and continuous at the wrap."""
        shift = make_generator(_get_node_key(key), replicate).random(len(self.low))
        shifted = self.get_unit_points(count) + shift
        return self.map_unit_points(np.abs(2 * (shifted - np.floor(shifted)) - 1))


@lru_cache(maxsize=32)
def _get_node_key(sample_key: str) -> str:
    return compute_digest(sample_key, "nodes")


@lru_cache(maxsize=32)
def _build_unit_points(sides: tuple[float, ...], count: int) -> np.ndarray:
    if len(sides) > 2:
        exponent = math.ceil(math.log2(count))
        return np.asarray(
            scipy.stats.qmc.Sobol(len(sides), scramble=False).random_base2(exponent) + 0.5 / 2**exponent
        )
    x_count = count if len(sides) == 1 else min(max(round(math.sqrt(count * sides[0] / sides[1])), 1), count)
    axes = [(np.arange(steps) + 0.5) / steps for steps in (x_count, count // x_count)[: len(sides)]]
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(sides))


def compute_losses(estimates: np.ndarray, f: np.ndarray, volume: float) -> dict[str, float]:
    errors = estimates - f
    roots = np.sqrt(np.maximum(estimates, 0)) - np.sqrt(f)
    sums = np.square(errors).sum(), np.abs(errors).sum(), np.square(roots).sum()
    return {name: volume * (float(total) / len(f)) for name, total in zip(LOSSES, sums, strict=True)}
