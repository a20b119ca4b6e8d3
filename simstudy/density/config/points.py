"""The config's `points` and `regions`, which share the axis `point`."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import AfterValidator, Field, RootModel, model_validator

from simstudy.density.config.shapes import (
    Box,
    Interval,
    Vector,
    get_min_dimension,
    resolve_box,
    resolve_vector,
    validate_applicability,
)
from simstudy.density.config.unions import is_not_name, make_choice_or, make_tagged_union
from simstudy.density.regions import MAX_NODES, RegionSpec
from simstudy.engine.config.fields import ConfigModel, bounded_int
from simstudy.engine.labels import format_sweep_label

Count = Annotated[int, *bounded_int(2, 100_000)]


class PointSpec(NamedTuple):
    """One label's value ("mode", a vector or a region), and its coordinates on a line or a grid."""

    shape: Any
    coordinates: Mapping[str, float] = {}

    def resolve_target(self, p: int) -> str | np.ndarray | RegionSpec | None:
        if isinstance(self.shape, RegionConfig):
            if self.shape.box == "auto":
                return RegionSpec(None, self.shape.nodes)
            box = resolve_box(self.shape.box, p)
            return None if box is None else RegionSpec(box, self.shape.nodes)
        return self.shape if isinstance(self.shape, str) else resolve_vector(self.shape, p)


def _compute_steps(start: float, stop: float, count: int) -> list[float]:
    """Return evenly spaced values, rounded so that nested grids share points and labels are short."""
    if start == stop:
        return [start] * count
    digits = 11 - math.floor(math.log10(max(abs(start), abs(stop))))
    return [round(value, digits) + 0.0 for value in np.linspace(start, stop, count).tolist()]


def _validate_distinct_steps(start: float, stop: float, count: int) -> None:
    if len(set(_compute_steps(start, stop, count))) < count:
        raise ValueError(
            f"{count} points from {start!r} to {stop!r} are not distinct at the 12 significant digits of "
            "their labels: lower count, or shift the problem towards 0"
        )


class SinglePointConfig(RootModel[Any]):
    root: make_choice_or(["mode"], Vector, is_not_name)  # type: ignore[valid-type]

    @property
    def label_count(self) -> int:
        return 1

    def supports_dimension(self, p: int) -> bool:
        return PointSpec(self.root).resolve_target(p) is not None

    def expand_points(self, name: str) -> Iterator[tuple[str, PointSpec]]:
        yield name, PointSpec(self.root)


class LineConfig(ConfigModel):
    start: Vector = Field(alias="from")
    to: Vector
    count: Count

    @model_validator(mode="after")
    def _validate_endpoints(self) -> Self:
        if type(self.start) is not type(self.to) or get_min_dimension(self.start) != get_min_dimension(
            self.to
        ):
            raise ValueError(
                "`from` and `to` must have the same form: two numbers, or two lists of one length"
            )
        if self.start == self.to:
            raise ValueError("`from` and `to` are the same point")
        if np.abs([_get_coordinates(self.start), _get_coordinates(self.to)]).max() > 1e100:
            raise ValueError("a coordinate of `from` or `to` exceeds the limit of 1e100: rescale the problem")
        ends = zip(_get_coordinates(self.start), _get_coordinates(self.to), strict=True)
        _validate_distinct_steps(*next((low, high) for low, high in ends if low != high), self.count)
        return self


def _get_coordinates(shape: Any) -> list[float]:
    if isinstance(shape, dict):
        return shape["leading"]
    return shape if isinstance(shape, list) else [shape]


class LineEntry(ConfigModel):
    line: LineConfig

    @property
    def label_count(self) -> int:
        return self.line.count

    def supports_dimension(self, p: int) -> bool:
        return resolve_vector(self.line.start, p) is not None

    def expand_points(self, name: str) -> Iterator[tuple[str, PointSpec]]:
        """A point's x is the first of its coordinates that changes along the line."""
        start = self.line.start
        ends = list(zip(_get_coordinates(start), _get_coordinates(self.line.to), strict=True))
        x_index = next(j for j, (low, high) in enumerate(ends) if low != high)
        for point in zip(*(_compute_steps(low, high, self.label_count) for low, high in ends), strict=True):
            shape: Any = point[0]
            if isinstance(start, dict | list):
                shape = {"leading": list(point)} if isinstance(start, dict) else list(point)
            yield format_sweep_label(name, {"x": point[x_index]}), PointSpec(shape, {"x": point[x_index]})


class GridConfig(ConfigModel):
    """A grid over the first two coordinates. The others are 0."""

    x: Interval
    y: Interval
    count: make_tagged_union(  # type: ignore[valid-type]
        lambda count: "per_axis" if isinstance(count, list | tuple) else "both",
        {"both": Count, "per_axis": tuple[Count, Count]},
    )

    @model_validator(mode="after")
    def _validate_distinct_points(self) -> Self:
        for (low, high), count in zip((self.x, self.y), self.counts, strict=True):
            _validate_distinct_steps(low, high, count)
        return self

    @property
    def counts(self) -> tuple[int, int]:
        return self.count if isinstance(self.count, tuple) else (self.count, self.count)


class GridEntry(ConfigModel):
    grid: GridConfig

    @property
    def label_count(self) -> int:
        return math.prod(self.grid.counts)

    def supports_dimension(self, p: int) -> bool:
        return p >= 2

    def expand_points(self, name: str) -> Iterator[tuple[str, PointSpec]]:
        (x_low, x_high), (y_low, y_high), (x_count, y_count) = self.grid.x, self.grid.y, self.grid.counts
        for x, y in itertools.product(
            _compute_steps(x_low, x_high, x_count), _compute_steps(y_low, y_high, y_count)
        ):
            yield format_sweep_label(name, {"x": x, "y": y}), PointSpec({"leading": [x, y]}, {"x": x, "y": y})


class RegionConfig(ConfigModel):
    box: make_choice_or(["auto"], Box, is_not_name) = Field(  # type: ignore[valid-type]
        description="auto: for each density, a box that holds all but 1e-6 of its mass."
    )
    nodes: Annotated[int, *bounded_int(2, MAX_NODES)] | None = Field(
        None, description="Default: chosen for each estimator."
    )

    @property
    def label_count(self) -> int:
        return 1

    def supports_dimension(self, p: int) -> bool:
        return PointSpec(self).resolve_target(p) is not None

    def expand_points(self, name: str) -> Iterator[tuple[str, PointSpec]]:
        yield name, PointSpec(self)


def _get_entry_tag(entry: Any) -> str:
    return next((key for key in ("line", "grid") if isinstance(entry, Mapping) and key in entry), "single")


PointEntry: Any = Annotated[
    make_tagged_union(_get_entry_tag, {"single": SinglePointConfig, "line": LineEntry, "grid": GridEntry}),
    AfterValidator(validate_applicability),
]
RegionEntry = Annotated[RegionConfig, AfterValidator(validate_applicability)]
