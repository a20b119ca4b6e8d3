"""User-defined estimators: `function(sample, points)` or, with `reach`, `function(distances)`."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from simstudy.density.estimators.base import Estimator, Outputs, Pilots
from simstudy.density.estimators.knn import KnnEstimator
from simstudy.density.estimators.specs import EstimatorSpec
from simstudy.density.estimators.user_outputs import DensityOutputParser
from simstudy.density.neighbours import NeighbourQuery, Neighbours
from simstudy.density.sample import Sample
from simstudy.density.selectors.base import CellContext
from simstudy.engine.errors import UserCodeError, format_suggestion
from simstudy.engine.hashing import compute_digest
from simstudy.usercode import (
    FAILED,
    CallContext,
    CodeBundle,
    CodeReference,
    Signature,
    are_results_close,
    describe_types,
    parse_argument,
)
from simstudy.usercode.arguments import coerce_numbers, make_number_type_error
from simstudy.usercode.returns import select_reproducible_outputs

_SIZE_NAMES = {"n": "sample size", "p": "dimension"}


@dataclass(frozen=True, kw_only=True)
class UserEstimatorSpec(EstimatorSpec):
    reference: CodeReference
    stream_name: str
    # The options as the function receives them, and as JSON without the function's defaults.
    options: dict[str, Any]
    option_definitions: dict[str, Any]
    # Which of n and p the function has as parameters.
    size_parameters: tuple[str, ...]
    # The options that are written as floats and arrive as ints.
    ambiguous_options: tuple[str, ...]
    # The dataset's variables, after which an output cannot be named.
    used_names: frozenset[str]

    @classmethod
    def from_options(
        cls, options: dict[str, Any], code: CodeBundle, used_names: frozenset[str]
    ) -> UserEstimatorSpec:
        """Build the spec for one combination of an entry's options."""
        reference, query_options = options["use"], options["reach"] or ()
        signature = Signature.from_function(code.load_object(reference), takes_data=True)
        arguments = {
            key: parse_argument(value)
            for key, value in options.items()
            if key not in ("use", "reach", "norm")
        }
        parameter, value = next((item for item in query_options if item[1] is not None), ("", None))
        return cls(
            reference=reference,
            stream_name=code.get_stream_name(reference),
            norm=options["norm"],
            options=signature.bind(arguments, include_all=True),
            option_definitions=signature.select_arguments(arguments, include_all=True),
            size_parameters=tuple(name for name in "np" if name in signature.named and name not in arguments),
            ambiguous_options=tuple(signature.list_ambiguous_options(arguments)),
            smoothing_parameter=parameter,
            smoothing_value=value,
            used_names=used_names,
        )

    @property
    def definition(self) -> dict[str, Any]:
        return {"use": self.stream_name, "options": self.option_definitions, **super().definition}

    @property
    def references(self) -> list[CodeReference]:
        return [self.reference]

    @property
    def argument_types(self) -> Mapping[str, Any]:
        return describe_types(self.options)

    def find_problems(
        self, code: CodeBundle, sizes: Mapping[str, Sequence[int]]
    ) -> Iterator[tuple[str, str]]:
        function, takes_distances = code.load_object(self.reference), bool(self.smoothing_parameter)
        signature = Signature.from_function(function, takes_data=True)
        inputs = "(distances)" if takes_distances else "(sample, points), or with `reach` of (distances)"
        named = list(signature.named)[0 if takes_distances else 1 :]
        if not callable(function) or not (takes_distances or signature.named or signature.accepts_kwargs):
            yield "use", f"{self.reference} should be a function of {inputs}"
        for name in self.options.keys() - set(self.options if signature.accepts_kwargs else named):
            yield name, f"{self.reference} takes no option {name}; {format_suggestion(name, named)}"
        for name in set(signature.required).intersection(named) - {*self.options, *self.size_parameters}:
            yield "use", f"{self.reference} requires the option {name}, which the config does not set"
        for name in filter(signature.has_default, self.size_parameters):
            default = signature.named[name].default
            if default is not None and list(sizes[name]) != [default]:
                yield (
                    "use",
                    f"{self.reference} has the default {name}={default!r}, and {name} is also the study's "
                    f"{_SIZE_NAMES[name]}: remove that default to receive the {_SIZE_NAMES[name]}, or "
                    f"keep it with the option `{name}: {default}` in this estimator's entry",
                )

    def resolve_for_cell(self, n: int, p: int, context: CellContext) -> Estimator:
        query = None
        if self.smoothing_parameter == "radius":
            query = NeighbourQuery(squared_radius=self.smoothing_value**2)
        elif self.smoothing_parameter:
            query = (
                KnnEstimator(n=n, p=p).with_smoothing(self.smoothing_parameter, self.smoothing_value).query
            )
        arguments = self.options | {name: {"n": n, "p": p}[name] for name in self.size_parameters}
        key = compute_digest(self.definition)
        return UserEstimator(
            self.reference,
            key,
            arguments,
            query,
            repr(describe_types(arguments)),
            self.ambiguous_options,
            self.used_names,
        )


