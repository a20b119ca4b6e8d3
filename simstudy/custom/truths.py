"""Calling truth functions: once for a cell's fixed truth, or on each replicate's data."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from simstudy.custom.estimands import Estimand, TruthValues, parse_truth
from simstudy.custom.functions import Invocation
from simstudy.custom.plans import Truth, TruthCall
from simstudy.engine.errors import UserCodeError
from simstudy.usercode import (
    FAILED,
    BoundFunction,
    CallContext,
    CodeBundle,
    InvalidReturnValueError,
    are_results_close,
    get_parameters,
)
from simstudy.usercode.arguments import make_number_type_error
from simstudy.usercode.streams import get_generator_state, reseed_generator

# Calls that must agree where a truth without an mcse draws from a generator other than `rng`.
_RANDOM_TRUTH_CALLS = 20
# Randomized quadrature, such as SciPy's multivariate normal cdf, varies by less than both of these.
_ABSOLUTE_TOLERANCE, _RELATIVE_TOLERANCE = 1e-4, 1e-2

# A truth function's values by estimand, or the note that says why it failed.
type TruthResult = Mapping[Estimand, Truth] | str


def adapt_data_parameter(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function` in a form that takes its parameter `data` first."""
    parameters = get_parameters(function)
    first = next(iter(parameters.values()))
    if first.name == "data" and first.kind is not first.KEYWORD_ONLY:
        return function
    if "rng" in parameters:
        return lambda data, /, *, rng, **arguments: function(data=data, rng=rng, **arguments)
    return lambda data, /, **arguments: function(data=data, **arguments)


def call_truth_once(code: CodeBundle, truth: TruthCall) -> TruthValues | str:
    """Return the values of a fixed truth without checking them, or a note if it fails."""
    with CallContext(code) as context:
        values = _evaluate_truth(context, _bind_truth(context, truth, truth.call.invocation), 0)
    return _describe_failure(context) if values is FAILED else values


def compute_truth(code: CodeBundle, truth: TruthCall) -> TruthResult:
    """Call a fixed truth. If it fails, the cell gets a note, and its replicates still run.

    Raises `UserCodeError` for a random truth without an mcse, and for one that depends on whether a whole
    number is an int or a float.
    """
    invocation = truth.call.invocation
    with CallContext(code) as context:
        call = _bind_truth(context, truth, invocation)
        result = _evaluate_truth(context, call, 0)
        if result is FAILED:
            return _describe_failure(context)
        if np.isnan(result.mcse).any() and _is_random(context, call, result):
            raise UserCodeError(
                f"the truth {invocation.reference} is random but returns no mcse, so one draw "
                f"({result.values[np.isnan(result.mcse)][0]:.6g}) would stand for the true value. If it "
                'approximates a fixed value by simulation, return {"value": …, "mcse": …}. If the true value '
                "differs between replicates, draw it in `generate`, and give the truth a parameter `data`"
            )
        for name in invocation.ambiguous_arguments:
            call = _bind_truth(context, truth, invocation.with_float_argument(name))
            float_result = _evaluate_truth(context, call, 0)
            if float_result is not FAILED and not are_results_close(result.values, float_result.values):
                raise make_number_type_error(invocation.reference, name, invocation.arguments[name])
    values, errors = result.values.tolist(), np.nan_to_num(result.mcse).tolist()
    return {
        estimand: Truth(values[index], errors[index])
        if math.isfinite(values[index])
        else Truth(note=f"the truth failed: {invocation.reference.name} returned {values[index]}")
        for estimand, index in result.index_estimands().items()
    }


def select_truth(result: TruthResult, truth: TruthCall, estimand: Estimand) -> Truth:
    """Return the truth of `estimand`, or raise `UserCodeError` if the function's values have no such one."""
    if isinstance(result, str):
        return Truth(note=result)
    if estimand not in result:
        labels = ", ".join([other.label or "one number" for other in result][:5])
        raise UserCodeError(
            f"the truth {truth.call.invocation.reference} returned {labels}, where "
            f"{f'the estimand {estimand.label}' if estimand.label else 'one number'} is expected from its "
            "other cells or the store: return a vector in all cells or in none, or use a new store"
        )
    return result[estimand]


def _bind_truth(context: CallContext, truth: TruthCall, invocation: Invocation) -> BoundFunction:
    convert = partial(_parse_fixed_truth, truth.name)
    return context.bind_function(invocation.reference, truth.call.key, [0], invocation.arguments, convert)


def _parse_fixed_truth(name: str, value: Any) -> TruthValues:
    result = parse_truth(name, None, value)
    if len(result.values) == 1 and not math.isfinite(result.values[0]):
        raise InvalidReturnValueError(f"returned {result.values[0]}")
    return result


def _describe_failure(context: CallContext) -> str:
    reason = next(incident.message for incident in context.incidents if incident.kind == "error")
    return f"the truth failed: {reason}"


def _evaluate_truth(context: CallContext, call: BoundFunction, replicate: int) -> Any:
    for index in context.iterate_replicates(range(replicate, replicate + 1), check_determinism=False):
        truth = call(index)
    return truth


def _is_random(context: CallContext, call: BoundFunction, result: TruthValues) -> bool:
    """Return whether a value without an mcse was drawn from `rng`, or differs under other seeds.

    The call is repeated at least once, since some generators, such as numba's, cannot be observed.
    """
    is_exact = np.isnan(result.mcse)
    if call.stream.was_used and is_exact.all():
        return True
    call_count = _RANDOM_TRUTH_CALLS if call.stream.was_used or _used_other_generator(context, call) else 2
    magnitudes = np.abs(result.values)
    tolerances = np.maximum(
        np.minimum(_ABSOLUTE_TOLERANCE, _RELATIVE_TOLERANCE * magnitudes), 1e-9 * magnitudes
    )
    repeats = (_evaluate_truth(context, call, replicate) for replicate in range(1, call_count))
    return any(
        repeat is FAILED
        or repeat.estimands != result.estimands
        or (np.abs(repeat.values - result.values) > tolerances)[is_exact].any()
        for repeat in repeats
    )


def _used_other_generator(context: CallContext, call: BoundFunction) -> bool:
    """Return whether the last call took entropy, or advanced a shared generator from its seed."""
    for index, generator in enumerate(call.shared_generators):
        if id(generator) in context.code.loaded.used_generator_ids:
            state = get_generator_state(generator)
            reseed_generator(generator, call.stream.seed_sequence.derive_seed(index))
            if get_generator_state(generator) != state:
                return True
    return call.stream.seed_sequence.entropy_call_count > 0
