"""The options that the config's `estimators` share, and the entry for a user-defined estimator.

Any option may be a list, which is a sweep. Each built-in kind defines its config class in its own module.
"""

import math
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from simstudy.density.config.shapes import NormMatrix, resolve_matrix
from simstudy.density.config.unions import (
    is_mapping,
    is_not_name,
    make_choice_or,
    make_sweepable,
    make_tagged_union,
)
from simstudy.density.kernels import KERNELS
from simstudy.density.selectors.registry import BANDWIDTH_RULES, SELECTORS
from simstudy.engine.config.fields import ConfigModel, Positive, bounded_int, make_choice_metadata
from simstudy.engine.config.shared import Text
from simstudy.engine.labels import expand_sweep
from simstudy.usercode import CodeReferenceField, Option, is_reference, restore_options

MAX_SAMPLE_SIZE = 10**15
# The norms that are computed from each sample.
NORM_RULES = ("plugin", "sphered")


def to_list(option: Any) -> list[Any]:
    return option if isinstance(option, list) else [option]


def validate_exclusive(model: BaseModel, *keys: str, required: bool = False) -> None:
    """Raise ValueError if more than one of `keys` is set, or if `required` and none is."""
    provided = [key for key in keys if getattr(model, key) is not None]
    if len(provided) > 1:
        raise ValueError(f"give only one of {', '.join(provided)}")
    if required and not provided:
        raise ValueError(f"give one of {', '.join(keys)}")


class MatrixNormConfig(ConfigModel):
    matrix: NormMatrix = Field(description="A in the norm ‖Ax‖. It is scaled to determinant 1.")


class UserFunctionConfig(ConfigModel):
    use: CodeReferenceField


class UserRuleConfig(UserFunctionConfig):
    use: CodeReferenceField = Field(description="A function of the sample (n, p) that returns μ.")


class UserKernelConfig(UserFunctionConfig):
    use: CodeReferenceField = Field(
        description="A function of an array of radii in [0, 1], up to a constant factor."
    )


Count = Annotated[int, *bounded_int(1, MAX_SAMPLE_SIZE)]
SmoothingOption: Any = make_sweepable(make_choice_or(SELECTORS, Positive, is_not_name))
NormOption: Any = make_sweepable(
    make_choice_or(["euclidean", "optimal", *NORM_RULES], MatrixNormConfig, is_mapping)
)
BandwidthOption: Any = make_sweepable(
    Annotated[
        make_tagged_union(
            lambda value: "user" if is_mapping(value) else "builtin",
            {"builtin": make_choice_or(BANDWIDTH_RULES, Positive, is_not_name), "user": UserRuleConfig},
        ),
        BeforeValidator(
            lambda value: {"use": value} if is_reference(value) else value,
            json_schema_input_type=Annotated[str, *make_choice_metadata(BANDWIDTH_RULES)]
            | Positive
            | CodeReferenceField
            | UserRuleConfig,
        ),
    ]
)
KernelOption: Any = make_sweepable(
    Annotated[
        make_choice_or(KERNELS, UserKernelConfig, is_mapping),
        BeforeValidator(
            lambda value: {"use": value} if is_reference(value) else value,
            json_schema_input_type=Annotated[str, *make_choice_metadata(KERNELS)]
            | CodeReferenceField
            | UserKernelConfig,
        ),
    ]
)


class EstimatorConfig(ConfigModel):
    # The mutually exclusive options that set the smoothing.
    smoothing_keys: ClassVar[tuple[str, ...]] = ()

    norm: NormOption = "euclidean"
    display_name: Text | None = Field(None, description="Replaces its name in tables and plots.")

    @model_validator(mode="after")
    def _validate_smoothing(self) -> Self:
        validate_exclusive(self, *self.smoothing_keys)
        return self

    @property
    def label_count(self) -> int:
        return math.prod(len(to_list(option)) for _, option in self)

    @property
    def function_options(self) -> dict[str, list[Any]]:
        """The values of each option that accepts a user-defined function."""
        keys = [key for key in ("kernel", "bandwidth") if key in type(self).model_fields]
        return {key: to_list(getattr(self, key)) for key in keys}

    def expand_options(self, name: str) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield the label and the options of each combination in the sweep."""
        labels: dict[UserFunctionConfig, str] = {}
        for values in self.function_options.values():
            labels |= _build_function_labels(values)
        for label, options in expand_sweep(
            name,
            {key: value for key, value in self if key != "display_name"},
            partial(_to_label_value, labels),
        ):
            # The named rules are defined for a sphered sample.
            if "norm" not in self.model_fields_set and isinstance(options.get("bandwidth"), str):
                options = options | ({} if "use" in options else {"norm": "sphered"})
            yield label, options

    def supports_dimension(self, p: int) -> bool:
        norms = to_list(self.norm)
        return any(isinstance(norm, str) or resolve_matrix(norm.matrix, p) is not None for norm in norms)


def _build_function_labels(values: list[Any]) -> dict[UserFunctionConfig, str]:
    """Label each user-defined function by its name, qualified if another of `values` has that name."""
    name_counts = Counter(
        value.use.name if isinstance(value, UserFunctionConfig) else value for value in values
    )
    labels = {}
    for position, value in enumerate(values, start=1):
        if isinstance(value, UserFunctionConfig):
            reference = value.use
            # A Python object, such as a closure, has no file that identifies it.
            qualified = f"{reference.name}#{position}" if reference.serial else str(reference)
            labels[value] = qualified if name_counts[reference.name] > 1 else reference.name
    return labels


def _to_label_value(function_labels: dict[UserFunctionConfig, str], option: Any) -> Any:
    if isinstance(option, UserFunctionConfig):
        return function_labels[option]
    return option.model_dump(exclude_none=True) if isinstance(option, BaseModel) else option


class NeighbourCountConfig(EstimatorConfig):
    smoothing_keys = ("a", "k")

    a: SmoothingOption | None = Field(None, description="k = a·n^(4/(p+4)). Default: optimal.")
    k: make_sweepable(Count) | None = None  # type: ignore[valid-type]


class NeighbourQueryConfig(ConfigModel):
    k: Count | None = None
    a: Positive | None = None
    radius: Annotated[Positive, Field(le=1e100)] | None = None

    @model_validator(mode="after")
    def _validate_keys(self) -> Self:
        validate_exclusive(self, "k", "a", "radius", required=True)
        return self


class UserEstimatorConfig(EstimatorConfig):
    """A function of the sample and points or, with `reach`, of the distances. It receives further keys."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Option]

    use: CodeReferenceField
    reach: make_sweepable(NeighbourQueryConfig) | None = None  # type: ignore[valid-type]

    @model_validator(mode="before")
    @classmethod
    def _restore_options(cls, entry: Any) -> Any:
        return restore_options(entry, cls.model_fields)

    @model_validator(mode="after")
    def _validate_norm(self) -> Self:
        for norm in to_list(self.norm):
            if norm in NORM_RULES or (self.reach is None and norm != "euclidean"):
                raise ValueError(
                    "a user-defined estimator takes a norm only with `reach`, and only optimal or a matrix, "
                    f"got norm: {norm if isinstance(norm, str) else 'matrix'}"
                )
        return self
