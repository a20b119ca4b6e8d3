"""Inner loops compiled by numba. They take arrays and scalars, and release the GIL."""
