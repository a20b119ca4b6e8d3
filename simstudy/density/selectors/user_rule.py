"""A user-defined bandwidth rule: `select(sample)` returns μ for the estimator's own kernel."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from simstudy.density.errors import SelectionFailedError
from simstudy.density.estimators.base import Smoother
from simstudy.density.selectors.base import SampleContext, Selector
from simstudy.density.selectors.rules import BandwidthSelector
from simstudy.engine.hashing import compute_digest
from simstudy.usercode import FAILED, CallContext, CodeReference, InvalidReturnValueError, to_float_array


def parse_bandwidth(result: Any) -> float:
    """Return a rule's result as a float. Raise InvalidReturnValueError unless it is one positive number."""
    bandwidth = float(to_float_array(result, (1,))[0])
    if not 0 < bandwidth < math.inf:
        raise InvalidReturnValueError(
            f"returned the bandwidth {bandwidth:g}, which must be positive and finite"
        )
    return bandwidth


@dataclass(frozen=True)
class FunctionRule(BandwidthSelector):
    """`function` maps a sample (n, p) to a valid bandwidth, or to FAILED once it has recorded an error."""

    function: Callable[[np.ndarray], Any]

    def select_for_sample(self, smoother: Smoother, context: SampleContext) -> Smoother:
        if (bandwidth := self.function(context.sample.columns.T.copy())) is FAILED:
            raise SelectionFailedError
        return smoother.with_smoothing("bandwidth", bandwidth)


@dataclass(frozen=True)
class UserRule(BandwidthSelector):
    """A reference to the rule of a study. `name` identifies it in definitions and random streams."""

    reference: CodeReference
    name: str

    runs_user_code = True

    def bind_cells(self, context: CallContext | None, key: str, rows: list[int]) -> Callable[[int], Selector]:
        assert context
        stream_key = compute_digest(key, self.name)
        function = context.bind_function(self.reference, stream_key, rows, convert=parse_bandwidth)
        return lambda replicate: FunctionRule(partial(function.call_without_copy, replicate))
