"""Task execution on local threads or processes, on an existing dask scheduler, or through a batch queue."""
