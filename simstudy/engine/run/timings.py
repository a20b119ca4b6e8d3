"""Recognises an output that is the estimator's own running time, even if rounding makes calls agree."""

import re

import numpy as np

# The name is required as well: by magnitude alone, a small loss could pass for a timing.
_TIMING_WORD = r"(?:time|timing|elapsed|duration|seconds|secs?|(?P<milliseconds>ms|millis(?:econds)?))"
_QUALIFIER = r"(?:run|running|fit|train|training|compute|computation|cpu|wall|total|time|elapsed|duration)"
_TIMING_NAME = re.compile(rf"(?:{_QUALIFIER}_?)*{_TIMING_WORD}(?:_s)?", re.IGNORECASE)
# A timer inside the estimator covers only part of the call.
MIN_TIMED_FRACTION = 0.5
MAX_DECIMALS = 9


def has_timing_name(name: str) -> bool:
    """Return whether an output is named like a running time, such as `seconds` or `fit_time`."""
    return _TIMING_NAME.fullmatch(name) is not None


def is_running_time(
    name: str, stored: np.ndarray, recomputed: np.ndarray, stored_seconds: float, recomputed_seconds: float
) -> bool:
    """Return whether an output is named like a timing, and agrees with the measured running times.

    Parameters
    ----------
    stored, recomputed : ndarray of shape (replicates,)
        The output's values.
    stored_seconds : float
        The total running time of all of the cell's stored replicates, which bounds that of each.
    recomputed_seconds : float
        The mean running time of the recomputed replicates.
    """
    match = _TIMING_NAME.fullmatch(name)
    stored, recomputed = stored[~np.isnan(stored)], recomputed[~np.isnan(recomputed)]
    if not (match and stored.size and recomputed.size):
        return False
    scale = 1000 if match["milliseconds"] else 1
    values, measured = np.concatenate([stored, recomputed]), scale * recomputed_seconds
    resolution = next(
        (10.0**-decimals for decimals in range(MAX_DECIMALS) if (values.round(decimals) == values).all()), 0
    )
    return bool(
        values.min() >= 0
        and stored.max() <= scale * stored_seconds + resolution / 2
        and MIN_TIMED_FRACTION * measured - resolution <= recomputed.mean() <= measured + resolution / 2
    )
