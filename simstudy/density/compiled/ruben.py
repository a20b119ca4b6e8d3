"""The distribution of Σ λ_j (g_j + δ_j)² for standard normals g, by Ruben's (1962) series.

With ℓ the smallest λ and y = r²/2ℓ, the distribution function is Σ_m t_m A_m, where t_m is
e^(−y) y^(p/2+m) / Γ(p/2+m+1) and A_m sums Ruben's first m + 1 coefficients. Every term is positive, so the
left tail keeps its relative accuracy.
"""

import math

import numpy as np

from simstudy.density.compiled.jit import jit_strict

MAX_TERMS = 4_000_000


@jit_strict
def _compute_log_coefficient_sums(scales: np.ndarray, shifts: np.ndarray, count: int) -> np.ndarray:
    """Return log A_m, using two running sums per coordinate that are rescaled before they overflow."""
    p, min_scale, log_unit = len(scales), scales[0], 0.0
    for j in range(p):
        log_unit += (math.log(min_scale / scales[j]) - shifts[j]) / 2
    geometric_sums, weighted_sums, log_sums = np.zeros(p), np.zeros(p), np.empty(count)
    coefficient = total = 1.0
    for m in range(count):
        log_sums[m] = math.log(total) + log_unit
        next_term = 0.0
        for j in range(p):
            ratio = min_scale / scales[j]
            geometric_sums[j] = coefficient + (1 - ratio) * geometric_sums[j]
            weighted_sums[j] = geometric_sums[j] + (1 - ratio) * weighted_sums[j]
            next_term += (1 - ratio) * geometric_sums[j] + shifts[j] * ratio * weighted_sums[j]
        # The lower bound avoids slow subnormal arithmetic.
        coefficient = max(next_term / (2 * (m + 1)), 1e-200)
        total += coefficient
        if total > 1e100:
            for j in range(p):
                geometric_sums[j], weighted_sums[j] = geometric_sums[j] / total, weighted_sums[j] / total
            coefficient, log_unit, total = coefficient / total, log_unit + math.log(total), 1.0
    return log_sums


@jit_strict
def _compute_log_poisson(a: float, y: float) -> float:
    """Return log(e^(−y) y^a / Γ(a + 1)), by Stirling's series where the direct form would cancel."""
    if a < 50:
        return a * math.log(y) - y - math.lgamma(a + 1)
    correction = (1 / 12 - (1 / 360 - 1 / (1260 * a * a)) / (a * a)) / a
    return (a - y) - a * math.log1p((a - y) / y) - math.log(2 * math.pi * a) / 2 - correction


@jit_strict
def _sum_series(log_sums: np.ndarray, p: int, y: float) -> float:
    m = max(int(y - p / 2 - 10 * math.sqrt(y) - 10), 0)
    log_t, total = _compute_log_poisson(p / 2 + m, y), 0.0
    while m < len(log_sums):
        total += math.exp(log_t + log_sums[m])
        m += 1
        log_t += math.log(y / (p / 2 + m))
        if p / 2 + m > y and (log_t < -110 or math.exp(log_t) < 1e-19 * total):
            break
    return total


@jit_strict
def compute_mixture_cdf(
    weights: np.ndarray, scales: np.ndarray, shifts: np.ndarray, squared_distances: np.ndarray
) -> np.ndarray:
    """Return P(distance² ≤ squared_distances) to an absolute 1e-45, or NaN past `MAX_TERMS` terms.

    A row of `scales` holds a component's λ, ascending, and a row of `shifts` its δ².
    """
    p, total = scales.shape[1], np.zeros(len(squared_distances))
    for c in range(len(weights)):
        squared_shift, max_deviation = 0.0, math.sqrt(scales[c, -1])
        for j in range(p):
            squared_shift += scales[c, j] * shifts[c, j]
        lower_cutoff = max(math.sqrt(squared_shift) - 15 * max_deviation, 0.0) ** 2
        upper_cutoff = (math.sqrt(squared_shift) + (math.sqrt(p) + 9) * max_deviation) ** 2
        log_sums = np.empty(0)
        # Iterate in reverse: for ascending input, the last element needs the most coefficients.
        for i in range(len(squared_distances) - 1, -1, -1):
            y = squared_distances[i] / (2 * scales[c, 0])
            term_count = y + 16 * math.sqrt(y) + 100
            if squared_distances[i] >= upper_cutoff:
                total[i] += weights[c]
            elif squared_distances[i] > lower_cutoff and term_count > MAX_TERMS:
                total[i] = math.nan
            elif squared_distances[i] > lower_cutoff:
                if term_count > len(log_sums):
                    log_sums = _compute_log_coefficient_sums(scales[c], shifts[c], int(1.25 * term_count))
                total[i] += weights[c] * _sum_series(log_sums[: int(term_count)], p, y)
    return total
