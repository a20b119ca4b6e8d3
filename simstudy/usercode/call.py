"""Calling one user-defined function: its random stream, its inputs, and its errors."""

import inspect
import signal
import warnings
from annotationlib import Format
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from typing import Any

from simstudy.engine.errors import UserCodeError
from simstudy.engine.resources import is_resource_error
from simstudy.usercode.code import CodeBundle, CodeReference
from simstudy.usercode.incident_log import IncidentLog
from simstudy.usercode.streams import (
    GLOBAL_GENERATORS,
    ReplicateSeedSequence,
    ReplicateStream,
    reseed_generator,
)
from simstudy.usercode.values import IMMUTABLE_TYPES, InvalidReturnValueError, copy_value, to_float_array

# The result of a call whose error has been recorded.
FAILED: Any = object()


def get_parameters(function: Any) -> Mapping[str, inspect.Parameter]:
    """Return a function's parameters by name; none for a built-in function without a signature."""
    try:
        return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters
    except ValueError, TypeError:
        return {}


def call_pure_function(
    code: CodeBundle,
    name: str,
    function: Callable[..., Any],
    *inputs: Any,
    shape: tuple[int, ...] | None = None,
) -> Any:
    """Call a function that draws no random numbers and whose failure stops the study.

    With `shape`, the result is converted to a float array. Raises `UserCodeError`, starting with `name`.
    """
    workspace = code.loaded.workspace
    try:
        result = workspace.run_in_context(function, *inputs)
        return result if shape is None else to_float_array(result, shape)
    except InvalidReturnValueError as error:
        raise UserCodeError(f"{name} {error}") from None
    except Exception as error:
        message, traceback = workspace.format_exception(error)
        raise UserCodeError(f"{name} raised {message}\n{traceback.rstrip()}") from None


# What a typo raises. Subclasses, such as UnboundLocalError, often depend on the data.
_CODE_ERRORS = {NameError, AttributeError, TypeError, KeyError, ImportError, ModuleNotFoundError}


@dataclass(slots=True)
class CallState:
    """The state that the functions of one `CallContext` share."""

    code: CodeBundle
    timeout: float | None
    debug: bool
    log: IncidentLog = field(default_factory=IncidentLog)
    # Restored after any call that changes them.
    warning_filters: list[Any] = field(default_factory=list)
    # The seed sequence of the call in progress, and the rows that its incidents belong to.
    active_call: tuple[ReplicateSeedSequence, Sequence[int]] | None = None


