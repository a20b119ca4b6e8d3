"""The density study: nearest-neighbour, kernel and double-smoothing density estimators."""

lazy from simstudy.density.fitted import FittedDensity
lazy from simstudy.density.real_data import estimate, fit

__all__ = ["FittedDensity", "estimate", "fit"]
