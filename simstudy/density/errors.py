"""Errors that disable one cell or one of its values."""

DISTANCE_CDF_TRUNCATED = "the distance distribution is not known at the required radius"


class UnsupportedCellError(ValueError):
    """A cell cannot be computed. The message becomes the cell's note, and the rest of the study runs."""


class NoExactMomentsError(UnsupportedCellError):
    """A kind of estimator has no formula for its finite-sample moments."""


class SelectionFailedError(Exception):
    """A user-defined bandwidth rule failed on one sample, and its error is already recorded."""
