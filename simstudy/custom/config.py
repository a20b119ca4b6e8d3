"""The config of a custom study."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    GetJsonSchemaHandler,
    Tag,
    ValidationInfo,
    field_validator,
    model_validator,
)

from simstudy.catalog.reserved_names import is_reserved_axis_name
from simstudy.custom.scenarios import is_scenario_table, read_scenario_table
from simstudy.engine.config import StudyConfig
from simstudy.engine.config.fields import ConfigModel, Name, OneOrMore, Positive, Real, bounded_int
from simstudy.engine.config.shared import Text
from simstudy.engine.config.supplied import get_supplied, to_config_data
from simstudy.engine.hashing import is_pandas_object
from simstudy.engine.metrics.inference import STANDARD_OUTPUTS
from simstudy.usercode.arguments import Argument, Option, expand_sweep, restore_options, validate_sweep
from simstudy.usercode.code import CodeReferenceField
from simstudy.usercode.code.reference import is_reference
from simstudy.usercode.metrics import Metrics

DEFAULT_BLOCK_SIZE = 1024
MAX_FACTORS = 24


def _check_parameter(name: str) -> str:
    if not name.isidentifier():
        raise ValueError("is passed to functions by name, so it must be letters, digits and underscores")
    if name in ("rng", "replicates"):
        raise ValueError(f"{name} is a parameter that simstudy supplies: choose another name")
    return name


def _check_factor(name: str) -> str:
    if is_reserved_axis_name(name):
        raise ValueError(f"{name} is a reserved name in the dataset: use another, such as {name}_")
    return name


def _check_estimand(name: str) -> str:
    if name in STANDARD_OUTPUTS:
        raise ValueError(f"{name} is the name of an output: give the estimand another name")
    return name


def _check_level(level: float) -> float:
    if not 0 < level < 1:
        raise ValueError(f"should be between 0 and 1, such as 0.95, not {level:g}")
    return level


Parameter = Annotated[str, AfterValidator(_check_parameter)]
Scenario = Annotated[
    dict[Parameter, Argument], BeforeValidator(lambda value: {} if value is None else get_supplied(value))
]
Factors = Annotated[
    dict[
        Annotated[Parameter, AfterValidator(_check_factor)],
        Annotated[OneOrMore[Argument], BeforeValidator(expand_sweep), AfterValidator(validate_sweep)],
    ],
    Field(max_length=MAX_FACTORS),
    BeforeValidator(get_supplied),
]


class Estimator(ConfigModel):
    """A function of the data, or of the step `input`. Further keys are passed to it; a list is a sweep."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Option]

    use: CodeReferenceField
    display_name: Text | None = Field(None, description="Replaces its name in tables and plots.")

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, entry: Any) -> Any:
        if isinstance(entry, str) or callable(entry):
            return {"use": entry}
        return restore_options(entry, cls.model_fields)

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        """Accept the shorthand `file.py:name` too."""
        return {"anyOf": [handler(schema), {"type": "string"}]}


class SimulatedTruth(ConfigModel):
    """A truth that was simulated elsewhere, with its standard error."""

    value: Real
    mcse: Annotated[Real, Field(ge=0)]


def _get_truth_tag(truth: Any) -> str:
    if isinstance(truth, SimulatedTruth) or (isinstance(truth, Mapping) and "mcse" in truth):
        return "<simulated>"
    if isinstance(truth, Mapping):
        return "<estimands>"
    if isinstance(truth, list):
        return "<vector>"
    return "<function>" if is_reference(truth) else "<number>"


def _get_estimand_truth_tag(truth: Any) -> str:
    lacks_mcse = isinstance(truth, Mapping) and set(truth) == {"value"}
    return "<simulated>" if lacks_mcse else _get_truth_tag(truth)


def _restore_series(truth: Any) -> Any:
    """Convert a supplied truth to plain data. A Series becomes a mapping, or a list if it has no labels."""
    if is_pandas_object(truth) and truth.ndim == 1:
        if truth.index.has_duplicates:
            raise ValueError(f"the Series has the label {truth.index[truth.index.duplicated()][0]} twice")
        return (
            truth.tolist()
            if truth.index.tolist() == list(range(len(truth)))
            else to_config_data(truth.to_dict())
        )
    if isinstance(truth, Mapping):
        return {
            key: _restore_series(value) for key, value in to_config_data(get_supplied(truth)).supplied.items()
        }
    return to_config_data(truth)


