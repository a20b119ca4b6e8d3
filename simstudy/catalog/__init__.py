"""The built-in metrics and reserved names, which both kinds of study share with `analysis`."""

from simstudy.catalog.density_metrics import CLT_METRICS, RISK_METRICS
from simstudy.engine.metrics import METRICS

BUILTIN_METRICS = METRICS | {metric.name: metric for metric in (*CLT_METRICS, *RISK_METRICS)}