class BoundFunction:
    """A user-defined function with its arguments and random stream, made by `CallContext.bind_function`.

    `function(replicate, *inputs)` passes copies of `inputs`, and returns the converted result, or `FAILED`
    after recording the error. It raises `CopyError`, before the call, if an input cannot be copied.

    Attributes
    ----------
    call_without_copy : callable
        The same call, for inputs that the caller has already copied.
    cells : sequence of int
        The rows that its incidents belong to.
    seconds : float
        Total time spent in the function.
    """

    def __init__(
        self,
        state: CallState,
        reference: CodeReference,
        function: Callable[..., Any],
        stream: ReplicateStream,
        cells: Sequence[int],
        arguments: Mapping[str, Any],
        convert: Callable[[Any], Any] | None,
    ) -> None:
        self.reference, self.cells, self.stream = reference, cells, stream
        self.seconds = 0.0
        self.dependencies = state.code.loaded.dependencies[reference]
        generators = (*GLOBAL_GENERATORS, *self.dependencies.generators)
        self.shared_generators = list({id(generator): generator for generator in generators}.values())
        # Receives each result and its inputs. The context sets it during its determinism check.
        self.result_callback: Callable[[Any, tuple[Any, ...]], None] | None = None
        self._state, self._convert = state, convert
        self._takes_rng = "rng" in get_parameters(function)
        self._function = _apply_arguments(function, arguments, stream.rng)
        self._mutable_arguments = {
            name: value for name, value in arguments.items() if type(value) not in IMMUTABLE_TYPES
        }
        self.set_seeded_generators(())
        self.call_without_copy = self._make_caller(cells, is_checked=True)

    def __call__(self, replicate: int, *inputs: Any) -> Any:
        return self.call_without_copy(replicate, *map(copy_value, inputs))

    def make_unchecked_caller(self, cells: Sequence[int]) -> Callable[..., Any]:
        """Return a `call_without_copy` for further calls in one replicate, whose incidents go to `cells`.

        The determinism check compares one result for each replicate, so it ignores these calls.
        """
        return self._make_caller(cells, is_checked=False)

    def check_result(self, result: Any) -> None:
        """Submit a replicate's result, combined from unchecked calls, to the determinism check."""
        if self.result_callback:
            self.result_callback(result, ())

    def set_seeded_generators(self, generator_ids: Collection[int]) -> None:
        """Choose, by id, the shared generators that are seeded before every call."""
        self._seeded_generators = [
            (index, generator)
            for index, generator in enumerate(self.shared_generators)
            if id(generator) in generator_ids
        ]
        needs_isolation = self._seeded_generators or self._mutable_arguments or self._state.timeout
        self._target = self._call_with_isolation if needs_isolation else self._function

    def seed_shared_generators(self) -> None:
        """Seed those generators for the seed sequence's current replicate."""
        for index, generator in self._seeded_generators:
            reseed_generator(generator, self.stream.seed_sequence.derive_seed(index))

    def _make_caller(self, cells: Sequence[int], is_checked: bool) -> Callable[..., Any]:
        """Return a closure: a cheap replicate takes 5 µs, so attribute lookups are a measurable cost."""
        state, seed_sequence, convert = self._state, self.stream.seed_sequence, self._convert
        reset_to_replicate = self.stream.reset_to_replicate if self._takes_rng else None
        copy_context = state.code.loaded.workspace.context.copy
        active_call = (seed_sequence, cells)

        def call_function(replicate: int, *inputs: Any) -> Any:
            seed_sequence.replicate = replicate
            seed_sequence.entropy_call_count = 0
            if reset_to_replicate:
                reset_to_replicate(replicate)
            state.active_call = active_call
            start_time = perf_counter()
            try:
                # In a copy of the context, so that `np.seterr` lasts for this call alone.
                if not inputs:
                    result = copy_context().run(self._target)
                elif len(inputs) == 1:
                    result = copy_context().run(self._target, inputs[0])
                else:
                    result = copy_context().run(self._target, *inputs)
                self.seconds += perf_counter() - start_time
                if convert:
                    result = convert(result)
            except (Exception, SystemExit) as error:
                if not isinstance(error, InvalidReturnValueError):
                    self.seconds += perf_counter() - start_time
                self._record_error(cells, replicate, error)
                result = FAILED
            state.active_call = None
            if warnings.filters != state.warning_filters:
                warnings.resetwarnings()
                warnings.filters[:] = state.warning_filters  # type: ignore[index]
            if self.result_callback and is_checked:
                self.result_callback(result, inputs)
            return result

        return call_function

    def _call_with_isolation(self, *inputs: Any) -> Any:
        """Call the function with seeded shared generators, copies of mutable arguments, and the timeout."""
        self.seed_shared_generators()
        arguments = copy_value(self._mutable_arguments) if self._mutable_arguments else {}
        if not self._state.timeout:
            return self._function(*inputs, **arguments)
        # SIGALRM's default action ends the process, even inside compiled code.
        signal.setitimer(signal.ITIMER_REAL, self._state.timeout)
        try:
            return self._function(*inputs, **arguments)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    def _record_error(self, cells: Sequence[int], replicate: int, error: BaseException) -> None:
        state = self._state
        if isinstance(error, InvalidReturnValueError):
            error.args = (f"{self.reference.name} {error}",)
        # On a worker, an exhausted resource is retried in a new process. It is not the method's failure.
        if state.debug or (is_resource_error(error) and not state.code.in_driver):
            raise error
        if isinstance(error, InvalidReturnValueError):
            message, traceback = str(error), ""
        else:
            message, traceback = state.code.loaded.workspace.format_exception(error)
        state.log.record_incident(cells, replicate, "error", message, traceback, type(error) in _CODE_ERRORS)


def _apply_arguments(function: Any, arguments: Mapping[str, Any], rng: Any) -> Any:
    """Return `function` with `arguments` and `rng` applied. Leading ones go by position, which is faster."""
    parameters = get_parameters(function)
    keywords = {**arguments, "rng": rng} if "rng" in parameters else dict(arguments)
    positional = []
    for name, parameter in parameters.items():
        is_constant = name in keywords and (name == "rng" or type(keywords[name]) in IMMUTABLE_TYPES)
        is_positional = parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
        if not (is_constant and is_positional):
            break
        positional.append(keywords.pop(name))
    return partial(function, *positional, **keywords) if positional or keywords else function
