"""Samplers. `base` has the protocol and `registry` the named samplers."""
