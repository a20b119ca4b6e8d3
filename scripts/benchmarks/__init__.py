"""Side-by-side timings. Each section yields the rows of one table."""
