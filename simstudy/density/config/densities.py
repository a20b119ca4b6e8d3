"""The config's `densities` section: one config class for each family, and the registry `FAMILIES`.

To add a family, write its `Density` in a module of `distributions`, and register its config class here.
"""

import json
import math
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import scipy
from pydantic import AfterValidator, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from simstudy.density.config.shapes import (
    Box,
    Covariance,
    Vector,
    resolve_box,
    resolve_matrix,
    resolve_vector,
    validate_applicability,
)
from simstudy.density.config.unions import make_keyed_union
from simstudy.density.distributions.base import Density
from simstudy.density.distributions.newtonian import Newtonian
from simstudy.density.distributions.normal_mixture import make_normal_mixture
from simstudy.density.distributions.scipy_density import ScipyDensity
from simstudy.density.distributions.student_t import StudentT
from simstudy.density.distributions.uniform import UniformBox
from simstudy.engine.config.fields import ConfigModel, Positive, Real, describe_value, parse_choice, parse_int
from simstudy.engine.errors import format_suggestion
from simstudy.engine.labels import format_sweep_label
from simstudy.usercode import Argument, CodeReferenceField, restore_options


class FamilyConfig(ConfigModel):
    """The keys of a built-in family. One entry describes a density in every dimension that it supports."""

    def build_density(self, p: int) -> Density | None:
        """Return the density in `p` dimensions, or None if the entry does not support `p`."""
        raise NotImplementedError

    def supports_dimension(self, p: int) -> bool:
        return self.build_density(p) is not None

    def expand_densities(self, name: str) -> Iterator[tuple[str, FamilyConfig]]:
        """Yield the label and the entry of each density that this entry describes."""
        yield name, self


def _build_mixture(p: int, weights: list[float], means: list[Any], covariances: list[Any]) -> Density | None:
    vectors = [resolve_vector(mean, p) for mean in means]
    matrices = [resolve_matrix(covariance, p) for covariance in covariances]
    if any(array is None for array in (*vectors, *matrices)):
        return None
    return make_normal_mixture(weights, vectors, matrices)


class NormalConfig(FamilyConfig):
    family: Literal["normal"]
    mean: Vector = 0.0
    covariance: Covariance = 1.0

    def build_density(self, p: int) -> Density | None:
        return _build_mixture(p, [1], [self.mean], [self.covariance])


class NormalMixtureConfig(FamilyConfig):
    family: Literal["normal_mixture"]
    weights: list[Annotated[Real, Field(ge=0)]] = Field(min_length=1, max_length=1000)
    means: list[Vector]
    covariances: list[Covariance] | None = Field(None, description="Default: the identity for each.")

    @field_validator("weights")
    @classmethod
    def _validate_weight_sum(cls, weights: list[float]) -> list[float]:
        if abs(sum(weights) - 1) > 2e-6:
            raise ValueError(f"sum to {sum(weights):.7g}, not to 1")
        return weights

    @field_validator("means", "covariances")
    @classmethod
    def _validate_component_count(cls, values: list[Any] | None, info: ValidationInfo) -> list[Any] | None:
        if values is not None and "weights" in info.data and len(values) != len(info.data["weights"]):
            raise ValueError(f"has {len(values)} entries for {len(info.data['weights'])} weights")
        return values

    def build_density(self, p: int) -> Density | None:
        return _build_mixture(p, self.weights, self.means, self.covariances or [1] * len(self.weights))


@cache
def load_catalogue(collection: str) -> dict[str, Any]:
    """Load the test mixtures of Marron and Wand (1992) or Wand and Jones (1993), in published order."""
    return dict(
        json.loads(files("simstudy.density.distributions").joinpath("catalogue.json").read_bytes())[
            collection
        ]
    )


def _parse_name_or_number(value: Any, names: list[str]) -> int | str:
    if isinstance(value, str) and not value.strip().isdigit():
        return parse_choice("_".join(value.split()), names)
    if not 1 <= parse_int(value) <= len(names):
        raise ValueError(f"must be from 1 to {len(names)}, got {describe_value(value)}")
    return parse_int(value)


