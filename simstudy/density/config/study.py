"""The top-level model of a density study's config."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from simstudy.density.config.densities import DensityEntry
from simstudy.density.config.estimators import Count, UserEstimatorConfig
from simstudy.density.config.points import PointEntry, RegionEntry
from simstudy.density.config.shapes import MAX_DIMENSION, validate_applicability
from simstudy.density.config.unions import make_keyed_union
from simstudy.density.estimators.registry import ESTIMATORS
from simstudy.density.samplers.registry import SAMPLERS
from simstudy.engine.config import StudyConfig
from simstudy.engine.config.fields import Name, OneOrMore, Positive, bounded_int, make_choice_metadata
from simstudy.engine.config.shared import Text
from simstudy.usercode import Metrics

EstimatorEntry: Any = Annotated[
    make_keyed_union(
        "kind", {kind: cls.config_model for kind, cls in ESTIMATORS.items()}, UserEstimatorConfig
    ),
    AfterValidator(validate_applicability),
]


class DensityConfig(StudyConfig):
    dimensions: OneOrMore[Annotated[int, *bounded_int(1, MAX_DIMENSION)]] = Field(min_length=1)
    sample_sizes: OneOrMore[Count] = Field(min_length=1)
    densities: dict[Name, DensityEntry] = Field(min_length=1)
    regions: dict[Name, RegionEntry] = Field({}, description="Boxes over which losses are integrated.")
    points: dict[Name, PointEntry] = Field({}, description="Default, without regions: the origin.")
    estimators: dict[Name, EstimatorEntry] = Field(min_length=1)
    metrics: Metrics = Field(["bias", "variance", "mse"])
    sampler: Annotated[str, *make_choice_metadata(["auto", *SAMPLERS])] = "auto"
    files: OneOrMore[Text] = Field([], description="Files that user code reads: hashed, and sent to workers.")
    timeout: Annotated[Positive, Field(le=1e8)] | None = Field(
        None, description="Seconds that one call of user code may take."
    )

    @model_validator(mode="before")
    @classmethod
    def _add_default_point(cls, data: Any) -> Any:
        return data if data.get("points") or data.get("regions") else {**data, "points": {"origin": 0}}

    @field_validator("points")
    @classmethod
    def _validate_distinct_labels(cls, points: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        if shared := sorted(points.keys() & info.data.get("regions", {}).keys()):
            raise ValueError(f"{shared[0]} is also a region, and both are labels on one axis: rename one")
        return points
