"""The estimators' sums over rows of squared distances."""

import math

import numpy as np

from simstudy.density.compiled.jit import jit_fastmath, jit_inline, jit_strict

# A profile code from 0 to 3 is the exponent of 1 − r². Other profiles have negative codes.
TRIANGULAR = -1
GAUSSIAN = -2
_EXP_COEFFICIENTS = np.array([1 / math.factorial(term) for term in range(14)])


@jit_inline
def _compute_gaussian_profile(t: float) -> float:
    """Return e^(−t/2) to 1e-12 for t ≤ 200. A call to `math.exp` would prevent vectorisation."""
    x, even, odd = t * (-1 / 512), 0.0, 0.0
    # The even and odd terms are independent, so the CPU evaluates them in parallel.
    for term in range(12, -1, -2):
        even, odd = _EXP_COEFFICIENTS[term] + x * x * even, _EXP_COEFFICIENTS[term + 1] + x * x * odd
    value = even + x * odd
    for _ in range(8):
        value *= value
    return value


@jit_inline
def evaluate_profile(profile_code: int, t: float) -> float:
    """Return K/K(0) at a squared radius `t` within the kernel's support."""
    if profile_code == GAUSSIAN:
        return _compute_gaussian_profile(t)
    if profile_code == TRIANGULAR:
        return max(1 - math.sqrt(t), 0.0)
    u = max(1 - t, 0.0)
    return (u if profile_code & 1 else 1.0) * (u * u if profile_code & 2 else 1.0)


@jit_strict
def evaluate_profiles(profile_code: int, t: np.ndarray) -> np.ndarray:
    """Apply `evaluate_profile` to each element of `t`."""
    values = np.empty(len(t))
    for index in range(len(t)):
        values[index] = evaluate_profile(profile_code, t[index])
    return values


@jit_strict
def _compute_reciprocals(values: np.ndarray) -> np.ndarray:
    """Compiled without fastmath, which would move the division into the caller's inner loop."""
    return 1 / values


@jit_fastmath
def sum_profiles(
    profile_code: int, squared_distances: np.ndarray, counts: np.ndarray, squared_radii: np.ndarray
) -> np.ndarray:
    """Sum the profile over the first `counts[row]` squared distances of each row."""
    sums, scales = np.empty(len(counts)), _compute_reciprocals(squared_radii)
    for row in range(len(counts)):
        total, scale = 0.0, scales[row]
        # Separate loops, because a vectorised branch would evaluate every profile.
        if profile_code == GAUSSIAN:
            for index in range(counts[row]):
                total += evaluate_profile(GAUSSIAN, squared_distances[row, index] * scale)
        elif profile_code == TRIANGULAR:
            for index in range(counts[row]):
                total += evaluate_profile(TRIANGULAR, squared_distances[row, index] * scale)
        else:
            for index in range(counts[row]):
                total += evaluate_profile(profile_code & 3, squared_distances[row, index] * scale)
        sums[row] = total
    return sums


@jit_inline
def _compute_power(base: float, exponent: int) -> float:
    """Return `base ** exponent` without branches, for exponents below 64."""
    value = 1.0
    for bit in range(6):
        value *= base if exponent >> bit & 1 else 1.0
        base *= base
    return value


@jit_fastmath
def sum_weighted_volumes(
    weights: np.ndarray, squared_distances: np.ndarray, squared_radii: np.ndarray, p: int
) -> np.ndarray:
    """Return Σ w_i (R(i) / radius)^p for each row."""
    sums, scales = np.empty(len(squared_radii)), _compute_reciprocals(squared_radii)
    for row in range(len(squared_radii)):
        total, scale = 0.0, scales[row]
        if p & 1:
            for index in range(len(weights)):
                t = squared_distances[row, index] * scale
                total += weights[index] * _compute_power(t, p >> 1) * math.sqrt(t)
        else:
            for index in range(len(weights)):
                total += weights[index] * _compute_power(squared_distances[row, index] * scale, p >> 1)
        sums[row] = total
    return sums


@jit_strict
def count_within(squared_distances: np.ndarray, squared_radii: np.ndarray) -> np.ndarray:
    """Count the elements of each ascending row that are at most its squared radius."""
    counts = np.empty(len(squared_radii), np.int64)
    for row in range(len(counts)):
        low, high = 0, squared_distances.shape[1]
        while low < high:
            middle = (low + high) // 2
            low, high = (
                (middle + 1, high) if squared_distances[row, middle] <= squared_radii[row] else (low, middle)
            )
        counts[row] = low
    return counts
