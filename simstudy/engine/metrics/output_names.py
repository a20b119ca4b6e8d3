"""Detects outputs whose names suggest a standard output that a metric uses and the estimator does not return.

There are no aliases, since `p` may be a p-value or a proportion: callers raise an error with both meanings.
"""

import re
from collections.abc import Collection
from typing import NamedTuple

from simstudy.engine.metrics import METRICS, find_metric
from simstudy.engine.metrics.base import Procedure

# Patterns match a name in lower case, with its words joined by single underscores.
_WORDS = r"(?:[a-z0-9]+_)*"
_QUALIFIER = (
    r"(?:ci|cl|conf|confidence|cred|credible|hdi|int|interval|limit|lim|bound|endpoint"
    r"|boot|wald|exact|t|z|\d)"
)


def _make_limit_pattern(words: str, abbreviations: str) -> str:
    """`lower_quartile` is not a confidence limit, so further words must be qualifiers or include `ci`."""
    return (
        rf"(?:{_QUALIFIER}_?)*(?:{words})(?:_?{_QUALIFIER})*"
        rf"|{_WORDS}(?:ci_?(?:{words})|(?:{words})_?ci|{abbreviations})(?:_?\d+|_\w+)?"
    )


_PATTERNS = {
    "estimate": r"(?:point_?)?est(?:imates?)?",
    "se": rf"{_WORDS}(?:b?se|sem|(?:std?|standard)_?err(?:or)?)(?:_\w+)?",
    "df": r"d_?o?f(?:_?(?:resid|residual|error|denom))?|ddf|degrees_?(?:of_?)?freedom",
    "lower": _make_limit_pattern("lower|lwr|low|lo|lb", "lcl|lci|ci_?ll?"),
    "upper": _make_limit_pattern("upper|upr|upp|up|high|hi|ub|ul", "ucl|uci|ci_?ul?"),
    "p_value": rf"p|{_WORDS}p_?val(?:ues?)?(?:_\w+)?|p_?adj(?:usted)?",
}
# Alone, `left` or `ll` often means something else, so these count only beside their counterparts.
_LIMIT_PAIRS = (
    *(("left", "right"), ("l", "u"), ("l", "r"), ("l", "h"), ("ll", "ul"), ("inf", "sup")),
    *(("ci_min", "ci_max"), ("ci_start", "ci_end"), ("q025", "q975"), ("q2_5", "q97_5")),
)
_MEANINGS = {
    "estimate": "the estimate",
    "se": "the standard error",
    "df": "the degrees of freedom",
    "lower": "the lower confidence limit",
    "upper": "the upper confidence limit",
    "p_value": "the p-value",
}


class MisnamedOutput(NamedTuple):
    """The output `name` resembles `standard_name`, which `metric` would use."""

    name: str
    standard_name: str
    metric: str

    def format_message(self, remedy: str = "") -> str:
        """State both meanings. `remedy` says how to make it the standard output, by default by renaming."""
        remedy = remedy or f"rename it to {self.standard_name}"
        return (
            f"{self.name!r} but no {self.standard_name!r}, so {self.metric} would not use it. If it is "
            f"{_MEANINGS[self.standard_name]}, {remedy}; "
            "if it is something else, give it a name that says so"
        )


def find_misnamed_outputs(names: Collection[str], metrics: Collection[str]) -> list[MisnamedOutput]:
    """Find the `names` that resemble a standard output that is absent and that `metrics` would use."""
    missing = {output: metric for metric in metrics for output in _find_missing_outputs(metric, names)}
    paired_limits = _find_paired_limits(names)
    return [
        MisnamedOutput(name, output, metric)
        for name in sorted(set(names) - _PATTERNS.keys())
        for output, metric in missing.items()
        if re.fullmatch(_PATTERNS[output], _normalize_name(name)) or paired_limits.get(name) == output
    ]


def _find_paired_limits(names: Collection[str]) -> dict[str, str]:
    """Map to "lower" and "upper" each two `names` that differ only by one of `_LIMIT_PAIRS`."""
    originals = {_normalize_name(name): name for name in names}
    limits: dict[str, str] = {}
    for lower, upper in _LIMIT_PAIRS:
        for normalized, name in originals.items():
            match = re.fullmatch(rf"((?:{_QUALIFIER}_?)*){lower}((?:_?{_QUALIFIER})*)", normalized)
            if match and (counterpart := originals.get(match[1] + upper + match[2])):
                limits |= {name: "lower", counterpart: "upper"}
    return limits


def _find_missing_outputs(metric_name: str, names: Collection[str]) -> list[str]:
    """Return the standard outputs that the metric would use and `names` lacks, in order of precedence."""
    if (metric := find_metric(metric_name, METRICS)) is None:
        return [] if "estimate" in names else ["estimate"]
    used = list(metric.required_outputs)
    if metric.procedure is Procedure.INTERVAL:
        used += _list_interval_outputs(names)
    elif metric.procedure is Procedure.TEST and "p_value" not in names:
        used += ["p_value", *_list_interval_outputs(names)]
    return [output for output in used if output in _PATTERNS and output not in names]


def _list_interval_outputs(names: Collection[str]) -> list[str]:
    if "lower" in names or "upper" in names:
        return ["lower", "upper"]
    if "se" in names:
        return ["lower", "upper", "estimate", "df"]
    return ["lower", "upper", "se"] if "estimate" in names else ["lower", "upper"]


def _normalize_name(name: str) -> str:
    return "_".join(re.findall("[a-z0-9]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()))