class _CatalogueConfig(FamilyConfig):
    dimension: ClassVar[int]
    family: str
    name: Any = Field(None, description="The density's name or number, a list of them, or all.")
    number: Any = None

    @field_validator("name", "number", mode="plain", json_schema_input_type=int | str | list[int | str])
    @classmethod
    def _parse_selection(cls, value: Any, info: ValidationInfo) -> Any:
        names = list(load_catalogue(info.data["family"]))
        if isinstance(value, str) and value.strip().lower() == "all":
            return names if info.field_name == "name" else list(range(1, len(names) + 1))
        if not isinstance(value, list):
            return None if value is None else _parse_name_or_number(value, names)
        selection = [_parse_name_or_number(item, names) for item in value]
        if not selection or len(set(selection)) < len(selection):
            raise ValueError(f"must list one or more distinct densities, got {selection}")
        return selection

    @model_validator(mode="after")
    def _require_name_or_number(self) -> Self:
        if (self.name is None) == (self.number is None):
            choices = format_suggestion("", load_catalogue(self.family))
            raise ValueError(f"specify exactly one of `name` and `number`; {choices}")
        return self

    def supports_dimension(self, p: int) -> bool:
        return p == self.dimension

    def expand_densities(self, name: str) -> Iterator[tuple[str, FamilyConfig]]:
        key = "number" if self.name is None else "name"
        if not isinstance(selection := getattr(self, key), list):
            yield name, self
            return
        for item in selection:
            yield format_sweep_label(name, {key: item}), self.model_copy(update={key: item})

    def build_density(self, p: int) -> Density | None:
        if p != self.dimension:
            return None
        mixtures, selected = load_catalogue(self.family), self.name or self.number
        mixture = (
            list(mixtures.values())[selected - 1] if isinstance(selected, int) else mixtures[str(selected)]
        )
        covariances = mixture.get("covariances") or [sd * sd for sd in mixture["sds"]]
        return _build_mixture(p, mixture["weights"], mixture["means"], covariances)


class MarronWandConfig(_CatalogueConfig):
    dimension = 1
    family: Literal["marron_wand"]


class WandJonesConfig(_CatalogueConfig):
    dimension = 2
    family: Literal["wand_jones"]


class StudentTConfig(FamilyConfig):
    family: Literal["student_t"]
    df: Annotated[Real, Field(ge=0.5, le=1e6)]
    mean: Vector = 0.0
    scale: Covariance = Field(1.0, description="The scale matrix, analogous to a covariance.")

    def build_density(self, p: int) -> Density | None:
        mean, scale = resolve_vector(self.mean, p), resolve_matrix(self.scale, p)
        return None if mean is None or scale is None else StudentT(self.df, mean, scale)


class UniformConfig(FamilyConfig):
    family: Literal["uniform"]
    box: Box = Field([0.0, 1.0], description="One interval for all coordinates, or one for each.")

    def build_density(self, p: int) -> Density | None:
        box = resolve_box(self.box, p)
        return None if box is None else UniformBox(*box)


class NewtonianConfig(FamilyConfig):
    family: Literal["newtonian"]
    radius: Annotated[Positive, Field(ge=1e-50, le=1e50)] = 1.0

    def build_density(self, p: int) -> Density | None:
        return Newtonian(p, self.radius) if p >= 3 else None


class ScipyConfig(FamilyConfig):
    """A continuous distribution from scipy.stats. Additional keys are its parameters, under SciPy's names."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Real]

    family: Literal["scipy"]
    name: str

    @field_validator("name", mode="before")
    @classmethod
    def _parse_distribution_name(cls, name: Any) -> str:
        names = [
            key for key, value in vars(scipy.stats).items() if isinstance(value, scipy.stats.rv_continuous)
        ]
        return parse_choice(name, names)

    @model_validator(mode="after")
    def _validate_parameters(self) -> Self:
        distribution, parameters = getattr(scipy.stats, self.name), self.model_extra or {}
        shapes = (distribution.shapes or "").replace(",", " ").split()
        for key in parameters.keys() - {*shapes, "loc", "scale"}:
            raise ValueError(
                f"{self.name} has no parameter {key}; {format_suggestion(key, [*shapes, 'loc', 'scale'])}"
            )
        if missing := [shape for shape in shapes if shape not in parameters]:
            raise ValueError(f"{self.name} requires the parameters {', '.join(missing)}")
        if math.isnan(np.asarray(distribution.support(**parameters))[0]):
            raise ValueError(f"invalid parameters for {self.name}: {parameters}")
        return self

    def build_density(self, p: int) -> Density:
        return ScipyDensity(p, self.name, self.model_extra or {})


class UserDensityConfig(ConfigModel):
    """An object with `sample(rng, n)` and `pdf(x)`, or a class that is instantiated with the other keys."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Argument]

    use: CodeReferenceField

    @model_validator(mode="before")
    @classmethod
    def _restore_options(cls, entry: Any) -> Any:
        return restore_options(entry, cls.model_fields)

    def supports_dimension(self, p: int) -> bool:
        return True

    def expand_densities(self, name: str) -> Iterator[tuple[str, UserDensityConfig]]:
        yield name, self


FAMILIES = {
    "normal": NormalConfig,
    "normal_mixture": NormalMixtureConfig,
    "marron_wand": MarronWandConfig,
    "wand_jones": WandJonesConfig,
    "student_t": StudentTConfig,
    "uniform": UniformConfig,
    "newtonian": NewtonianConfig,
    "scipy": ScipyConfig,
}

DensityEntry: Any = Annotated[
    make_keyed_union("family", FAMILIES, UserDensityConfig), AfterValidator(validate_applicability)
]
