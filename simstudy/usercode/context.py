"""Calling user-defined functions so that each result depends only on its key and its replicate."""

import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Self

from simstudy.engine.errors import UserCodeError
from simstudy.engine.incidents import normalize_message
from simstudy.engine.repeats import IS_REPEAT_REQUIRED
from simstudy.engine.study import Incident
from simstudy.usercode.call import BoundFunction, CallState
from simstudy.usercode.code import CodeBundle, CodeReference
from simstudy.usercode.determinism import NONDETERMINISM_ADVICE, DeterminismCheck
from simstudy.usercode.streams import (
    BlockStream,
    ReplicateSeedSequence,
    ReplicateStream,
    get_generator_state,
    override_global_rngs,
    reseed_generator,
)

# From this batch size on, running one replicate twice is cheap enough to do in every batch.
_MIN_ALWAYS_CHECKED_SIZE = 32
# A slower replicate is repeated only where the driver requires it: once for each new estimator.
_MAX_REPEATED_SECONDS = 0.01
# The determinism check also repeats the first failure with each of this many distinct messages.
_MAX_REPEATED_FAILURES = 3


class CallContext:
    """A context manager for one batch of calls to user code.

    Parameters
    ----------
    code : CodeBundle
        The code that holds the functions.
    timeout : float, optional
        Seconds that one call may take before the process is terminated. Ignored on the driver.
    debug : bool
        Whether exceptions propagate instead of being recorded.
    in_blocks : bool
        Whether each index stands for a block of replicates, with an `rng` that suits long draws.

    Attributes
    ----------
    record_incident, discard_incidents : callable
        The methods of the batch's `IncidentLog`.

    Examples
    --------
    `iterate_replicates` yields some replicates twice, so the loop must store by index, failures too::

        with CallContext(code, timeout, debug) as context:
            generate = context.bind_function(sampler, data_key, [0], {"n": 30}, is_data_source=True)
            estimate = context.bind_function(estimator, estimator_key, [0], convert=to_finite_float)
            for replicate in context.iterate_replicates(replicates):
                data = generate(replicate)
                result = FAILED if data is FAILED else estimate(replicate, data)
                estimates[0, replicate - replicates.start] = math.nan if result is FAILED else result
        return OutputBatch({"estimate": estimates}, context.incidents)
    """

    def __init__(
        self, code: CodeBundle, timeout: float | None = None, debug: bool = False, in_blocks: bool = False
    ) -> None:
        self.code = code
        self._state = CallState(code, None if debug or code.in_driver else timeout, debug)
        self._log = self._state.log
        self.record_incident, self.discard_incidents = self._log.record_incident, self._log.discard_incidents
        self._stream_class = BlockStream if in_blocks else ReplicateStream
        self._checks: dict[BoundFunction, DeterminismCheck] = {}
        # Supplies entropy between calls.
        self._default_seed_sequence = ReplicateSeedSequence("0")

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(self.code.loaded.workspace.activate())
            stack.enter_context(override_global_rngs(self._generate_entropy))
            self._show_warning = warnings.showwarning
            warnings.showwarning = self._record_warning  # type: ignore[assignment]
            self._state.warning_filters = list(warnings.filters)
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    @property
    def incidents(self) -> list[Incident]:
        """The errors and warnings so far, ordered by replicate."""
        return self._log.list_incidents()

    def bind_function(
        self,
        reference: CodeReference,
        key: str,
        cells: Sequence[int] = (),
        arguments: Mapping[str, Any] | None = None,
        convert: Callable[[Any], Any] | None = None,
        *,
        function: Callable[..., Any] | None = None,
        is_data_source: bool = False,
        select_reproducible: Callable[[Any], Any] | None = None,
    ) -> BoundFunction:
        """Prepare a user-defined function to be called for any replicate.

        Parameters
        ----------
        reference : CodeReference
            The object to call. It receives `rng` if it has a parameter of that name.
        key : str
            A digest that identifies its random stream.
        cells : sequence of int
            The rows that its incidents belong to.
        arguments : mapping, optional
            Keyword arguments. Every call receives copies.
        convert : callable, optional
            Converts a return value, and raises `InvalidReturnValueError` for an invalid one.
        function : callable, optional
            Called instead of the referenced object, for example one of its methods.
        is_data_source : bool
            Whether it generates the data, and so may not use a fixed seed. Its inputs must be constant.
        select_reproducible : callable, optional
            Returns the part of a result that must be reproducible. By default all of it must be.

        Returns
        -------
        BoundFunction
        """
        target, stream = self.code.load_object(reference), self._stream_class(key)
        bound = BoundFunction(
            self._state, reference, function or target, stream, cells, arguments or {}, convert
        )
        self._checks[bound] = check = DeterminismCheck(bound, is_data_source, select_reproducible)
        bound.result_callback = check.record_result
        return bound

    def iterate_replicates(self, replicates: range, check_determinism: bool = True) -> Iterator[int]:
        """Yield each replicate, some of them more than once. A replicate's last result is the valid one.

        Seeding shared generators for every call is slow, so it starts once one has been seen to advance,
        and the replicates that ran without it are repeated.

        Parameters
        ----------
        replicates : range
        check_determinism : bool
            Whether to repeat the first replicate and some failed ones, in some batches, and compare.

        Raises
        ------
        UserCodeError
            If a repeated call gives another result, or a data source uses a fixed seed.
        """
        started_at = time.perf_counter()
        for subrange in (replicates[:1], replicates[1:]):
            while subrange:
                unused_generators = self._prepare_shared_generators()
                seconds = {function: function.seconds for function in self._checks}
                yield from subrange
                used_ids = {
                    id(generator)
                    for generator, state in unused_generators
                    if get_generator_state(generator) != state
                }
                if not used_ids:
                    break
                self.code.loaded.used_generator_ids |= used_ids
                for replicate in subrange:
                    self._log.discard_replicate(replicate)
                _restore_seconds(seconds)
            self._clear_result_callbacks()
        if not check_determinism or not replicates or self._state.debug:
            return
        is_cheap = time.perf_counter() - started_at < _MAX_REPEATED_SECONDS * len(replicates)
        if (self._is_check_due(len(replicates)) and is_cheap) or IS_REPEAT_REQUIRED.get():
            seconds = {function: function.seconds for function in self._checks}
            yield from self._repeat_first_replicate(replicates[0])
            yield from self._repeat_failures(replicates[1:])
            _restore_seconds(seconds)
        elif not is_cheap:
            seconds = {function: function.seconds for function in self._checks}
            yield from self._check_slow_batch(replicates)
            _restore_seconds(seconds)

    def _check_slow_batch(self, replicates: range) -> Iterator[int]:
        """Make only the checks that cost nothing in most batches: for a fixed seed, and of a new error."""
        for function, check in self._checks.items():
            if self.code.loaded.batch_counts[function.reference] == 1:
                self._prepare_shared_generators()
                check.check_fixed_seed(replicates[0])
        messages = {normalize_message(item.message) for item in self.incidents if item.kind == "error"}
        if not messages <= self.code.loaded.repeated_errors:
            self.code.loaded.repeated_errors |= messages
            yield from self._repeat_failures(replicates)

    def _clear_result_callbacks(self) -> None:
        for function in self._checks:
            function.result_callback = None

    def _prepare_shared_generators(self) -> list[tuple[Any, Any]]:
        """Have the used generators seeded for every call. Return each unused one with its state."""
        used_ids = self.code.loaded.used_generator_ids
        unused: dict[int, Any] = {}
        for function in self._checks:
            function.set_seeded_generators(used_ids)
            unused |= {
                id(shared): shared for shared in function.shared_generators if id(shared) not in used_ids
            }
        for generator in unused.values():
            # A new state, so that code which sets a fixed seed is seen to change it.
            reseed_generator(generator, self._default_seed_sequence.generate_entropy())
        return [(generator, get_generator_state(generator)) for generator in unused.values()]

    def _is_check_due(self, batch_size: int) -> bool:
        """Count this batch. A small one is checked if it is a function's 1st, 2nd, 4th, 8th and so on."""
        batch_counts = self.code.loaded.batch_counts
        references = {function.reference for function in self._checks}
        batch_counts.update(references)
        is_power_of_two = any(batch_counts[reference].bit_count() == 1 for reference in references)
        return batch_size >= _MIN_ALWAYS_CHECKED_SIZE or is_power_of_two

    def _repeat_first_replicate(self, replicate: int) -> Iterator[int]:
        """Run the batch's first replicate again, which reveals state kept between calls."""
        self._prepare_shared_generators()
        self._log.discard_replicate(replicate)
        for function, check in self._checks.items():
            check.check_fixed_seed(replicate)
            function.result_callback = check.compare_result
        yield replicate
        self._clear_result_callbacks()

    def _repeat_failures(self, replicates: range) -> Iterator[int]:
        """Run failed replicates again, so that a transient error is not stored as the method's failure."""
        first_failures: dict[str, int] = {}
        for incident in self.incidents:
            if incident.kind == "error" and incident.replicate in replicates:
                first_failures.setdefault(normalize_message(incident.message), incident.replicate)
        for replicate in sorted(set(first_failures.values()))[:_MAX_REPEATED_FAILURES]:
            errors = self._log.get_errors(replicate)
            self._log.discard_replicate(replicate)
            yield replicate
            for cell in errors.keys() - self._log.get_errors(replicate).keys():
                raise UserCodeError(
                    f"a function failed in one call for replicate {replicate} and completed in another, "
                    f"{NONDETERMINISM_ADVICE}. The error was:\n"
                    + (errors[cell].traceback or errors[cell].message).rstrip()
                )

    def _generate_entropy(self, bit_count: int) -> int:
        active_call = self._state.active_call
        return (active_call[0] if active_call else self._default_seed_sequence).generate_entropy()

    def _record_warning(
        self, message: Any, category: type[Warning], filename: str, lineno: int, *_: Any
    ) -> None:
        active_call, redact_message = self._state.active_call, self.code.loaded.workspace.redact_message
        if active_call is None or self._state.debug:
            self._show_warning(message, category, filename, lineno)
        if active_call is not None:
            seed_sequence, cells = active_call
            text = redact_message(f"{category.__name__}: {message}")
            traceback = redact_message(warnings.formatwarning(message, category, filename, lineno))
            self.record_incident(cells, seed_sequence.replicate, "warning", text, traceback)


def _restore_seconds(seconds: Mapping[BoundFunction, float]) -> None:
    """Reset the functions' timers, so that a repeated replicate counts once."""
    for function, value in seconds.items():
        function.seconds = value
