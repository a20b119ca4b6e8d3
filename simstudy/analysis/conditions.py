"""The conditions of `keep`, such as "se<10". They are matched against a grammar, and never evaluated."""

import math
import operator
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from simstudy.engine.errors import InvalidArgumentError, format_suggestion
from simstudy.engine.labels import format_label

Keep = str | Sequence[str] | None

_OPERATORS = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
}
_MIRRORED = str.maketrans("<>", "><")
_BOOLEANS = {"true": 1.0, "false": 0.0}
_OUTPUT_PATTERN = re.compile(r"abs\(\s*(?P<absolute>\w+)\s*\)|(?P<plain>\w+)")


class Condition(NamedTuple):
    """A comparison of one output, or of its absolute value, with a number."""

    output: str
    is_absolute: bool
    symbol: str
    bound: float

    def test_values(self, values: np.ndarray) -> np.ndarray:
        """Return the mask of the `values` that pass. NaN does not pass."""
        passes = _OPERATORS[self.symbol](np.abs(values) if self.is_absolute else values, self.bound)
        return np.asarray(passes & ~np.isnan(values))

    def __str__(self) -> str:
        operand = f"abs({self.output})" if self.is_absolute else self.output
        return f"{operand}{self.symbol}{format_label(self.bound) if abs(self.bound) < 1e16 else self.bound}"


def parse_conditions(keep: Keep, outputs: Collection[str]) -> list[Condition]:
    """Parse comparisons joined by commas or "and". Raise `InvalidArgumentError` for anything else."""
    texts = [keep] if isinstance(keep, str) else [] if keep is None else keep
    if not (isinstance(texts, Sequence) and all(isinstance(text, str) for text in texts)):
        raise InvalidArgumentError(f"keep must be text such as 'se<10', or a list of such, got {keep!r}")
    return [
        condition
        for text in texts
        for term in re.split(r"[,&]+|\band\b", text)
        for condition in _parse_term(term.strip(), text, outputs)
    ]


def _parse_term(term: str, text: str, outputs: Collection[str]) -> Iterator[Condition]:
    """Parse "se<10", "-5<estimate<5", or "converged", which stands for "converged!=0"."""
    parts = [part.strip() for part in re.split(r"(<=|>=|==|!=|<|>|=)", term)]
    if len(parts) == 1:
        parts = [term[4:].strip(), "==", "0"] if term.startswith("not ") else [term, "!=", "0"]
    for (left, right), written_symbol in zip(pairwise(parts[::2]), parts[1::2], strict=True):
        symbol = "==" if written_symbol == "=" else written_symbol
        if left not in outputs and _parse_number(left) is not None:
            operand, bound, symbol = (
                _OUTPUT_PATTERN.fullmatch(right),
                _parse_number(left),
                symbol.translate(_MIRRORED),
            )
            operand = operand if right in outputs or _parse_number(right) is None else None
        else:
            operand, bound = _OUTPUT_PATTERN.fullmatch(left), _parse_number(right)
        if operand is None or bound is None:
            raise InvalidArgumentError(
                "keep must compare an output with a number, as in 'se<10', 'abs(estimate)<=5' or "
                f"'se<10 and converged', got {text!r}"
            )
        if (output := operand["absolute"] or operand["plain"]) not in outputs:
            raise InvalidArgumentError(
                f"keep={text!r}: {output!r} is not an output; {format_suggestion(output, outputs)}"
            )
        yield Condition(output, operand["absolute"] is not None, symbol, bound)


def _parse_number(text: str) -> float | None:
    try:
        number = _BOOLEANS[text.lower()] if text.lower() in _BOOLEANS else float(text)
    except ValueError:
        return None
    return None if math.isnan(number) else number
