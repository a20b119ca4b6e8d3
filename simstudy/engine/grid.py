"""The grid of cells: its size limit, and the cells that `exclude` omits."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from simstudy.engine.config import ConfigDocument
from simstudy.engine.selection import Axes, ScenarioArguments, SelectionError, match_cells

MAX_CELLS = 1_000_000


def validate_grid_size(document: ConfigDocument, sizes: Mapping[str, int]) -> None:
    """Raise `ConfigError` if axes of these `sizes` exceed `MAX_CELLS`. Call before listing any cell."""
    if (count := math.prod(sizes.values())) > MAX_CELLS:
        product = " × ".join(f"{size:,} {axis}" for axis, size in sizes.items())
        message = f"{count:,} cells ({product}) exceed the limit of {MAX_CELLS:,}: split the study"
        raise document.make_error([((), message)])


def compute_exclusion_mask(
    document: ConfigDocument,
    axes: Axes,
    rows: Sequence[Mapping[str, Any]],
    arguments: ScenarioArguments | None = None,
) -> np.ndarray:
    """Return the mask of the cells that match any of `rows`. A value that matches nothing is an error."""
    mask = np.zeros([len(labels) for labels in axes.values()], dtype=bool)
    problems: list[tuple[tuple[str | int, ...], str]] = []
    for index, row in enumerate(rows):
        if not row:
            problems.append((("exclude", index), "an empty row would exclude every cell"))
        try:
            mask |= match_cells(axes, row, arguments)
        except SelectionError as error:
            problems.append((("exclude", index, error.key), str(error)))
    if problems:
        raise document.make_error(problems)
    return mask
