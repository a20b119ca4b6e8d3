"""The definition of "equal to rounding", for every check that a value is reproduced."""

import numpy as np
from numpy.typing import ArrayLike

RELATIVE_TOLERANCE = 1e-9


def is_equal_to_rounding(actual: ArrayLike, expected: ArrayLike, scale: float = 0) -> np.ndarray:
    """Test |actual − expected| ≤ 1e-9·(|expected| + `scale`) elementwise. NaN equals NaN."""
    return np.asarray(
        np.isclose(actual, expected, RELATIVE_TOLERANCE, RELATIVE_TOLERANCE * scale, equal_nan=True)
    )
