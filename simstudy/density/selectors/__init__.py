"""Bandwidth selectors. `base` has the protocol and `registry` the named selectors."""
