"""User-defined densities and kernels.

These objects store only references, so that plans stay small. `use_code_bundle` supplies the code.
"""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from simstudy.density.distributions.base import ROUNDING_TOLERANCE
from simstudy.density.distributions.consistency import (
    compare_pdf_with_sampler,
    describe_mismatch,
    find_hessian_mismatch,
)
from simstudy.density.distributions.numerical import NumericalDensity
from simstudy.density.kernels import Kernel
from simstudy.density.norms import Curvature
from simstudy.engine.errors import Refusal, UserCodeError
from simstudy.engine.hashing import compute_digest
from simstudy.engine.labels import format_label
from simstudy.usercode import (
    FAILED,
    CallContext,
    CodeBundle,
    CodeReference,
    InvalidReturnValueError,
    Signature,
    are_results_close,
    call_pure_function,
    copy_value,
    describe_types,
    get_parameters,
    to_float_array,
)
from simstudy.usercode.arguments import coerce_numbers, make_number_type_error

CHECKED_POINT_COUNT = 128

_CODE: ContextVar[CodeBundle] = ContextVar("code")


@contextmanager
def use_code_bundle(code: CodeBundle) -> Iterator[None]:
    token = _CODE.set(code)
    try:
        yield
    finally:
        _CODE.reset(token)


def _call_pure(
    name: str, function: Callable[..., Any], *inputs: Any, shape: tuple[int, ...] | None = None
) -> Any:
    """Call a deterministic function on which every replicate depends. A failure stops the study."""
    return call_pure_function(_CODE.get(), name, function, *inputs, shape=shape)