@dataclass(frozen=True)
class UserEstimator(Estimator):
    """A reference to the function, which `bind_cells` loads on the worker."""

    reference: CodeReference
    # Addresses the function's random numbers.
    key: str
    arguments: dict[str, Any] = field(compare=False)
    neighbour_query: NeighbourQuery | None
    # Distinguishes estimators whose options differ only in type, and which therefore have the same key.
    argument_types: str
    ambiguous_options: tuple[str, ...]
    used_names: frozenset[str]

    @property
    def runs_user_code(self) -> bool:
        return True

    @property
    def query(self) -> NeighbourQuery | None:
        return self.neighbour_query

    @property
    def shares_calls(self) -> bool:
        return self.query is None

    def bind_cells(
        self, context: CallContext | None, key: str, rows: list[int]
    ) -> Callable[[int], Estimator]:
        assert context
        convert = DensityOutputParser(self.used_names, takes_points=self.query is None).parse_outputs
        stream_key = compute_digest(key, self.key)
        function = context.bind_function(
            self.reference,
            stream_key,
            rows,
            self.arguments,
            convert,
            select_reproducible=select_reproducible_outputs,
        )
        float_callers = {}
        for name in self.ambiguous_options:
            arguments = self.arguments | {name: coerce_numbers(self.arguments[name], as_float=True)}
            variant = context.bind_function(self.reference, stream_key, [], arguments, convert)
            float_callers[name] = variant.make_unchecked_caller([])

        def validate_number_types(*inputs: np.ndarray) -> None:
            """Raise UserCodeError if replicate 0 changes when an ambiguous option is passed as a float."""
            for name, call_with_float in float_callers.items():
                as_float = call_with_float(0, *map(np.copy, inputs))
                as_int = function.make_unchecked_caller([])(0, *map(np.copy, inputs))
                if not are_results_close(*map(select_reproducible_outputs, (as_int, as_float))):
                    raise make_number_type_error(self.reference, name, self.arguments[name])

        if query := self.query:
            return lambda replicate: _DistanceFunctionEstimator(
                function, replicate, rows, query, validate_number_types
            )
        return lambda replicate: _SampleFunctionEstimator(
            function, replicate, rows, context, validate_number_types
        )


