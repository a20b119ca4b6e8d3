"""Basis variables: the replicate counts, intervals and tests that metric values are based on.

If a user-defined factor, output or metric has its name, a basis variable takes trailing
underscores. Its canonical name has none, so readers find it by its role and `index_basis_names`.
"""

import json
from collections.abc import Iterable

import numpy as np

from simstudy.engine.metrics import Metric, Replicates
from simstudy.engine.store.variables import VariableSpec

CONVERGED_OUTPUT = "converged"
FIT_SPECS = {
    "warnings": VariableSpec("int64", "warnings, each message counted once in a replicate", "count"),
    "not_converged": VariableSpec("int64", f"replicates whose output {CONVERGED_OUTPUT} is false", "count"),
}
# Only in a dataset that a query has filtered.
FILTER_SPECS = {
    "kept": VariableSpec("int64", "replicates kept", "count"),
    "kept_rule": VariableSpec("string", "conditions that the kept replicates meet", "method"),
}


def build_value_specs(name: str, long_name: str) -> dict[str, VariableSpec]:
    """Return the specs of the value, standard error and count that every metric has, by canonical name."""
    return {
        name: VariableSpec("float64", long_name, "metric"),
        f"{name}_mcse": VariableSpec("float64", f"Monte Carlo standard error of {long_name}", "mcse"),
        f"{name}_count": VariableSpec("int64", f"replicates used for {long_name}", "count"),
    }


def build_metric_specs(metric: Metric) -> dict[str, VariableSpec]:
    """Return the specs of the value, standard error and basis variables of `metric`, by canonical name."""
    name, long_name = metric.name, metric.long_name
    specs = build_value_specs(name, long_name)
    if metric.describe_method:
        specs[f"{name}_method"] = VariableSpec("string", f"interval or test used for {long_name}", "method")
    if metric.compute_resamples:
        specs[f"{name}_resamples"] = VariableSpec("string", f"bootstrap values of {long_name}", "resamples")
    return specs


def count_warnings(incidents: str) -> int:
    """Return the number of warnings in a cell's `incidents` record."""
    groups = json.loads(incidents)["groups"] if incidents else []
    return sum(group["count"] for group in groups if group["kind"] == "warning")


def count_not_converged(cell: Replicates) -> int:
    return int(np.count_nonzero(cell.outputs.get(CONVERGED_OUTPUT, np.empty(0)) == 0))


def index_basis_names(names: Iterable[str]) -> dict[str, str]:
    """Map the canonical name of each basis variable in `names` to its actual name."""
    return {name.rstrip("_"): name for name in names}
