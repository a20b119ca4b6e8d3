"""The config's `solve` section, and the ordinary config that each round of a search runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, Discriminator, Field, Tag, field_validator, model_validator

from simstudy.catalog import BUILTIN_METRICS
from simstudy.engine.config import ConfigDocument
from simstudy.engine.config.fields import ConfigModel, Positive, Real, bounded_int
from simstudy.engine.config.shared import MAX_REPLICATES
from simstudy.engine.config.supplied import get_supplied, to_config_data
from simstudy.engine.metric_names import normalize_metric_name
from simstudy.search.algorithm import SCAN_LEVEL_COUNT, SCAN_REPLICATES
from simstudy.search.problem import Problem

DEFAULT_BUDGET = 1_000_000


def _validate_relative_tolerance(tolerance: float) -> float:
    if tolerance >= 1:
        raise ValueError(
            f"is relative to the solution and must be below 1, got {tolerance:g}; "
            f"for the factor's own units write {{absolute: {tolerance:g}}}"
        )
    return tolerance


class AbsoluteTolerance(ConfigModel):
    """The interval's largest half-width, in the factor's units."""

    absolute: Positive


class SolveConfig(ConfigModel):
    """Find the value of `factor` at which `metric` equals `target`."""

    factor: str = Field(description="Not listed under factors or sample_sizes.")
    range: list[Real] = Field(description="The lowest and the highest value to try.")
    metric: Annotated[str, AfterValidator(normalize_metric_name)]
    target: Real
    tolerance: Annotated[
        Annotated[Positive, AfterValidator(_validate_relative_tolerance), Tag("<relative>")]
        | Annotated[AbsoluteTolerance, Tag("<absolute>")],
        Discriminator(
            lambda value: "<absolute>" if isinstance(value, Mapping | AbsoluteTolerance) else "<relative>"
        ),
    ] = Field(0.02, description="The 95% interval's half-width over the solution.")
    integer: Annotated[bool, Field(strict=True)] | None = Field(
        None, description="Whether the factor is a whole number. Default: from the parameter's annotation."
    )

    @field_validator("range")
    @classmethod
    def _validate_range(cls, bounds: list[float]) -> list[float]:
        if len(bounds) != 2 or bounds[0] >= bounds[1]:
            raise ValueError(f"must be [low, high] with low < high, got {bounds}")
        return bounds


class SearchConfig(ConfigModel):
    """The keys of a config that a search reads. The study validates the others."""

    model_config = ConfigDict(extra="allow")

    solve: SolveConfig
    replicates: Annotated[int, *bounded_int(SCAN_LEVEL_COUNT * SCAN_REPLICATES, MAX_REPLICATES)] = Field(
        DEFAULT_BUDGET, description="The most replicates to spend on each solution."
    )

    @model_validator(mode="before")
    @classmethod
    def _reject_stopping_rule(cls, data: Any) -> Any:
        if isinstance(data.get("replicates"), Mapping):
            raise ValueError(
                "with solve, replicates is one number, the budget: solve.tolerance ends a search"
            )
        return data


@dataclass(frozen=True)
class SearchDocument:
    """A config with a `solve` section. Create it with `parse_search`."""

    document: ConfigDocument
    config: SearchConfig
    is_density: bool

    def build_study_document(self, levels: Sequence[float]) -> ConfigDocument:
        """Return the ordinary config in which the solved factor has these `levels`."""
        solve, data = self.config.solve, dict(get_supplied(self.document.data))
        del data["solve"]
        data["replicates"] = self.config.replicates
        if solve.metric in BUILTIN_METRICS:
            data.setdefault("metrics", [solve.metric])
        if self.is_density:
            data["sample_sizes"] = list(levels)
        elif isinstance(factors := get_supplied(data.get("factors") or {}), Mapping):
            data["factors"] = {solve.factor: list(levels), **factors}
        return replace(self.document, data=to_config_data(data))

    def build_problem(self, annotated_types: set[type]) -> Problem:
        """Return the problem, given the numeric types with which parameters of the factor are annotated."""
        solve = self.config.solve
        if solve.integer is None and len(annotated_types) != 1:
            reason = "both int and float" if annotated_types else "neither int nor float"
            raise self._make_error(
                "integer",
                f"is required, as true or false: the parameter {solve.factor} is annotated {reason}",
            )
        is_integer = int in annotated_types if solve.integer is None else solve.integer
        if is_integer and not all(bound.is_integer() for bound in solve.range):
            raise self._make_error("range", f"must be whole numbers for an integer factor, got {solve.range}")
        low, high = solve.range
        problem = Problem(low, high, solve.target, is_integer, self.config.replicates)
        if isinstance(solve.tolerance, AbsoluteTolerance):
            return replace(problem, absolute_tolerance=solve.tolerance.absolute)
        return replace(problem, relative_tolerance=solve.tolerance)

    def _make_error(self, key: str, message: str) -> Exception:
        return self.document.make_error([(("solve", key), message)])


def parse_search(document: ConfigDocument, is_density: bool) -> SearchDocument:
    """Validate the `solve` section against the rest of the config. Raise `ConfigError` if it is invalid."""
    config = document.validate_model(SearchConfig)
    solve, factors = config.solve, document.data.get("factors")
    problems: list[tuple[tuple[str, ...], str]] = []
    listed_message = f"solve chooses the values of {solve.factor}: remove this key"
    if is_density:
        if solve.factor != "n":
            problems.append((("solve", "factor"), f"must be n in a density study, got {solve.factor!r}"))
        elif "sample_sizes" in document.data:
            problems.append((("sample_sizes",), listed_message))
        if solve.integer is False:
            problems.append((("solve", "integer"), "must be true for a density study's n, got false"))
        if solve.range[0] < 1 or not all(bound.is_integer() for bound in solve.range):
            problems.append((("solve", "range"), f"must be whole numbers from 1, got {solve.range}"))
    elif isinstance(factors, Mapping) and solve.factor in factors:
        problems.append((("factors", solve.factor), listed_message))
    if problems:
        raise document.make_error(problems)
    return SearchDocument(document, config, is_density)
