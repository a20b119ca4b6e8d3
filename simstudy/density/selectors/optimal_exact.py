"""`a: optimal_exact`, the oracle that minimises the exact MSE at a point or MISE on a region."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

import scipy

from simstudy.density.distributions.distance_table import DistanceTable
from simstudy.density.errors import UnsupportedCellError
from simstudy.density.estimators.base import Moments, Smoother
from simstudy.density.selectors.base import CellContext, Selector
from simstudy.density.selectors.exact_mise import minimize_exact_mise
from simstudy.density.theory.point import EvaluationPoint

# A relative bias below this may be quadrature error.
MIN_RELATIVE_BIAS = 1e-6
# A ball with this cumulative hazard holds 95% of the mass.
COVERING_HAZARD = 3.0


class OptimalExactSelector(Selector):
    is_oracle = True

    def select_for_cell(self, smoother: Smoother, context: CellContext) -> Smoother:
        point = context.target
        if not isinstance(point, EvaluationPoint):
            return minimize_exact_mise(smoother, context)
        if context.norm_rule or smoother.n < 3:
            raise UnsupportedCellError("at a point, a: optimal_exact requires a fixed norm and n ≥ 3")
        if (table := point.get_distance_table(context.norm)) is None:
            raise UnsupportedCellError(
                "a: optimal_exact requires the distance distribution, which is unknown here"
            )
        selected, notes = _minimize_exact_mse(smoother, table, point.f)
        context.notes += notes
        return selected


def _minimize_exact_mse(untuned: Smoother, table: DistanceTable, f: float) -> tuple[Smoother, list[str]]:
    """Return the smoother at the first local minimum of the exact MSE, and notes that qualify it.

    Later minima are reported and not selected: they arise where the bias changes sign as the ball reaches
    distant mass, and do not reflect the estimator's behaviour near the point.
    """
    search = _MinimumSearch(untuned, table, f)
    brackets = search.generate_brackets()
    bracket = next(brackets)
    first, notes = search.refine_bracket(*bracket), []
    low_bias, high_bias = (search.compute_moments(log_k).mean - 1 for log_k in bracket)
    if untuned.has_fixed_volume and min(low_bias, -high_bias) > MIN_RELATIVE_BIAS:
        notes.append("the bias changes sign near this minimum of the exact MSE, so the MSE is atypically low")
    best, first_mse = first, first.compute_exact_moments(table, f).mse
    best_mse = first_mse
    # The scan ends where the distance distribution is no longer tabulated.
    with suppress(UnsupportedCellError):
        for bracket in brackets:
            candidate = search.refine_bracket(*bracket)
            if (mse := candidate.compute_exact_moments(table, f).mse) < best_mse:
                best, best_mse = candidate, mse
    if best_mse < 0.99 * first_mse:
        key, value = best.smoothing_option
        option = f"{key}: {value:.6g}" if best.has_fixed_volume else f"{key}: {value}"
        notes.append(
            f"this is the first local minimum of the exact MSE; {option} gives "
            f"{best_mse / first_mse:.2g} times this MSE"
        )
    return first, notes


class _MinimumSearch:
    def __init__(self, untuned: Smoother, table: DistanceTable, f: float) -> None:
        self.untuned, self.table = untuned, table
        self.compute_moments = cache(
            lambda log_k: untuned.with_k(math.exp(log_k)).compute_exact_moments(table, f)
        )
        # A step moves k by at least 1, and the radius by at least 6%.
        self.step = max(0.3, 0.06 * untuned.p)

    def compute_mse(self, log_k: float) -> float:
        moments: Moments = self.compute_moments(log_k)
        return moments.mse

    def _find_range(self) -> tuple[float, float]:
        """Return a log k below the first minimum, and the largest log k."""
        n, p = self.untuned.n, self.untuned.p
        if not self.untuned.has_fixed_volume:
            return math.log(3), math.log(n)
        start = math.log(n) + p / 2 * math.log(self.table.evaluate_squared_distance(0.1 / n))
        # A Gaussian kernel in high dimensions has most of its mass far outside μ, so its minimum can lie
        # where the ball of radius μ is empty. The variance diverges as μ → 0, which ends this loop.
        while self.compute_mse(start) <= self.compute_mse(start + self.step):
            start -= self.step
        return start, 690.0

    def _is_past_last_minimum(self, log_k: float) -> bool:
        """Return whether a kernel covers the density and underestimates f, so that its MSE only grows."""
        smoother = self.untuned.with_k(math.exp(log_k))
        return (
            smoother.has_fixed_volume
            and self.compute_moments(log_k).mean < 1
            and self.table.evaluate_hazard(smoother.smoothing_option[1] ** 2) > COVERING_HAZARD
        )

    def generate_brackets(self) -> Iterator[tuple[float, float]]:
        """Yield an interval of log k around each local minimum, in ascending order."""
        start, end = self._find_range()
        previous, current, is_descending = start, start, True
        while (following := min(current + self.step, end)) > current:
            was_descending = is_descending
            is_descending = self.compute_mse(following) < self.compute_mse(current)
            if was_descending and not is_descending:
                yield previous, following
            if not is_descending and self._is_past_last_minimum(current):
                return
            previous, current = current, following
        if is_descending:
            yield previous, end

    def refine_bracket(self, low: float, high: float) -> Smoother:
        if self.untuned.has_fixed_volume:
            result = scipy.optimize.minimize_scalar(
                self.compute_mse, bounds=(low, high), options={"xatol": 1e-6}
            )
            return self.untuned.with_k(math.exp(result.x))

        def compute_mse_at_count(k: int) -> float:
            return self.compute_mse(math.log(k))

        low_k, high_k = round(math.exp(low)), round(math.exp(high))
        while high_k - low_k > 2:
            third = (high_k - low_k) // 3
            if compute_mse_at_count(low_k + third) < compute_mse_at_count(high_k - third):
                high_k -= third
            else:
                low_k += third
        return self.untuned.with_k(min(range(low_k, high_k + 1), key=compute_mse_at_count))
