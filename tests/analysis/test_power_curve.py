"""The curve that the power plot draws through a search's observations."""

import numpy as np
import pandas as pd
from scipy.special import ndtr

from simstudy.analysis.plots.power import smooth_metric


def compute_power(n):
    return ndtr(0.2 * np.sqrt(n / 2) - 1.96)


def test_smooth_metric_follows_a_rate_far_from_the_well_sampled_levels():
    scan_levels, search_levels = np.geomspace(20, 2000, 12), np.linspace(360, 430, 5)
    levels = np.sort(np.concatenate([scan_levels, search_levels]))
    counts = np.where(np.isin(levels, search_levels), 7000.0, 20.0)
    curve_levels = np.linspace(20, 1000, 50)
    rates = pd.Series(compute_power(levels))
    curve = smooth_metric("rejection_rate", levels, rates, counts, curve_levels)
    # Half a replicate in 20 is the continuity correction at a scanned level.
    np.testing.assert_allclose(curve, compute_power(curve_levels), atol=0.5 / 20)
    assert curve.max() < 1


def test_smooth_metric_reproduces_a_power_law():
    levels, curve_levels = np.geomspace(1e2, 1e8, 7), np.geomspace(1e2, 1e8, 20)
    curve = smooth_metric("mse", levels, pd.Series(levels**-0.8), np.full(7, 100.0), curve_levels)
    np.testing.assert_allclose(curve, curve_levels**-0.8, rtol=1e-9)
