"""`sampler: bisection` draws a replicate in O(log n) steps. docs/mathematics.md has the method."""
