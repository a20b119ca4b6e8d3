"""A study's zarr store: one writer, any number of readers, and consistent after a kill at any moment."""

# Lazy, so that workers and `status` use this package without importing xarray.
lazy import xarray

from simstudy.engine.store.backend import Location
lazy from simstudy.engine.store.reading import read_dataset
lazy from simstudy.engine.store.redaction import is_unredacted, redact_dataset

__all__ = ["Location", "open_dataset"]


def open_dataset(location: Location) -> xarray.Dataset:
    """The lazy dataset as it stands now. Reading what is damaged or missing raises `Refusal`."""
    dataset = read_dataset(location)
    return redact_dataset(dataset) if is_unredacted(dataset.attrs) else dataset
