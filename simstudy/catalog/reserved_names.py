"""The names that a dataset uses itself, which user-defined factors, outputs and metrics cannot have."""

from simstudy.catalog import BUILTIN_METRICS
from simstudy.engine.metrics.inference import STANDARD_OUTPUTS
from simstudy.engine.store.variables import RESERVED_NAMES

# Variables and axes that every custom study has, or gains through its config.
_FIXED_NAMES = RESERVED_NAMES.union(
    ("estimator", "estimand", "scenario", "estimate"),
    ("truth", "replicate_truth", "level", "null_value", "baseline"),
)
# Names with a meaning for outputs and metrics. A factor may have one, and a built-in metric then yields it.
_MEANINGFUL_NAMES = frozenset({*BUILTIN_METRICS, *STANDARD_OUTPUTS, "finite_moments", "oracle"})
# An axis name is also a category of definition, and these categories exist already.
_DEFINITION_CATEGORIES = frozenset({"seed", "code", "vectorized"})


def _is_fixed_name(name: str) -> bool:
    return name in _FIXED_NAMES or name.endswith(("_mcse", "_digest"))


def is_reserved_name(name: str) -> bool:
    """Return whether a study's dataset may need `name` for a variable of its own."""
    return _is_fixed_name(name) or name in _MEANINGFUL_NAMES


def is_reserved_axis_name(name: str) -> bool:
    """Return whether `name` cannot be an axis of a study's dataset."""
    return _is_fixed_name(name) or name in _DEFINITION_CATEGORIES
