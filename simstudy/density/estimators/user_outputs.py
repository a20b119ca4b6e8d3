"""Parsing the return value of a user-defined density estimator: estimates, or a mapping that has them."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from simstudy.density.estimators.base import Outputs
from simstudy.usercode import InvalidReturnValueError, to_finite_float, to_float_array
from simstudy.usercode.returns import OutputParser, to_mapping, validate_output_count


class DensityOutputParser(OutputParser):
    """If `takes_points`, an output is an array with one value per point, or one number for the call."""

    def __init__(self, used_names: Collection[str], takes_points: bool) -> None:
        super().__init__(used_names, None)
        self.takes_points = takes_points

    def parse_outputs(self, value: Any) -> Outputs:
        """Return the outputs by name. They include "estimate"."""
        outputs = None if isinstance(value, float | np.ndarray) else to_mapping(value)
        # A pandas Series with text labels may be the estimates themselves.
        if outputs is None or (hasattr(value, "__array__") and "estimate" not in outputs):
            return {"estimate": self._parse_estimates(value)}
        if "estimate" not in outputs:
            raise InvalidReturnValueError(f'returned the outputs {list(outputs)}, and no "estimate"')
        validate_output_count(outputs)
        estimates = self._parse_estimates(outputs["estimate"])
        return {
            self._parse_name(key): self._parse_output(key, item, np.size(estimates))
            for key, item in outputs.items()
            if key != "estimate"
        } | {"estimate": estimates}

    def _parse_estimates(self, value: Any) -> np.ndarray | float:
        return to_float_array(value, (np.size(value),)) if self.takes_points else to_finite_float(value)

    def _parse_output(self, key: str, value: Any, point_count: int) -> np.ndarray | float:
        if value is None:
            return math.nan
        if not (self.takes_points and point_count > 1 and np.iterable(value) and len(list(value)) > 1):
            return float(self.parse_numbers(key, value))
        try:
            return to_float_array(value, (point_count,))
        except InvalidReturnValueError as error:
            raise InvalidReturnValueError(f"{error}, as its {key}") from None
