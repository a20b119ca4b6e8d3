"""What the analysis does differently for each kind of study. Only `density` knows the density study."""

import xarray as xr

from simstudy.analysis.study_kinds.density import DensityStudyKind
from simstudy.analysis.study_kinds.generic import (
    RISK_METRICS,
    SAMPLE_SIZE_AXIS,
    THEORY_NAMES,
    RateTheory,
    StudyKind,
)

__all__ = ["RISK_METRICS", "SAMPLE_SIZE_AXIS", "THEORY_NAMES", "RateTheory", "StudyKind", "get_study_kind"]

_STUDY_KINDS = {"density": DensityStudyKind}


def get_study_kind(dataset: xr.Dataset) -> StudyKind:
    """Return the `StudyKind` of `dataset`, selected by its `kind` attribute."""
    return _STUDY_KINDS.get(dataset.attrs.get("kind", ""), StudyKind)(dataset)
