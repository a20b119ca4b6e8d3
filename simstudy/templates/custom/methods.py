"""The functions that study.yaml names."""

import numpy as np


def draw(rng, n, outliers=0.0):
    """n standard normals, each of them five times as spread out with probability `outliers`."""
    spread = np.where(rng.random(n) < outliers, 5.0, 1.0)
    return spread * rng.normal(size=n)


def sample_mean(data):
    """Return a number, or a mapping with any of estimate, se, df, lower, upper and p_value."""
    return {"estimate": data.mean(), "se": data.std(ddof=1) / np.sqrt(len(data)), "df": len(data) - 1}


def trimmed_mean(data, cut):
    """Drops a share `cut` from each end. The standard error comes from the winsorised sample."""
    ordered, dropped = np.sort(data), int(cut * len(data))
    kept = ordered[dropped : len(data) - dropped]
    winsorised = ordered.clip(kept[0], kept[-1])
    se = np.sqrt(len(data) * winsorised.var() / (len(kept) * (len(kept) - 1)))
    return {"estimate": kept.mean(), "se": se, "df": len(kept) - 1}
