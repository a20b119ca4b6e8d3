"""Densities given only by their values and a sampler. The Hessian and the mode are computed numerically."""

import itertools
import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
import scipy

from simstudy.density.distributions.base import Density, select_mode
from simstudy.density.errors import UnsupportedCellError
from simstudy.density.norms import Curvature
from simstudy.engine.hashing import compute_digest

# Finite-difference steps, as fractions of each coordinate's interquartile range.
RELATIVE_STEPS = 0.3 * 0.5 ** np.arange(13)


def extrapolate_differences(
    compute_differences: Callable[[float], np.ndarray], log_f: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return Richardson's extrapolation at the step where it changes least, and that change.

    `compute_differences(step)` returns a matrix of second differences for each element of `log_f`. The
    result is NaN where the extrapolation does not converge, as at a kink.
    """
    estimate, error = np.array(math.nan), np.full(len(log_f), math.inf)
    with np.errstate(all="ignore"):
        differences = map(compute_differences, RELATIVE_STEPS)
        extrapolated = ((4 * fine - coarse) / 3 for coarse, fine in itertools.pairwise(differences))
        for step, (coarse, fine) in zip(RELATIVE_STEPS[2:], itertools.pairwise(extrapolated), strict=True):
            change = np.abs(fine - coarse).max(axis=(1, 2)) + 1e-15 * (1 + np.abs(log_f)) / step**2
            estimate = np.where((change < error)[:, None, None], fine, estimate)
            error = np.fmin(change, error)
    estimate[~(error < 1e-4 * (1 + np.abs(estimate).max(axis=(1, 2))))] = math.nan
    return estimate, error


class NumericalDensity(Density):
    """A density whose subclass implements only `definition`, `evaluate_log_density` and `draw_sample`."""

    @cached_property
    def _pilot(self) -> np.ndarray:
        """A fixed sample of shape (2000, p)."""
        return self.draw_sample(compute_digest("pilot"), 0, 2000).T

    @cached_property
    def _spread(self) -> np.ndarray:
        """Each coordinate's interquartile range."""
        return np.asarray(np.ptp(np.quantile(self._pilot, [0.25, 0.75], axis=0), axis=0))

    def _compute_second_differences(self, x: np.ndarray, log_f: np.ndarray, step: float) -> np.ndarray:
        """Return H/f in units of `_spread`, by central differences along the axes and their diagonals."""
        axes = np.eye(self.p)
        i, j = np.triu_indices(self.p, 1)
        offsets = step * self._spread * np.concatenate([axes, axes[i] + axes[j]])
        stencil = x[:, None, None] + np.stack([offsets, -offsets])
        log_densities = self.evaluate_log_density(stencil.reshape(-1, self.p)).reshape(stencil.shape[:-1])
        directional = np.expm1(log_densities - log_f[:, None, None]).sum(axis=1) / step**2
        hessian = directional[:, : self.p, None] * axes
        mixed_partials = (directional[:, self.p :] - directional[:, i] - directional[:, j]) / 2
        hessian[:, i, j] = hessian[:, j, i] = mixed_partials
        return hessian

    def compute_curvature(self, x: np.ndarray) -> Curvature:
        log_f = self.evaluate_log_density(x)
        estimate, error = extrapolate_differences(
            lambda step: self._compute_second_differences(x, log_f, step), log_f
        )
        unit = np.outer(self._spread, self._spread)
        return Curvature(estimate / unit, 4 * error[:, None, None] / unit)

    def is_smooth_on(self, low: np.ndarray, high: np.ndarray) -> bool:
        """Also search the box's diagonal for kinks, where second differences grow as the step shrinks."""
        f = np.exp(self.evaluate_log_density(np.linspace(low, high, 2**14 + 1)))
        fine, coarse = (np.abs(np.diff(f[::stride], 2)).max() / stride**2 for stride in (1, 8))
        return super().is_smooth_on(low, high) and bool(fine <= 2 * coarse + 1e-13 * f.max())

    def find_mode(self) -> np.ndarray:
        def compute_objective(u: np.ndarray) -> float:
            return -float(self.evaluate_log_density((u * self._spread)[None])[0])

        starts = self._pilot[np.argsort(-self.evaluate_log_density(self._pilot))[:80:10]] / self._spread
        options = {"xatol": 1e-10, "fatol": 1e-14, "maxfev": 2000 * self.p, "adaptive": self.p > 2}
        with np.errstate(all="ignore"):
            optimizer_results = [
                scipy.optimize.minimize(compute_objective, start, method="Nelder-Mead", options=options)
                for start in starts
            ]
        local_maxima = np.array([result.x for result in optimizer_results]) * self._spread
        mode = select_mode(local_maxima, self.evaluate_log_density(local_maxima))
        # Near a pole the density decreases steeply in every direction, unlike near a finite mode.
        offsets = 1e-6 * np.concatenate([np.diag(self._spread), -np.diag(self._spread)])
        neighbour_log_densities = self.evaluate_log_density(mode + offsets)
        decreases = self.evaluate_log_density(mode[None])[0] - neighbour_log_densities
        if not decreases.min() < 1e-2:
            raise UnsupportedCellError("the density is infinite at its mode")
        if not any(result.success for result in optimizer_results):
            raise UnsupportedCellError(
                "the search for the mode did not converge: specify the point's coordinates"
            )
        is_tied = self.evaluate_log_density(local_maxima) == self.evaluate_log_density(mode[None])
        if np.ptp(local_maxima[is_tied], axis=0).any() and not decreases.any():
            raise UnsupportedCellError("the density is flat at its top, so it has no single mode")
        return mode
