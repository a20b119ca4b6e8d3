"""The inverse of the CDF F of the distance from a point: squared distance as a function of S = −log(1 − F).

S is the cumulative hazard, called `hazard` in the code. The table is a piecewise polynomial. The pieces
start as the octaves of r², and are bisected until the error in F is within `TOLERANCE`, relative to the
nearer tail.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from simstudy.density.compiled.hazards import DEGREE, to_squared_distances
from simstudy.density.compiled.quantiles import QuantileTable, fill_quantiles

TOLERANCE = 2e-10
# The range of F in the table. A sample of at most 1e15 points cannot resolve values outside it.
MIN_CDF, MAX_CDF = 1e-22, 1 - 1e-11
MAX_PIECES = 20_000
# With at most this many points in a ball, `TOLERANCE` is below 1e-5 of an estimate's standard deviation.
MAX_UNREFINED_COUNT = 1_000_000_000
# The hazard at which a sample of 1e15 points reaches that count.
MIN_REFINED_HAZARD = 1e-6
_CHEBYSHEV_NODES = (1 - np.cos(np.linspace(0, np.pi, DEGREE + 1))) / 2


class DistanceDistribution(NamedTuple):
    """A vectorised CDF of the squared distance, valid up to `limit`. It returns NaN where it is unknown."""

    cdf: Callable[[np.ndarray], np.ndarray]
    limit: float = math.inf


@dataclass(frozen=True, eq=False)
class DistanceTable:
    """A piecewise polynomial in S, with `knots` (pieces + 1,) and `coefficients` (pieces, DEGREE + 1)."""

    p: int
    knots: np.ndarray
    coefficients: np.ndarray

    @property
    def max_hazard(self) -> float:
        """The largest tabulated S, or infinity if the table covers the whole distribution."""
        return math.inf if self.knots[-1] >= -math.log1p(-MAX_CDF) else float(self.knots[-1])

    def to_squared_distances(self, rows: np.ndarray) -> np.ndarray:
        """Convert ascending rows of S to squared distances in place, and return them."""
        to_squared_distances(self.knots, self.coefficients, self.p, rows)
        return rows

    def evaluate_squared_distance(self, hazards: np.ndarray | float) -> np.ndarray:
        """Return the squared distances at values of S, which need not be sorted."""
        column = np.array(hazards, dtype=float).reshape(-1, 1)
        return self.to_squared_distances(column).reshape(np.shape(hazards))

    @cached_property
    def quantile_table(self) -> QuantileTable:
        return QuantileTable(self.p, self.knots, self.coefficients, 1 / np.diff(self.knots))

    def evaluate_quantile(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the squared distances at values of F in (0, 1), which need not be sorted."""
        squared_distances = np.empty(probabilities.shape)
        fill_quantiles(self.quantile_table, probabilities.ravel(), squared_distances.ravel())
        return squared_distances

    def evaluate_hazard(self, squared_distance: float) -> float:
        """Return S at `squared_distance`, or infinity beyond the table's range."""
        if squared_distance >= self.coefficients[-1].sum():
            return math.inf
        piece = int(np.searchsorted(self.coefficients[:, 0], squared_distance, side="right")) - 1
        if piece < 0:
            return float(self.knots[0] * (squared_distance / self.coefficients[0, 0]) ** (self.p / 2))
        low, high = self.knots[piece : piece + 2]
        for _ in range(6):
            grid = np.linspace(low, high, 513)
            index = np.searchsorted(self.evaluate_squared_distance(grid), squared_distance, side="right")
            step = min(int(index), 512)
            low, high = grid[step - 1], grid[step]
        return float(low)


def build_distance_table(distribution: DistanceDistribution, p: int) -> DistanceTable | None:
    """Tabulate `distribution` over the range where it meets `TOLERANCE`, or return None if that is empty."""
    octaves = 2.0 ** np.arange(-400, 400)
    edges = octaves[octaves < distribution.limit]
    edges = np.append(edges, distribution.limit) if distribution.limit < octaves[-1] else edges
    cdf = distribution.cdf(edges)
    first = max(int(np.argmin(np.append(cdf, 1) < MIN_CDF)) - 1, 0)
    last = int(np.argmin(np.append(cdf, 1) < MAX_CDF))
    edges = edges[first : last + 1]
    if len(edges) < 2:
        return None
    return _fit_table(distribution, p, edges)


def refine_distance_table(table: DistanceTable, distribution: DistanceDistribution) -> DistanceTable:
    """Refit the pieces above `MIN_REFINED_HAZARD` in quarters, which divides their error by about 4⁸."""
    edges = np.append(table.coefficients[:, 0], min(table.coefficients[-1].sum(), distribution.limit))
    is_refined = table.knots[1:] > MIN_REFINED_HAZARD
    quarters = edges[:-1][is_refined, None] + np.diff(edges)[is_refined, None] * np.array([0.25, 0.5, 0.75])
    refined = _fit_table(distribution, table.p, np.union1d(edges, quarters))
    # Rounding error in the CDF can end the narrower pieces early.
    return refined if refined and refined.max_hazard >= table.max_hazard * (1 - 1e-9) else table


