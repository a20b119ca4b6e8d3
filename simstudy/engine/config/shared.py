"""The keys that every kind of study has."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from simstudy.engine.config.fields import ConfigModel, OneOrMore, Positive, bounded_int
from simstudy.engine.metric_names import normalize_metric_name

MAX_REPLICATES = 10_000_000
SMALLEST_DEFAULT_MIN = 500

ReplicateCount = Annotated[int, *bounded_int(1, MAX_REPLICATES)]
Text = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) in (int, float) else value)]


class StandardErrorTarget(ConfigModel):
    """The maximum Monte Carlo standard error: relative to the metric's value, or absolute."""

    relative: Positive | None = None
    absolute: Positive | None = None

    @model_validator(mode="after")
    def _validate_exactly_one(self) -> Self:
        if (self.relative is None) == (self.absolute is None):
            raise ValueError("needs exactly one of the keys relative and absolute")
        return self


class StoppingRule(ConfigModel):
    """Run until each metric's standard error meets its target."""

    min: Annotated[int, *bounded_int(2, MAX_REPLICATES)] = Field(
        default_factory=lambda: SMALLEST_DEFAULT_MIN,
        description="Default: the larger of 500 and max / 20, and at most max.",
    )
    max: ReplicateCount
    until: dict[Annotated[str, BeforeValidator(normalize_metric_name)], StandardErrorTarget] = Field(
        min_length=1
    )

    @model_validator(mode="after")
    def _resolve_min(self) -> Self:
        if "min" not in self.model_fields_set:
            # A standard error cannot allow for an outlier not yet drawn, so `min` grows with `max`.
            default_min = min(max(SMALLEST_DEFAULT_MIN, self.max // 20), self.max)
            object.__setattr__(self, "min", default_min)
        if self.min > self.max:
            raise ValueError(f"min ({self.min}) must not exceed max ({self.max})")
        return self


class StudyConfig(ConfigModel):
    """Base class of the config of each kind of study."""

    name: Text | None = Field(None, description="Default: the file's stem.")
    description: Text | None = Field(None, description="Plain text that opens the report.")
    store: Text | None = Field(None, description="Relative to this file. Default: results/<name>.zarr.")
    seed: Annotated[int, *bounded_int(0, 2**128)]
    replicates: Annotated[
        Annotated[ReplicateCount, Tag("<count>")] | Annotated[StoppingRule, Tag("<precision>")],
        Discriminator(
            lambda value: "<precision>" if isinstance(value, Mapping | StoppingRule) else "<count>"
        ),
    ]
    exclude: OneOrMore[dict[str, Any]] = Field([], description="Omit cells that match every key of a row.")
    volatile_outputs: OneOrMore[Text] = Field(
        [], description="Additional outputs that are not reproducible, such as a process id."
    )
