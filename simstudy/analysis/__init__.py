"""Tables, comparisons, diagnostics, plots and the report, all computed from a study's dataset."""

from simstudy.analysis.results import Results

__all__ = ["Results"]
