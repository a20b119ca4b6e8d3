"""Lets the driver require the determinism check, which a worker skips for slow replicates."""

from contextvars import ContextVar

# True while a worker computes a batch whose first replicate must run twice, whatever that costs.
IS_REPEAT_REQUIRED = ContextVar("IS_REPEAT_REQUIRED", default=False)