class UserDensity(NumericalDensity):
    def __init__(self, p: int, reference: CodeReference, options: dict[str, Any]) -> None:
        code = _CODE.get()
        self.p, self.reference, self._name = p, reference, code.get_stream_name(reference)
        self._version = compute_digest(code.compute_digests(reference), code.files)
        target = code.load_object(reference)
        self._is_factory = isinstance(target, type) or not hasattr(target, "pdf")
        if options and not self._is_factory:
            raise UserCodeError(
                f"{reference} is an object, so it takes no options: name a class or a function"
            )
        signature = Signature.from_function(target) if self._is_factory else Signature({}, False)
        default = signature.named["p"].default if "p" in signature.named else None
        if isinstance(default, float) and not default.is_integer() and "p" not in options:
            raise UserCodeError(
                f"{reference} has the default p={default}, and p is also the study's dimension: remove that "
                f"default to receive the dimension, or keep it with the option `p: {default}` in this entry"
            )
        self._arguments = signature.bind({"p": p}) | signature.bind(options, include_all=True)
        self._argument_definitions = signature.select_arguments(options, include_all=True)
        self._ambiguous_arguments = signature.list_ambiguous_options(options)
        # What `definition` omits: the options' types, and an option `p`, whose key the dimension takes.
        self.argument_types = describe_types(options) | (
            {"p": format_label(options["p"])} if "p" in options else {}
        )

    @property
    def definition(self) -> dict[str, Any]:
        return {"use": self._name, **self._argument_definitions, "p": self.p}

    @property
    def identity(self) -> str:
        return self.fingerprint + compute_digest(self._version, self.argument_types)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("_distribution", "_pilot")}

    @cached_property
    def _distribution(self) -> Any:
        distribution = _CODE.get().load_object(self.reference)
        if self._is_factory:
            distribution = _call_pure(
                str(self.reference), partial(distribution, **copy_value(self._arguments))
            )
        if not (
            hasattr(distribution, "pdf") and (hasattr(distribution, "sample") or hasattr(distribution, "rvs"))
        ):
            raise UserCodeError(
                f"{self.reference} should be, or return, an object with sample(rng, n) and pdf(x)"
            )
        return distribution

    @property
    def _density_method(self) -> str:
        return "logpdf" if hasattr(self._distribution, "logpdf") else "pdf"

    def evaluate_log_density(self, x: np.ndarray) -> np.ndarray:
        return self._evaluate_log_density(self._density_method, x)

    def _evaluate_log_density(self, method: str, x: np.ndarray, by_row: bool = False) -> np.ndarray:
        function = getattr(self._distribution, method)
        if by_row:
            function = partial(_evaluate_by_row, function)
        values = _call_pure(f"{self.reference}'s {method}", function, x.copy(), shape=(len(x),))
        with np.errstate(all="ignore"):
            return np.asarray(values if method == "logpdf" else np.log(values))

    def _probe_log_density(self, x: np.ndarray) -> np.ndarray:
        """Return log f, with NaN for rows on which the function raises, as it may outside the support."""
        try:
            return self.evaluate_log_density(x)
        except Refusal:
            return self._evaluate_log_density(self._density_method, x, by_row=True)

    def compute_curvature(self, x: np.ndarray) -> Curvature:
        if not hasattr(self._distribution, "hessian"):
            return super().compute_curvature(x)
        hessian = _call_pure(
            f"{self.reference}'s hessian",
            self._distribution.hessian,
            x.copy(),
            shape=(len(x), self.p, self.p),
        )
        relative = hessian / np.exp(self.evaluate_log_density(x))[:, None, None]
        return Curvature(
            relative, ROUNDING_TOLERANCE * (np.abs(relative) + 1 / np.outer(self._spread, self._spread))
        )

    def bind_sampler(
        self, context: CallContext, key: str, n: int, cells: Sequence[int]
    ) -> Callable[[int], Any]:
        """Return a function from a replicate number to its sample, of shape (p, n), or FAILED."""
        distribution = self._distribution
        sampler = (
            distribution.sample
            if hasattr(distribution, "sample")
            else lambda rng, n: distribution.rvs(size=n, random_state=rng)
        )
        arguments = {"n": n, **({"p": self.p} if "p" in get_parameters(sampler) else {})}

        def to_columns(sample: Any) -> np.ndarray:
            if not np.isfinite(values := to_float_array(sample, (n, self.p))).all():
                raise InvalidReturnValueError("drew a value that is not finite")
            return np.ascontiguousarray(values.T)

        return context.bind_function(
            self.reference, key, cells, arguments, to_columns, function=sampler, is_data_source=True
        )

    def draw_sample(self, key: str, replicate: int, n: int) -> np.ndarray:
        with CallContext(_CODE.get()) as context:
            draw = self.bind_sampler(context, key, n, [0])
            sample = [draw(index) for index in context.iterate_replicates(range(replicate, replicate + 1))][
                -1
            ]
        if sample is FAILED:
            error = next(incident for incident in context.incidents if incident.kind == "error")
            reason = f"{error.message}\n{error.traceback}".rstrip()
            raise UserCodeError(f"{self.reference} cannot be sampled at p = {self.p}: {reason}")
        return np.asarray(sample)

    def validate_sampler(self) -> None:
        """Raise UserCodeError unless the sampler, pdf, logpdf and hessian describe one distribution."""
        log_f = self.evaluate_log_density(self._pilot)
        self._validate_number_types(log_f)
        if not (log_f > -math.inf).mean() > 0.99:
            raise UserCodeError(
                f"{self.reference}'s pdf is not positive where its sampler draws, at p = {self.p}"
            )
        # Outside this range the pdf itself underflows or overflows.
        indices = np.flatnonzero(np.abs(log_f) < 600)
        indices = indices[:: len(indices) // CHECKED_POINT_COUNT + 1]
        points, log_f = self._pilot[indices], log_f[indices]
        if len(points):
            self._validate_pdf_values(points, log_f)
        result = compare_pdf_with_sampler(self.draw_sample, self._probe_log_density, self.p)
        if result.is_rejected:
            raise UserCodeError(
                f"{self.reference}'s pdf is not the density of its sampler at p = {self.p}: "
                f"{describe_mismatch(result)}. Check that the pdf integrates to 1, is 0 outside the "
                "support, and has the sampler's parameters"
            )
        if len(points) and hasattr(self._distribution, "hessian"):
            hessians = self.compute_curvature(points).relative
            if mismatch := find_hessian_mismatch(points, hessians, self._probe_log_density, self._spread):
                raise UserCodeError(
                    f"{self.reference}'s hessian is not the Hessian of its pdf at p = {self.p}: {mismatch}. "
                    "Return the Hessian of f, not of log f, or remove the method to use finite differences"
                )

    def _validate_number_types(self, log_f: np.ndarray) -> None:
        """Raise UserCodeError if the pilot sample or its `log_f` changes when an option's ints are floats."""
        for name in self._ambiguous_arguments:
            variant, value = copy.copy(self), self._arguments[name]
            variant._arguments = self._arguments | {name: coerce_numbers(value, as_float=True)}
            try:
                results = variant._pilot, variant.evaluate_log_density(self._pilot)
            except Refusal:
                continue  # The parameter requires an int.
            if not are_results_close((self._pilot, log_f), results):
                raise make_number_type_error(self.reference, name, value)

    def _validate_pdf_values(self, points: np.ndarray, log_f: np.ndarray) -> None:
        """Raise UserCodeError unless `pdf` reproduces `log_f`, computed in a call with other points."""
        log_pdf = self._evaluate_log_density("pdf", points)
        # Single precision underflows at a log density of about −87.
        agrees = (np.abs(log_pdf - log_f) < 1e-3) | (np.maximum(log_pdf, log_f) < -80)
        if not agrees.all():
            index = int(np.argmin(agrees))
            expected = "exp(logpdf)" if self._density_method == "logpdf" else "a call with other points"
            raise UserCodeError(
                f"{self.reference}'s pdf returned {np.exp(log_pdf[index]):.6g} for a point at which "
                f"{expected} gave {np.exp(log_f[index]):.6g}, at p = {self.p}"
            )


def _evaluate_by_row(function: Callable[[np.ndarray], Any], x: np.ndarray) -> np.ndarray:
    values = np.full(len(x), math.nan)
    for index in range(len(x)):
        with suppress(Exception):
            values[index] = np.asarray(function(x[index : index + 1])).item()
    return values


@dataclass(frozen=True)
class UserKernel(Kernel):
    reference: CodeReference
    name: str
    version: str

    @classmethod
    def from_reference(cls, reference: CodeReference, code: CodeBundle | None) -> UserKernel:
        assert code
        version = compute_digest(code.compute_digests(reference), code.files)
        return cls(reference, code.get_stream_name(reference), version)

    def find_problem(self) -> str | None:
        """Return the reason why the function is not a valid profile, if any."""
        try:
            is_finite = np.isfinite(self.evaluate_profile(np.linspace(0, 1, 101))).all()
        except Refusal as error:
            return str(error)
        return None if is_finite else f"{self.reference} is not finite on all of [0, 1]"

    @property
    def definition(self) -> dict[str, str]:
        return {"use": self.name}

    def evaluate_profile(self, t: np.ndarray) -> np.ndarray:
        function, radii = _CODE.get().load_object(self.reference), np.sqrt(np.minimum(t, 1))
        name = f"{self.reference}, given an array of radii,"
        return np.asarray(_call_pure(name, function, radii, shape=radii.shape)) if len(t) else t

    def sum_profile(self, squared: np.ndarray, counts: np.ndarray, squared_radii: np.ndarray) -> np.ndarray:
        inside = np.arange(counts.max()) < counts[:, None]
        values = self.evaluate_profile(squared[:, : counts.max()][inside] / np.repeat(squared_radii, counts))
        return np.bincount(np.repeat(np.arange(len(counts)), counts), values, len(counts))
