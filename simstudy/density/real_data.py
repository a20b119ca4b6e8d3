"""The built-in estimators applied to observed data."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from simstudy.density.config.shapes import MAX_DIMENSION
from simstudy.density.config.unions import is_not_name
from simstudy.density.estimators.base import Pilots, Smoother
from simstudy.density.estimators.registry import ESTIMATORS
from simstudy.density.estimators.specs import BuiltinEstimatorSpec
from simstudy.density.fitted import FittedDensity
from simstudy.density.sample import Sample
from simstudy.density.selectors.base import SampleContext
from simstudy.density.selectors.guarded_cv import select_default_smoothing
from simstudy.density.selectors.plugin import MIN_K
from simstudy.density.selectors.rules import convert_gaussian_bandwidth
from simstudy.density.selectors.user_rule import FunctionRule, parse_bandwidth
from simstudy.engine.config import read_document
from simstudy.engine.config.fields import parse_choice
from simstudy.engine.errors import ConfigError
from simstudy.usercode import InvalidReturnValueError, is_reference

MAX_PILOT_COUNT = 200


def estimate(data: ArrayLike, points: ArrayLike, kind: str = "kernel", **options: Any) -> np.ndarray:
    """Estimate the density of observed data at the given points.

    This is ``fit(data, kind, **options).pdf(points)``. Without `a`, `k` or `bandwidth`, the smoothing is
    selected by cross-validation that allows for rounding, and the norm is ``"sphered"``, so that changing a
    column's units changes the result only by the Jacobian.

    Parameters
    ----------
    data : array_like or pandas.DataFrame of shape (n, p) or (n,)
        At least 2 finite observations in 1 to 64 dimensions. No column may be constant.
    points : array_like or pandas.DataFrame of shape (m, p)
        The evaluation points. Shape (m,) is accepted if p = 1, and shape (p,) is one point. If `data` and
        `points` are both data frames, columns are matched by name.
    kind : {"kernel", "knn", "double"}, default "kernel"
        The estimator.
    **options
        The options of an estimator in a config, with one value each. None selects the default.

        a : float or "plugin"
            The smoothing constant, k = a·n^(4/(p+4)).
        k : int
            The number of neighbours, for "knn" and "double". It replaces `a`.
        bandwidth : float, str or callable
            The radius μ of the kernel, or the Gaussian's standard deviation, for "kernel". It replaces `a`.
            A rule is "silverman", "normal_reference", "sheather_jones", "lscv", or a function of the
            sample (n, p) that returns μ.
        kernel : str
            "uniform", "epanechnikov", "biweight", "triweight", "triangular" or "gaussian", for "kernel"
            and "double". The default is "gaussian" for "kernel" with no smoothing or a named rule, and
            "epanechnikov" otherwise.
        b : float, default 1
            For "double", the volume is averaged over b·k neighbours.
        weights : str or dict, default "uniform"
            For "double": "uniform", "unbiased", ``{"uniform": [low, high]}`` or ``{"beta": [α, β]}``.
        norm : {"euclidean", "sphered", "plugin"} or array_like of shape (p, p)
            The norm ‖Ax‖. A matrix is scaled to determinant 1. The default is "sphered" with no
            smoothing, "plugin" or a named rule, and "euclidean" otherwise.

    Returns
    -------
    numpy.ndarray of shape (m,)
        The estimated density at each point.

    Raises
    ------
    ValueError
        If an option is invalid or needs the true density, if `data` or `points` has the wrong shape or a
        value that is not finite, if a sphered or plug-in fit has collinear columns, or if duplicate rows
        make an estimate infinite.

    Examples
    --------
    >>> import simstudy
    >>> simstudy.density.estimate([0.0, 1.0, 2.0, 3.0], [1.5], kernel="uniform", bandwidth=1)
    array([0.25])
    """
    return fit(data, kind, **options).pdf(points)


def fit(data: ArrayLike, kind: str = "kernel", **options: Any) -> FittedDensity:
    """Select the smoothing for observed data, and return the estimate for evaluation at any points.

    Parameters
    ----------
    data : array_like or pandas.DataFrame of shape (n, p) or (n,)
        The observations, as for `estimate`. They are copied.
    kind : {"kernel", "knn", "double"}, default "kernel"
        The estimator.
    **options
        The options of `estimate`.

    Returns
    -------
    FittedDensity
        The estimate, with `bandwidth`, `k`, `norm`, `pdf` and `logpdf`.

    Raises
    ------
    ValueError
        If an option or `data` is invalid, as for `estimate`, or if a bandwidth rule has no solution.

    Examples
    --------
    >>> import simstudy
    >>> round(simstudy.density.fit([0.0, 1.0, 2.0, 3.0], bandwidth="silverman").bandwidth, 4)
    0.7635
    """
    options = {key: value for key, value in options.items() if value is not None}
    is_default = options.keys().isdisjoint({"a", "k", "bandwidth"})
    is_named_rule = not is_not_name(options.get("bandwidth"))
    spec = _parse_options(kind, options, uses_gaussian=is_default or is_named_rule)
    rows, names = _parse_data(data)
    n, p = rows.shape
    if not spec.supports_dimension(p):
        raise ValueError(f"norm must be a matrix for {p} columns, got {options['norm']!r}")
    smoother = spec.apply_fixed_smoothing(spec.build_untuned_estimator(n, p))
    uses_pilots = spec.smoothing_value == "plugin" and not is_default
    pilots = Pilots(_select_pilots(rows) if uses_pilots else rows[:0], follow_density=True)
    context = SampleContext(Sample(rows.T.copy()), spec.norm_rule, spec.get_fixed_norm(p), pilots)
    with np.errstate(all="ignore"):
        if is_default:
            smoother, context = _apply_default_smoothing(smoother, context)
        else:
            smoother = spec.selector.select_for_sample(smoother, context)
        context.global_norm  # noqa: B018 (raises for collinear columns)
    parse_points = partial(_parse_points, is_frame=isinstance(data, pd.DataFrame), names=names)
    return FittedDensity(smoother, context, parse_points, has_pdf_tails=is_default or is_named_rule)


def _apply_default_smoothing(smoother: Smoother, context: SampleContext) -> tuple[Smoother, SampleContext]:
    sample = context.sample
    fixed_norm = None if context.norm_rule else context.fixed_norm
    default = select_default_smoothing(sample.columns.T, sample.whitened, fixed_norm)
    if smoother.has_fixed_volume:
        if context.norm_rule == "sphered":
            context = replace(context, norm_rule=None, fixed_norm=default.norm)
        return convert_gaussian_bandwidth(smoother, default.bandwidth), context
    # Distances to neighbours take few values in rounded data, whatever k is.
    context = replace(context, sample=Sample(default.jittered_rows.T))
    return smoother.with_k(min(max(default.neighbour_count, MIN_K), smoother.max_k)), context


def _call_rule(function: Callable[[np.ndarray], Any], sample: np.ndarray) -> float:
    try:
        return parse_bandwidth(function(sample))
    except InvalidReturnValueError as error:
        raise ValueError(f"the bandwidth rule {error}") from None


def _parse_options(kind: str, options: dict[str, Any], uses_gaussian: bool) -> BuiltinEstimatorSpec:
    kind = parse_choice(kind, ESTIMATORS)
    if callable(rule := options.get("bandwidth")):
        spec = _parse_options(kind, options | {"bandwidth": 1.0}, uses_gaussian)
        return replace(spec, smoothing_value=FunctionRule(partial(_call_rule, rule)))
    if is_reference(rule) or isinstance(rule, dict):
        raise ValueError(f"bandwidth must be a number, the name of a rule or a function, got {rule!r}")
    if options.get("a", "plugin") == "plugin" and options.keys().isdisjoint({"k", "bandwidth"}):
        options = {"a": "plugin", "norm": "sphered"} | options
    if uses_gaussian and kind == "kernel":
        options = {"kernel": "gaussian", "norm": "sphered"} | options
    options = dict(options)
    if not isinstance(options.get("norm", ""), str | dict):
        options["norm"] = {"matrix": options["norm"]}
    if not isinstance(options.get("kernel", ""), str) or ":" in options.get("kernel", ""):
        raise ValueError(f"kernel must be the name of one built-in kernel, got {options['kernel']!r}")
    try:
        entry = read_document({"kind": kind, **options}).validate_model(ESTIMATORS[kind].config_model)
    except ConfigError as error:
        raise ValueError(str(error)) from None
    for key, option in entry:
        if isinstance(option, list):
            raise ValueError(f"{key} must be one value, not a list, got {options[key]!r}")
    spec = BuiltinEstimatorSpec.from_options(dict(entry))
    if spec.is_oracle(2):
        raise ValueError('"optimal" needs the true density: use "plugin"')
    return spec


def _to_float_array(table: Any, parameter: str) -> np.ndarray:
    try:
        if isinstance(table, pd.DataFrame | pd.Series):
            frame = pd.DataFrame(table)
            if non_numeric := [name for name, dtype in frame.dtypes.items() if dtype.kind not in "biuf"]:
                raise TypeError(f"column {non_numeric[0]!r} is not numeric")
            return np.asarray(frame.to_numpy(float, na_value=np.nan).reshape(table.shape))
        return np.ma.filled(np.ma.asarray(table).astype(float, casting="same_kind"), np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{parameter} must contain real numbers: {error}") from None


def _validate_finite(values: np.ndarray, parameter: str, names: list[Any]) -> None:
    if not np.isfinite(values).all():
        invalid_indices = np.argwhere(~np.isfinite(values))
        row, column = invalid_indices[0]
        raise ValueError(
            f"{parameter} has {len(invalid_indices)} NaN or infinite values, "
            f"the first in row {row} of column {names[column]!r}"
        )


def _parse_data(data: Any) -> tuple[np.ndarray, list[Any]]:
    rows = _to_float_array(data, "data")
    rows = rows[:, None] if rows.ndim == 1 else rows
    if rows.ndim != 2 or len(rows) < 2 or not 1 <= rows.shape[1] <= MAX_DIMENSION:
        raise ValueError(
            f"data should have a row for each of 2 or more observations, "
            f"and 1 to {MAX_DIMENSION} columns: its shape is {rows.shape}"
        )
    names = list(data.columns if isinstance(data, pd.DataFrame) else range(rows.shape[1]))
    _validate_finite(rows, "data", names)
    if len(constant := np.flatnonzero((rows == rows[0]).all(axis=0))):
        raise ValueError(f"column {names[constant[0]]!r} is constant, so the data have no density: remove it")
    return rows, names


def _parse_points(points: Any, is_frame: bool, names: list[Any]) -> np.ndarray:
    """Return `points` as rows in the column order of the data, matched by name if both have names."""
    p = len(names)
    if is_frame and isinstance(points, pd.Series) and p > 1:
        points = points.to_frame().T
    if is_frame and isinstance(points, pd.DataFrame):
        if missing := [name for name in names if name not in points.columns]:
            raise ValueError(f"points has no column {missing[0]!r}")
        points = points[names]
    coordinates = _to_float_array(points, "points")
    coordinates = (
        coordinates.reshape(-1, 1) if p == 1 and coordinates.ndim < 2 else np.atleast_2d(coordinates)
    )
    if coordinates.shape[1:] != (p,):
        raise ValueError(f"points should have {p} columns, as the data do: their shape is {np.shape(points)}")
    _validate_finite(coordinates, "points", names)
    return coordinates


def _select_pilots(rows: np.ndarray) -> np.ndarray:
    """Return evenly spaced rows of the sorted data, which are invariant to row order and units."""
    count = min(MAX_PILOT_COUNT, len(rows))
    return np.asarray(rows[np.lexsort(rows.T)[(2 * np.arange(count) + 1) * len(rows) // (2 * count)]])
