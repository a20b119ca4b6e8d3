"""The global minimum of an integrated risk over a smoother's k. The risk may have several local minima."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
import scipy

from simstudy.density.estimators.base import Smoother

# The scan changes the radius of the ball by this factor at each step.
RADIUS_STEP = math.sqrt(2)
MAX_STEP_COUNT = 60
# Less smoothing lowers the squared bias. Once the risk is this multiple of the least so far, the variance
# alone therefore exceeds that least value, and it only grows.
STOPPING_RATIO = 2.5
# A local minimum of the scan is refined if it is within this factor of the lowest.
CANDIDATE_RATIO = 1.2
MAX_ENUMERATED_COUNTS = 40
MIN_K = 3


def minimize_risk(
    untuned: Smoother, compute_risk: Callable[[Smoother], float], columns: np.ndarray
) -> Smoother:
    """Return `untuned` with the k that minimises `compute_risk`. The sample `columns` sets the scale."""
    step = untuned.p * math.log(RADIUS_STEP)

    def build_smoother(log_k: float) -> Smoother:
        k = math.exp(min(log_k, 700))
        return untuned.with_k(k if untuned.has_fixed_volume else min(max(k, MIN_K), untuned.max_k))

    evaluate = cache(lambda log_k: compute_risk(build_smoother(log_k)))
    if untuned.has_fixed_volume:
        spreads = np.ptp(np.quantile(columns, [0.1, 0.9], axis=1), axis=0)
        start, end = (
            math.log(untuned.n) + float(np.log(np.where(spreads > 0, spreads / 2, 1)).sum()),
            -math.inf,
        )
        for _ in range(MAX_STEP_COUNT):
            if not evaluate(start) < evaluate(start - step):
                break
            start += step
    else:
        start, end = math.log(untuned.max_k), math.log(MIN_K)
    scan = [start]
    while len(scan) < MAX_STEP_COUNT and scan[-1] > end:
        if evaluate(scan[-1]) > STOPPING_RATIO * min(map(evaluate, scan)):
            break
        scan.append(max(scan[-1] - step, end))
    candidates, threshold = [min(scan, key=evaluate)], CANDIDATE_RATIO * min(map(evaluate, scan))
    for high, middle, low in zip([scan[0], *scan], scan, [*scan[1:], scan[-1]], strict=False):
        if evaluate(middle) > min(evaluate(low), evaluate(high), threshold):
            continue
        if not untuned.has_fixed_volume and math.exp(high) - math.exp(low) <= MAX_ENUMERATED_COUNTS:
            candidates += map(math.log, range(round(math.exp(low)), round(math.exp(high)) + 1))
        else:
            options = {"xatol": 1e-3 * untuned.p}
            candidates.append(scipy.optimize.minimize_scalar(evaluate, bounds=(low, high), options=options).x)
    return build_smoother(min(candidates, key=evaluate))
