"""Monte Carlo simulation studies: a YAML file in, reproducible numbers with standard errors out."""

# Lazy, so that `simstudy --help` and workers import only what they need.
lazy import simstudy.density as density
lazy from simstudy.analysis import Results
lazy from simstudy.analysis.external import summarise
lazy from simstudy.analysis.tables import RenderedTable
lazy from simstudy.api import (
    compare,
    export,
    failures,
    init,
    merge,
    open,
    plan,
    replay,
    report,
    run,
    schema,
    solve,
    status,
    summary,
)
lazy from simstudy.engine.errors import (
    ConfigError,
    InvalidArgumentError,
    Refusal,
    SelectionError,
    StoreConflictError,
    StoreError,
    UserCodeError,
)
lazy from simstudy.engine.halts import ClusterError, OutOfTime, RunError
lazy from simstudy.engine.run.forecast import RunForecast
lazy from simstudy.engine.run.replay import ReplayResult
lazy from simstudy.engine.run.status import Status

__version__ = "0.1.0"

__all__ = [
    "ClusterError",
    "ConfigError",
    "InvalidArgumentError",
    "OutOfTime",
    "Refusal",
    "RenderedTable",
    "ReplayResult",
    "Results",
    "RunError",
    "RunForecast",
    "SelectionError",
    "Status",
    "StoreConflictError",
    "StoreError",
    "UserCodeError",
    "__version__",
    "compare",
    "density",
    "export",
    "failures",
    "init",
    "merge",
    "open",
    "plan",
    "replay",
    "report",
    "run",
    "schema",
    "solve",
    "status",
    "summarise",
    "summary",
]
