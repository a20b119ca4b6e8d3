"""Access to the theoretical values of metrics."""

from collections.abc import Sequence

import pandas as pd
import xarray as xr

from simstudy.analysis.cells import NoApplicableCellsError, build_cell_frame, get_variables_by_role
from simstudy.analysis.study_kinds import THEORY_NAMES
from simstudy.engine.errors import InvalidArgumentError, format_suggestion


def list_metrics_with_theory(dataset: xr.Dataset, metrics: Sequence[str], theory: str) -> list[str]:
    """Return the `metrics` for which some cell has a value from `theory`."""
    attributes = get_variables_by_role(dataset, "fact")
    candidates = [metric for metric in metrics if f"{metric}_{theory}" in attributes]
    # Test the NumPy values: xarray's own operations import dask.array, which takes a third of a second.
    return [metric for metric in candidates if pd.notna(dataset[f"{metric}_{theory}"].values).any()]


def require_theory(dataset: xr.Dataset, metrics: Sequence[str], theory: str) -> list[str]:
    """Return the `metrics` that have values from `theory`. Raise `NoApplicableCellsError` if none has."""
    if theory not in THEORY_NAMES:
        raise InvalidArgumentError(
            f"against must name a theory, got {theory!r}; {format_suggestion(theory, THEORY_NAMES)}"
        )
    if not (available := list_metrics_with_theory(dataset, metrics, theory)):
        raise NoApplicableCellsError(
            f"no selected cell has {THEORY_NAMES[theory]} values of {', '.join(metrics)}"
        )
    return available


def load_theory_columns(dataset: xr.Dataset, metrics: Sequence[str]) -> pd.DataFrame:
    """Return the cells with the values, errors and theoretical values of `metrics` and of the variance."""
    suffixes = ["", "_mcse", *(f"_{theory}" for theory in THEORY_NAMES)]
    return build_cell_frame(
        dataset, [name + suffix for name in [*metrics, "variance"] for suffix in suffixes]
    )