def _fit_table(distribution: DistanceDistribution, p: int, edges: np.ndarray) -> DistanceTable | None:
    with np.errstate(all="ignore"):
        hazards, coefficients = _refine_pieces(distribution, edges[:-1], edges[1:])
    knots = np.maximum.accumulate(np.append(hazards[:, 0], hazards[-1:, 1]))
    is_increasing = (np.diff(knots) > 0) & (knots[:-1] > 0)
    if not is_increasing.any() or knots[:-1][is_increasing][0] > 1e3 * MIN_CDF:
        return None
    return DistanceTable(p, np.append(knots[:-1][is_increasing], knots[-1]), coefficients[is_increasing])


def _refine_pieces(
    distribution: DistanceDistribution, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the pieces' ranges of S and coefficients, sorted, up to the first that cannot be fitted."""
    hazard_ranges, fitted_coefficients, cutoff = [], [], math.inf
    for _ in range(48):
        hazards, coefficients, is_accurate = _fit_pieces(distribution, low, high)
        hazard_ranges.append(hazards[is_accurate][:, [0, -1]])
        fitted_coefficients.append(coefficients[is_accurate])
        cutoff = low[np.isnan(hazards).any(axis=1)].min(initial=cutoff)
        needs_split = ~is_accurate & (low < cutoff)
        middle = (low[needs_split] + high[needs_split]) / 2
        low = np.sort(np.append(low[needs_split], middle))
        high = np.sort(np.append(middle, high[needs_split]))
        if not 0 < len(low) < MAX_PIECES:
            break
    coefficients = np.concatenate(fitted_coefficients)
    order = np.argsort(coefficients[:, 0])
    order = order[coefficients[order, 0] < low.min(initial=cutoff)]
    return np.concatenate(hazard_ranges)[order], coefficients[order]


def _fit_pieces(
    distribution: DistanceDistribution, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Interpolate r² in S on each piece, and check it against the CDF midway between the nodes."""

    def evaluate_cdf(squared_distances: np.ndarray) -> np.ndarray:
        values = distribution.cdf(squared_distances.ravel())
        return np.minimum(values, 1 - 1e-12).reshape(squared_distances.shape)

    squared_distances = low[:, None] * (1 - _CHEBYSHEV_NODES) + high[:, None] * _CHEBYSHEV_NODES
    cdf = evaluate_cdf(squared_distances)
    hazards = -np.log1p(-cdf)
    start, width = hazards[:, :1], hazards[:, -1:] - hazards[:, :1]
    x = (hazards - start) / width
    coefficients = _interpolate_polynomials(x, squared_distances)

    midpoints = (x[:, 1:] + x[:, :-1]) / 2
    interpolated = np.polynomial.polynomial.polyval(midpoints, coefficients.T[..., None], tensor=False)
    is_bracketed = (interpolated > squared_distances[:, :-1]) & (interpolated < squared_distances[:, 1:])
    is_monotone = is_bracketed.all(axis=1)
    expected_cdf = -np.expm1(-(start + midpoints * width))[is_monotone]
    errors = np.abs(evaluate_cdf(interpolated[is_monotone]) - expected_cdf)
    is_accurate = is_monotone.copy()
    is_accurate[is_monotone] = (errors <= _compute_tolerance(expected_cdf)).all(axis=1)

    # Between distant components F is constant to within the tolerance, so a linear piece suffices.
    is_flat = ~is_accurate & (np.ptp(cdf, axis=1) <= _compute_tolerance(cdf[:, 0]))
    coefficients[is_flat] = 0
    coefficients[is_flat, 0], coefficients[is_flat, 1] = low[is_flat], (high - low)[is_flat]
    return hazards, coefficients, is_accurate | is_flat


def _compute_tolerance(cdf: np.ndarray) -> np.ndarray:
    return TOLERANCE * np.minimum(cdf, 1 - cdf) + 3e-12 * cdf + MIN_CDF / 100


def _interpolate_polynomials(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return each row's coefficients by divided differences, which give NaN where a solver would raise."""
    coefficients = y.copy()
    for order in range(1, DEGREE + 1):
        coefficients[:, order:] = np.diff(coefficients[:, order - 1 :]) / (x[:, order:] - x[:, :-order])
    for node in range(DEGREE - 1, 0, -1):
        coefficients[:, node:-1] -= x[:, node, None] * coefficients[:, node + 1 :]
    return coefficients
