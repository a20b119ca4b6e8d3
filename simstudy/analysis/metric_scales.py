"""Which metrics are rates, and the number style that follows from that."""

from dataclasses import replace

from simstudy.analysis.number_formatting import NumberStyle

_RATES = ("coverage", "coverage_bias_eliminated", "coverage_clt", "rejection_rate")


def is_rate(metric: str) -> bool:
    """Return whether the variable `metric` is a proportion of replicates."""
    return metric.rstrip("_") in _RATES


def select_number_style(style: NumberStyle, metric: str) -> NumberStyle:
    """Return `style` for `metric`: only a rate can be a percentage."""
    return replace(style, percent=style.percent and is_rate(metric))
