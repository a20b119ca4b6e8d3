"""Executes any study on dask and stores its results in zarr, independently of what is simulated."""
