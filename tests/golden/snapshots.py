"""Reduces a store to a flat mapping of pinned values, and compares such a mapping with the expected one."""

import json
from pathlib import Path

import numpy as np

import simstudy

EXPECTED_DIRECTORY = Path(__file__).parent / "expected"
# Prose, timings, digests that cover simstudy's source, and a standard error whose released formula is wrong.
UNPINNED_VALUES = {
    "note",
    "study_note",
    "mean_seconds",
    "settings_digest",
    "environment_digest",
    "precision_digest",
    "relative_precision_mcse",
}
# The metrics depend on all other replicates.
PINNED_REPLICATES = [0, 1, -1]
RELATIVE_TOLERANCE = 1e-9
# A minimiser (`optimal_exact`) or a numerical Hessian turns an error of one ulp in `exp` into 1e-10.
ILL_CONDITIONED_CASES = {"estimators-local", "estimators-full", "user_density-full"}
ILL_CONDITIONED_TOLERANCE = 1e-7
# For values that are 0 up to rounding.
ABSOLUTE_TOLERANCE = 1e-13


def summarize_incidents(text):
    groups = json.loads(text)["groups"] if text else []
    return [[group["kind"], group["count"], group["replicate"]] for group in groups]


def build_snapshot(store):
    """Return the pinned values of `store`. Those under a key `floats/...` are compared up to rounding."""
    dataset = simstudy.open(store).dataset.isel(replicate=PINNED_REPLICATES)
    snapshot = {}
    for name, variable in sorted(dataset.variables.items()):
        snapshot[f"layout/{name}"] = [variable.attrs.get("role"), variable.dtype.kind, *variable.dims]
        values = variable.values.ravel().tolist()
        if name == "incidents":
            values = [summarize_incidents(text) for text in values]
        if name == "norm_matrix":
            # JSON text of computed floats, whose last digits depend on the CPU.
            matrices = [np.ravel(json.loads(text or "NaN")) for text in values]
            snapshot[f"floats/{name}"] = np.concatenate(matrices).tolist()
        elif name not in UNPINNED_VALUES:
            snapshot[f"{'floats' if variable.dtype.kind == 'f' else 'values'}/{name}"] = values
    attributes = dataset.attrs
    snapshot["kind"] = attributes["kind"]
    for attribute in ("axes", "metrics", "settings"):
        record = json.loads(attributes.get(attribute, "{}"))
        snapshot |= {f"{attribute}/{key}": value for key, value in record.items()}
    # The digest changes with the formula, so that stored standard errors are recomputed.
    snapshot.pop("metrics/relative_precision", None)
    for definition in json.loads(attributes["definitions"]):
        labels = "".join(f" {axis}={label}" for axis, label in definition["where"])
        snapshot[f"definitions/{definition['aspect']}{labels}"] = definition["value"]
    if isinstance(stopping_rule := json.loads(attributes["config"])["replicates"], dict):
        snapshot["stopping_rule"] = stopping_rule
    (run,) = json.loads(attributes["runs"])
    snapshot["run_outcome"] = run["outcome"]
    snapshot |= {f"run_keys/{key}": True for key in run}
    snapshot |= {f"attributes/{key}": True for key in sorted(attributes)}
    snapshot |= {f"files/{path.name}": True for path in sorted(store.glob(".simstudy-*"))}
    return snapshot


def describe_difference(key, actual, expected, relative_tolerance):
    """Return "" if `actual` matches `expected`."""
    if not key.startswith("floats/"):
        # As JSON text, so that 1, 1.0 and true differ, as they do in a digest.
        is_equal = json.dumps(actual, sort_keys=True) == json.dumps(expected, sort_keys=True)
        return "" if is_equal else f"got {actual!r:.400}, expected {expected!r:.400}"
    try:
        np.testing.assert_allclose(actual, expected, rtol=relative_tolerance, atol=ABSOLUTE_TOLERANCE)
    except AssertionError as error:
        return str(error)
    return ""


def assert_matches_expected(name, snapshot):
    """Check every key of expected/`name`.json. Keys that only `snapshot` has are additions, and pass."""
    tolerance = ILL_CONDITIONED_TOLERANCE if name in ILL_CONDITIONED_CASES else RELATIVE_TOLERANCE
    differences = []
    for key, expected in json.loads((EXPECTED_DIRECTORY / f"{name}.json").read_text()).items():
        if key.removeprefix("values/") in UNPINNED_VALUES:
            continue
        if key not in snapshot:
            differences.append(f"{key}: is missing")
        elif difference := describe_difference(key, snapshot[key], expected, tolerance):
            differences.append(f"{key}: {difference}")
    assert not differences, "\n".join([f"{name} differs from the first release:", *differences])
