"""Comparisons of simulation with theory: agreement, arrival at the limit, and convergence rates."""

from simstudy.analysis.diagnostics.agreement import build_agreement_table, summarise_exact_agreement
from simstudy.analysis.diagnostics.arrival import build_arrival_table
from simstudy.analysis.diagnostics.rates import build_rates_table
from simstudy.analysis.diagnostics.theory import list_metrics_with_theory, require_theory

__all__ = [
    "build_agreement_table",
    "build_arrival_table",
    "build_rates_table",
    "list_metrics_with_theory",
    "require_theory",
    "summarise_exact_agreement",
]
