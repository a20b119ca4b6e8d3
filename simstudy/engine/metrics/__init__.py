"""Performance measures, each with its Monte Carlo standard error (MCSE).

`METRICS` has those that apply to any study. `simstudy.catalog` adds those of the density study.
"""

from simstudy.engine.metrics import inference, moments, shape
from simstudy.engine.metrics.base import Metric, Replicates
from simstudy.engine.metrics.evaluation import Evaluation, evaluate_cells, evaluate_metric
from simstudy.engine.metrics.output_summaries import find_metric

METRICS = {metric.name: metric for module in (moments, inference, shape) for metric in module.METRICS}

__all__ = [
    "METRICS",
    "Evaluation",
    "Metric",
    "Replicates",
    "evaluate_cells",
    "evaluate_metric",
    "find_metric",
]