_Number = Annotated[Real | None, Tag("<number>")]
_Function = Annotated[CodeReferenceField, Tag("<function>")]
_Simulated = Annotated[SimulatedTruth, Tag("<simulated>")]
_Vector = Annotated[list[Real], Field(min_length=1), Tag("<vector>")]
_LabelledVector = Annotated[dict[str, Real], Field(min_length=1), Tag("<estimands>")]
Truth = Annotated[
    _Number | _Function | _Simulated | _Vector | _LabelledVector,
    Discriminator(_get_estimand_truth_tag),
]
_Estimands = Annotated[
    dict[Annotated[Name, AfterValidator(_check_estimand)], Truth], Field(min_length=1), Tag("<estimands>")
]


def _get_supplied_field(info: ValidationInfo, value: Any) -> Any:
    """Return a top-level value as the user supplied it, since plain data does not show a pandas object."""
    return get_supplied(info.context.data).get(info.field_name, value) if info.context else value


class CustomConfig(StudyConfig):
    """A study of user-defined functions."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    factors: Factors = Field({}, description="Crossed with each other and with the scenarios.")
    scenarios: dict[Name, Scenario] = Field(
        {}, description="Named sets of further arguments; or a CSV file, or a list, of rows."
    )
    generate: CodeReferenceField = Field(description="draw(rng, <factors>) returns one replicate's data.")
    truth: Annotated[
        _Number | _Function | _Simulated | _Vector | _Estimands, Discriminator(_get_truth_tag)
    ] = Field(
        None,
        description="A number, a vector, a function of the factors or `data`, or a mapping of these.",
    )
    level: Annotated[Real, AfterValidator(_check_level)] = Field(0.95, description="Of intervals and tests.")
    null_value: Annotated[
        _Number | Annotated[dict[Name, Real], Tag("<estimands>")],
        Discriminator(lambda value: "<estimands>" if isinstance(value, Mapping) else "<number>"),
    ] = Field(None, description="What a test without a p-value rejects; or one for each estimand.")
    files: OneOrMore[Text] = Field([], description="Data that the code reads: hashed, and sent to workers.")
    steps: dict[Name, Estimator] = Field(
        {}, description="Computed once a replicate, for all that name them as `input`."
    )
    estimators: dict[Name, Estimator] = Field(min_length=1)
    baseline: Text | None = Field(None, description="For relative_precision. Default: the first estimator.")
    metrics: Metrics = Field(["bias", "variance", "mse"])
    vectorized: Annotated[
        Annotated[bool, Field(strict=True), Tag("<switch>")]
        | Annotated[int, *bounded_int(2, 1 << 20), Tag("<block>")],
        Discriminator(lambda value: "<switch>" if isinstance(value, bool) else "<block>"),
    ] = Field(
        False, description=f"Pass the functions blocks of this many replicates; true is {DEFAULT_BLOCK_SIZE}."
    )
    timeout: Annotated[Positive, Field(le=1e8)] | None = Field(
        None, description="Seconds that one call may take."
    )

    @model_validator(mode="before")
    @classmethod
    def _set_default_metrics(cls, data: Any) -> Any:
        if isinstance(data, Mapping) and data.get("truth") is None:
            return {"metrics": ["variance", "rejection_rate"], **data}
        return data

    @field_validator(
        "scenarios", mode="before", json_schema_input_type=dict[Name, Scenario] | list[Scenario] | str
    )
    @classmethod
    def _read_scenario_table(cls, scenarios: Any, info: ValidationInfo) -> Any:
        table = _get_supplied_field(info, scenarios)
        if not is_scenario_table(table):
            return scenarios
        return read_scenario_table(table, info.context.directory if info.context else Path())

    @field_validator("truth", mode="before")
    @classmethod
    def _convert_series(cls, truth: Any, info: ValidationInfo) -> Any:
        return _restore_series(_get_supplied_field(info, truth))

    @property
    def block_size(self) -> int | None:
        """The number of replicates in one call, or None unless the study is vectorized."""
        return DEFAULT_BLOCK_SIZE if self.vectorized is True else self.vectorized or None

    @property
    def truths(self) -> dict[str, Any]:
        """The truths by name, which is "" if the study names none."""
        return self.truth if isinstance(self.truth, dict) else {"": self.truth}

    def get_null_value(self, label: str, name: str) -> float:
        """Return the null value of the estimand `label`, or else of its vector `name`, or else NaN."""
        null = self.null_value
        if isinstance(null, dict):
            null = null.get(label, null.get(name))
        return math.nan if null is None else null
