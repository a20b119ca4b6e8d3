"""The number of neighbours and the radius that cover an estimator's query."""

import math
from typing import NamedTuple

from simstudy.density.distributions.distance_table import DistanceTable
from simstudy.density.errors import UnsupportedCellError
from simstudy.density.neighbours import NeighbourQuery

# Rows are drawn in batches of about this many values, which amortises the interpreter's overhead.
BATCH_VALUES = 1 << 18
MAX_NEIGHBOURS = 50_000_000
# The probability of a larger deviation is negligible.
MAX_STANDARD_DEVIATIONS = 12.0


class Extent(NamedTuple):
    width: int
    squared_radius: float
    hazard: float

    def validate_width(self) -> None:
        if self.width > MAX_NEIGHBOURS:
            raise UnsupportedCellError(
                f"the estimator needs {self.width:,} neighbours, more than the limit of "
                f"{MAX_NEIGHBOURS:,} in memory: lower n or a, or use "
                "a built-in estimator with sampler: bisection"
            )


def compute_extent(query: NeighbourQuery, table: DistanceTable, n: int, deviations: float) -> Extent:
    """Return an extent that covers `query` in replicates within `deviations` standard deviations."""

    def pad_count(count: float) -> float:
        return count + deviations * math.sqrt(count) + deviations**2 / 3

    def compute_hazard(rank: int) -> float:
        return -math.log1p(-pad_count(rank) / n) if pad_count(rank) < n else math.inf

    def compute_squared_radius(rank: int) -> float:
        hazard = compute_hazard(rank)
        return float(table.evaluate_squared_distance(hazard)) if hazard < table.knots[-1] else math.inf

    count, squared_radius, hazard = query.count, query.squared_radius, 0.0
    if query.rank:
        squared_radius = max(squared_radius, query.squared_radius_factor * compute_squared_radius(query.rank))
    if squared_radius:
        hazard = table.evaluate_hazard(squared_radius)
        # Add one, since only a neighbour outside the ball proves that the ball is complete.
        count = max(count, math.ceil(pad_count(-n * math.expm1(-hazard))) + 1)
    if query.count:
        hazard = max(hazard, compute_hazard(query.count))
        squared_radius = max(squared_radius, compute_squared_radius(query.count))
    return Extent(min(count, n), squared_radius, hazard)


def table_covers_query(table: DistanceTable, query: NeighbourQuery, n: int) -> bool:
    """Return whether the distance distribution is known at every radius that a replicate can need."""
    return compute_extent(query, table, n, MAX_STANDARD_DEVIATIONS).hazard <= table.max_hazard
