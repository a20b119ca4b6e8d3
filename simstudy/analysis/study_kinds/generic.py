"""The analysis of a study whose axes and cell attributes have no predefined meaning."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

# The documented default of the option `along`.
SAMPLE_SIZE_AXIS = "n"
RISK_METRICS = ("mse", "mise", "hellinger")
# The cell attribute `<metric>_<theory>` is the value of a metric in a theory.
THEORY_NAMES = {"exact": "exact", "clt": "CLT", "clt_printed": "CLT as printed"}

_MAX_LOLLIPOP_SCENARIOS = 12
_HEADLINE_METRICS = ("bias", "mse", "rmse", "empirical_se", "coverage", "rejection_rate")


class PlotRequest(NamedTuple):
    """The arguments of one call to `draw_plot`."""

    dataset: xr.Dataset
    kind: str
    options: dict[str, str]


class RateTheory(NamedTuple):
    """The limiting slope of a log metric on log n, as a function of the label on `axis`."""

    axis: str
    formula: str
    note: str
    # Takes a frame that is indexed by the axes and has the column `metric`. Returns a slope or NaN per row.
    compute_slopes: Callable[[pd.DataFrame], np.ndarray]


@dataclass(frozen=True)
class StudyKind:
    """The choices of the analysis that depend on the kind of study, with those for a custom study.

    Parameters
    ----------
    dataset : xarray.Dataset
        The results, or a selection of their cells.
    """

    dataset: xr.Dataset

    # Cell attributes that the summary's data frame includes, besides the truth.
    setting_names: ClassVar[Sequence[str]] = ()
    # Maps an axis to the config section that defines its labels.
    mechanism_sections: ClassVar[Mapping[str, str]] = {"scenario": "scenarios"}
    estimand_axis: ClassVar[str] = "estimand"
    # The config sections that define the labels of `estimand_axis`.
    estimand_sections: ClassVar[Sequence[str]] = ()
    rate_theory: ClassVar[RateTheory | None] = None

    def describe_further_aims(self) -> str:
        """Return a clause that completes the report's sentence on the aims, or ""."""
        return ""

    def describe_estimands(self, config: Mapping[str, Any]) -> str:
        """Return a sentence on the estimands, or "" if they are best described by their true values."""
        return ""

    def describe_samplers(self) -> str:
        """Return the samplers that generated the data, or "" if the study has no choice of sampler."""
        return ""

    def complete_estimator_options(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return an estimator's config `options` with any implicit defaults."""
        return options

    def get_estimator_family(self, label: str) -> str:
        """Return `label` without the options that set the amount of smoothing."""
        return label

    def find_applicable_cells(self, cells: pd.DataFrame, metric: str) -> np.ndarray:
        """Return a mask of the `cells` whose estimand `metric` is defined for."""
        return np.ones(len(cells), dtype=bool)

    def list_point_sets(self) -> dict[str, pd.DataFrame]:
        """Return the coordinates of each line and grid, indexed by point: `x`, and for a grid `y`."""
        return {}

    def plan_theory_checks(self) -> Iterator[tuple[str, str, xr.Dataset]]:
        """Yield the report's questions on agreement, each with its theory and the cells that it concerns."""
        yield from ()

    def plan_report_plots(self, metrics: Sequence[str]) -> Iterator[PlotRequest]:
        """Yield the plots that the report attempts, given the stored `metrics`."""
        dataset = self.dataset
        scenario_count = dataset["attempted"].size // dataset.sizes["estimator"]
        kind = "lollipop" if scenario_count <= _MAX_LOLLIPOP_SCENARIOS else "nested_loop"
        for metric in [name for name in metrics if name in _HEADLINE_METRICS] or metrics[:4]:
            yield PlotRequest(dataset, kind, {"metric": metric})
        if dataset.sizes.get(SAMPLE_SIZE_AXIS, 0) > 2 and "mse" in metrics:
            yield PlotRequest(dataset, "risk", {})
        yield PlotRequest(dataset, "zip", {})
        yield PlotRequest(dataset, "qq", {})
