"""Density estimators. `base` has the protocol and `registry` the built-in kinds."""