@dataclass
class _DistanceFunctionEstimator(Estimator):
    """One replicate's calls of `function(distances)`."""

    function: Any
    replicate: int
    rows: list[int]
    neighbour_query: NeighbourQuery
    validate_number_types: Callable[..., None]

    def _map_rows(self, call: Callable[..., Any], neighbours: Neighbours) -> list[Outputs]:
        if count := self.neighbour_query.count:
            rows, counts = neighbours.find_nearest(count), np.full(len(neighbours), count)
        else:
            rows, counts = neighbours.find_within(
                np.full(len(neighbours), self.neighbour_query.squared_radius)
            )
        distances = (np.sqrt(np.sort(row[:length])) for row, length in zip(rows, counts, strict=True))
        if self.replicate == 0 and len(rows):
            self.validate_number_types(np.sqrt(np.sort(rows[0][: counts[0]])))
        results = (call(self.replicate, row) for row in distances)
        return [{"estimate": math.nan} if result is FAILED else result for result in results]

    def compute_outputs(self, neighbours: Neighbours) -> Outputs:
        # Cells do not share calls, so there is one row.
        [outputs] = self._map_rows(self.function.call_without_copy, neighbours)
        return outputs

    def estimate_pointwise(
        self, sample: Sample, points: np.ndarray, norms: np.ndarray, search_count: int
    ) -> Outputs:
        outputs: Outputs = {}

        def record_outputs(neighbours: Neighbours) -> np.ndarray:
            outputs.update(self.compute_outputs(neighbours))
            return np.array([outputs["estimate"]])

        sample.map_neighbours(record_outputs, points, norms, search_count, sort=True)
        return outputs

    def estimate_globally(
        self, sample: Sample, points: np.ndarray, norms: np.ndarray, pilots: Pilots
    ) -> Outputs:
        # There is one call per point, and the determinism check takes one result per replicate.
        call = self.function.make_unchecked_caller(self.rows)
        estimates = sample.map_neighbours(
            lambda rows: np.array([outputs["estimate"] for outputs in self._map_rows(call, rows)]),
            points,
            norms,
        )
        self.function.check_result(estimates)
        return {"estimate": estimates}


@dataclass
class _SampleFunctionEstimator(Estimator):
    """One replicate's calls of `function(sample, points)`."""

    function: Any
    replicate: int
    rows: list[int]
    context: CallContext
    validate_number_types: Callable[..., None]

    def _call_function(self, sample: Sample, points: np.ndarray, rows: list[int] | None = None) -> Outputs:
        """Return the outputs at `points`. An extra call passes the `rows` that receive its incidents."""
        if self.replicate == 0 and rows is None:
            self.validate_number_types(sample.columns.T, points)
        call = self.function.call_without_copy if rows is None else self.function.make_unchecked_caller(rows)
        outputs = call(self.replicate, sample.columns.T.copy(), points.copy())
        if outputs is not FAILED:
            if len(estimates := outputs["estimate"]) == len(points):
                return dict(outputs)
            name = self.function.reference.name
            message = f"{name} returned {len(estimates)} numbers for {len(points)} points"
            self.context.record_incident(
                self.rows if rows is None else rows, self.replicate, "error", message
            )
        return {"estimate": np.full(len(points), math.nan)}

    def estimate_globally(
        self, sample: Sample, points: np.ndarray, norms: np.ndarray, pilots: Pilots
    ) -> Outputs:
        outputs = self._call_function(sample, points)
        # A value for each node, like the estimate, has no single value to store.
        return {name: value for name, value in outputs.items() if name == "estimate" or np.ndim(value) == 0}

    def estimate_pointwise(
        self, sample: Sample, points: np.ndarray, norms: np.ndarray, search_count: int
    ) -> Outputs:
        """Make one call for all points, and verify that this equals a separate call for each."""
        outputs = self._call_function(sample, points)
        if len(points) == 1:
            return outputs
        outputs = {name: np.full(len(points), value) for name, value in outputs.items()}
        estimates = outputs["estimate"]
        if not np.isfinite(estimates).any():
            self.context.discard_incidents(self.rows, self.replicate)
        for index in np.flatnonzero(~np.isfinite(estimates)):
            for name, value in self._call_function(sample, points[[index]], [self.rows[index]]).items():
                outputs.setdefault(name, np.full(len(points), math.nan))[[index]] = value
        if self.replicate == 0 and not are_results_close(
            estimates[-1:], self._call_function(sample, points[-1:], [])["estimate"]
        ):
            raise UserCodeError(
                f"{self.function.reference} returns a different value at {points[-1].tolist()} when called "
                "with that point alone, so its results would depend on the other points of the study"
            )
        return outputs
