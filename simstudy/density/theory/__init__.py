"""The true density at a point or on a region, and the asymptotic theory that applies to every smoother."""
