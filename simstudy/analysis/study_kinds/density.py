"""The analysis of the density study: its axes, its cell attributes and the paper's theory."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, override

import numpy as np
import pandas as pd
import xarray as xr

from simstudy.analysis.cells import get_variables_by_role
from simstudy.analysis.study_kinds.generic import RISK_METRICS, PlotRequest, RateTheory, StudyKind
from simstudy.engine.labels import format_sweep_label, split_label

_SMOOTHING_OPTIONS = ("a", "k", "bandwidth")
_REGION_METRICS = ("mise", "miae", "hellinger")
# These fall as n^(−4/(p+4)) for a fixed a.
_METRICS_WITH_RATE = (*RISK_METRICS, "variance", "relative_mse")
_SAMPLER_DESCRIPTIONS = {
    "bisection": "bisection (exact order statistics, with blocks of neighbours summed by quadrature)",
    "local": "local (the nearest distances alone, from their exact distribution)",
    "full": "full (all n points)",
}
_MAX_PLOTTED_POINT_SETS = 2


def _compute_limiting_slopes(fits: pd.DataFrame) -> np.ndarray:
    p = fits.index.get_level_values("p").to_numpy()
    return np.where(fits["metric"].isin(_METRICS_WITH_RATE), -4 / (p + 4), np.nan)


def _select_erratum_estimators(dataset: xr.Dataset) -> xr.Dataset | None:
    """Return the estimators whose printed variance differs from the corrected one, or None if none does."""
    if "variance_clt_printed" not in dataset:
        return None
    differs = abs(dataset["variance_clt_printed"] / dataset["variance_clt"] - 1) > 1e-6
    mask = differs.values.reshape(-1, dataset.sizes["estimator"]).any(axis=0)
    return dataset.isel(estimator=mask) if mask.any() else None


class DensityStudyKind(StudyKind):
    """A study with the axes `density`, `p`, `n`, `point` and `estimator`."""

    setting_names = (*_SMOOTHING_OPTIONS, "a_optimal", "sampler")
    mechanism_sections: ClassVar[Mapping[str, str]] = {"density": "densities"}
    estimand_axis = "point"
    estimand_sections = ("points", "regions")
    rate_theory = RateTheory("p", "−4/(p+4)", "The paper's rate is for a fixed a.", _compute_limiting_slopes)

    def _has_theory(self, theory: str) -> bool:
        """Return whether `theory` gives any stored metric a value."""
        metrics = get_variables_by_role(self.dataset, "metric")
        names = {f"{metric}_{theory}" for metric in metrics} - set(metrics)
        return any(self.dataset[name].notnull().any() for name in names if name in self.dataset)

    @override
    def describe_further_aims(self) -> str:
        references = {
            "exact": "exact values",
            "clt": "the limits in Rodriguez's “Optimal Recovery of Local Truth”",
        }
        used = [text for theory, text in references.items() if self._has_theory(theory)]
        return f", and to compare the results with {' and with '.join(used)}" if used else ""

    @override
    def describe_estimands(self, config: Mapping[str, Any]) -> str:
        return "The density at each point" + (", and over each region." if config.get("regions") else ".")

    @override
    def describe_samplers(self) -> str:
        used = set(self.dataset["sampler"].values.ravel().tolist()) if "sampler" in self.dataset else set()
        return ", ".join(text for name, text in _SAMPLER_DESCRIPTIONS.items() if name in used)

    @override
    def complete_estimator_options(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        if "kind" not in options:
            return options
        completed = {"kind": options["kind"], **options}
        if all(options.get(name) is None for name in _SMOOTHING_OPTIONS):
            completed["a"] = "optimal"
        return completed

    @override
    def get_estimator_family(self, label: str) -> str:
        name, options = split_label(label)
        return format_sweep_label(
            name, {key: options[key] for key in options if key not in _SMOOTHING_OPTIONS}
        )

    @override
    def find_applicable_cells(self, cells: pd.DataFrame, metric: str) -> np.ndarray:
        # Only a point has a true value.
        is_region = pd.isna(np.asarray(cells.get("truth", np.full(len(cells), np.nan))))
        return is_region == (metric in _REGION_METRICS)

    @override
    def list_point_sets(self) -> dict[str, pd.DataFrame]:
        coordinates = {name: self.dataset[name].values for name in "xy" if name in self.dataset.coords}
        if not coordinates:
            return {}
        points = pd.DataFrame(coordinates, self.dataset["point"].values.tolist()).dropna(subset="x")
        groups = points.groupby(points.index.map(lambda label: split_label(label)[0]), sort=False)
        return {str(name): group.dropna(axis="columns") for name, group in groups}

    @override
    def plan_theory_checks(self) -> Iterator[tuple[str, str, xr.Dataset]]:
        yield "Is the simulation right?", "exact", self.dataset
        yield "Does the CLT hold at these sizes?", "clt", self.dataset
        if (affected := _select_erratum_estimators(self.dataset)) is not None:
            yield "Does Theorem 5's variance hold as printed?", "clt_printed", affected

    @override
    def plan_report_plots(self, metrics: Sequence[str]) -> Iterator[PlotRequest]:
        dataset, point_sets = self.dataset, self.list_point_sets()
        set_members = {label for points in point_sets.values() for label in points.index}
        if labels := [label for label in dataset["point"].values.tolist() if label not in set_members]:
            yield from _plan_single_point_plots(dataset.sel(point=labels), metrics)
        lines = [name for name, points in point_sets.items() if "y" not in points]
        for name in lines[:_MAX_PLOTTED_POINT_SETS]:
            yield PlotRequest(dataset, "curve", {"points": name})
            yield PlotRequest(dataset, "curve", {"points": name, "metric": "mse"})
        for name in [name for name in point_sets if name not in lines][:_MAX_PLOTTED_POINT_SETS]:
            yield PlotRequest(dataset, "map", {"points": name})


def _plan_single_point_plots(dataset: xr.Dataset, metrics: Sequence[str]) -> Iterator[PlotRequest]:
    """Yield the plots of points and regions that belong to no line or grid."""
    has_several_sizes = dataset.sizes["n"] > 1
    for metric in metrics:
        if metric in RISK_METRICS:
            yield PlotRequest(dataset, "risk" if has_several_sizes else "lollipop", {"metric": metric})
    if has_several_sizes:
        for metric in metrics:
            if metric in ("variance", *RISK_METRICS):
                yield PlotRequest(dataset, "ratio", {"metric": metric})
        if (affected := _select_erratum_estimators(dataset)) is not None:
            yield PlotRequest(affected, "ratio", {"metric": "variance", "against": "clt_printed"})
    yield PlotRequest(dataset, "tradeoff", {})
    yield PlotRequest(dataset, "qq", {})
