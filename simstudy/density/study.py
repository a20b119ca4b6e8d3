"""The density study's implementation of the engine's `Study` protocol: axes, definitions and cells."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from simstudy.catalog import BUILTIN_METRICS
from simstudy.catalog.density_metrics import RISK_METRICS
from simstudy.density import regions
from simstudy.density.components import StudyComponents
from simstudy.density.config.study import DensityConfig
from simstudy.density.distributions.base import Density
from simstudy.density.prepare import CELL_ATTRIBUTES, REGION_ATTRIBUTES, CellSpec, resolve_point_plans
from simstudy.density.regions import Integration, RegionSpec
from simstudy.density.samplers.base import SampleSpec
from simstudy.density.samplers.registry import DEFAULT_SAMPLER, SAMPLERS
from simstudy.density.simulator import DensitySimulator
from simstudy.density.user_components import UserDensity, use_code_bundle
from simstudy.engine import grid
from simstudy.engine.config import ConfigDocument
from simstudy.engine.hashing import canonicalize, compute_digest
from simstudy.engine.labels import Label
from simstudy.engine.study import Axis, Cell, Coordinate, Design, Scope
from simstudy.usercode import CellArgument, build_metrics, list_user_metric_names

AXES = {
    "density": "true density",
    "p": "dimension",
    "n": "sample size",
    "point": "point or region",
    "estimator": "estimator",
}


class DensityStudy:
    kind = "density"
    builtin_metrics = BUILTIN_METRICS

    def __init__(self, document: ConfigDocument) -> None:
        self.config = config = document.validate_model(DensityConfig)
        used_names = {*AXES, "x", "y", *CELL_ATTRIBUTES, *REGION_ATTRIBUTES, *regions.LOSSES}
        used_names.update(list_user_metric_names(config.metrics))
        self._components = components = StudyComponents(document, config, frozenset(used_names))
        self._labels: dict[str, list[Any]] = {
            "density": list(components.density_entries),
            "p": config.dimensions,
            "n": config.sample_sizes,
            "point": list(components.points),
            "estimator": list(components.estimators),
        }
        self._excluded = grid.compute_exclusion_mask(document, self._labels, config.exclude)
        sizes = {
            axis: CellArgument(axis, {str(size): size for size in self._labels[axis]}) for axis in ("n", "p")
        }
        attributes = dict.fromkeys(CELL_ATTRIBUTES | REGION_ATTRIBUTES if config.regions else CELL_ATTRIBUTES)
        self.metrics = build_metrics(
            document, config.metrics, components.code, config.seed, sizes, attributes
        )
        self.cell_attributes, self.outputs = dict(CELL_ATTRIBUTES), {"estimate": "estimate of f(z)"}
        if config.regions:
            requested = {metric.name for metric in self.metrics}
            self.metrics += [] if requested & {metric.name for metric in RISK_METRICS} else RISK_METRICS
            self.cell_attributes |= REGION_ATTRIBUTES
            self.outputs |= regions.LOSSES
        for estimator in components.estimators.values():
            self.outputs |= estimator.selector.outputs
        self.libraries = sorted({"numba", "llvmlite", "scipy", *components.code.libraries})
        self.sources = components.code.sources
        self.simulator = DensitySimulator(components.code, components.runs_user_code, config.timeout)

    def build_design(self, stored: Design | None) -> Design:
        dimensions = {*self.config.dimensions, *(map(int, stored.axes["p"].labels) if stored else ())}
        definitions = {Scope("seed"): self.config.seed, **dict(self._list_definitions(sorted(dimensions)))}
        for label in self.config.regions:
            if not (stored and _uses_direct_integration(stored, label)):
                definitions[_make_integration_scope(label)] = Integration.FAST.value
        for scope, density, n, excluded in self._list_samples():
            if density and not excluded.all():
                stored_sampler = (
                    stored.definitions.get(scope) if stored and stored.has_replicates(scope) else None
                )
                definitions[scope] = self._select_sampler(density, n, excluded, stored_sampler)
        return Design(
            {name: Axis(AXES[name], labels) for name, labels in self._labels.items()},
            {scope: canonicalize(definition) for scope, definition in definitions.items()},
            dict(self._list_coordinates()),
        )

    def _list_definitions(self, dimensions: list[int]) -> Iterator[tuple[Scope, Any]]:
        components = self._components
        for label, p in itertools.product(components.density_entries, dimensions):
            if density := components.get_density(label, p):
                yield Scope("density", (("density", label), ("p", p))), density.definition
            if isinstance(density, UserDensity) and density.argument_types:
                yield Scope("argument_types", (("density", label),)), density.argument_types
        for (label, point), p in itertools.product(components.points.items(), dimensions):
            if (target := point.resolve_target(p)) is not None:
                yield Scope("point", (("p", p), ("point", label))), _get_target_definition(target)
        for label, estimator in components.estimators.items():
            yield Scope("estimator", (("estimator", label),)), estimator.definition
            if types := estimator.argument_types:
                yield Scope("argument_types", (("estimator", label),)), types
        for (axis, label), digests in components.compute_code_digests():
            yield Scope("code", ((axis, label),)), digests

    def _list_coordinates(self) -> Iterator[tuple[str, Coordinate]]:
        points = self._components.points.items()
        for name in ("x", "y"):
            values: dict[Label, float] = {
                label: point.coordinates[name] for label, point in points if name in point.coordinates
            }
            if values:
                yield name, Coordinate("point", name, values)

    def _list_samples(self) -> Iterator[tuple[Scope, Density | None, int, np.ndarray]]:
        """Yield, for each density, p and n: the sampler's scope, the density, n and the exclusion mask."""
        outer_labels = [self._labels[axis] for axis in ("density", "p", "n")]
        masks = self._excluded.reshape(-1, *self._excluded.shape[3:])
        for (label, p, n), excluded in zip(itertools.product(*outer_labels), masks, strict=True):
            yield _make_sampler_scope(label, p, n), self._components.get_density(label, p), n, excluded

    def _select_sampler(self, density: Density, n: int, excluded: np.ndarray, stored: str | None) -> str:
        """Resolve `sampler: auto` to the first suitable sampler, starting at the `stored` one."""
        if self.config.sampler != "auto":
            return self.config.sampler
        names = list(SAMPLERS)
        for name in names[names.index(stored) if stored in names else 0 :]:
            sampler = SAMPLERS[name]
            if name != stored and not sampler.is_efficient(n, density.p):
                continue
            specs = [spec for spec, _ in self._list_specs(density, n, excluded, name) if spec]
            if sampler.draws_full_sample or not any(spec.needs_sample for spec in specs):
                with use_code_bundle(self._components.code):
                    if sampler.is_automatic_choice(density, n, resolve_point_plans(specs)):
                        return name
        return DEFAULT_SAMPLER

    def _list_specs(
        self,
        density: Density | None,
        n: int,
        excluded: np.ndarray,
        sampler: str,
        design: Design | None = None,
    ) -> Iterator[tuple[CellSpec | None, str]]:
        """Yield, for each point and estimator, the cell's spec or the reason why it is skipped."""
        is_excluded = iter(excluded.flat)
        for label, point in self._components.points.items():
            target = point.resolve_target(density.p) if density else None
            if isinstance(target, RegionSpec) and design:
                method = design.definitions.get(_make_integration_scope(label), Integration.DIRECT)
                target = replace(target, integration=Integration(method))
            if density and target is not None:
                point_key = [] if SAMPLERS[sampler].draws_full_sample else [_get_target_definition(target)]
                key = compute_digest(self.config.seed, density.fingerprint, n, *point_key)
                sample = SampleSpec(density, n, key, sampler)
            for estimator in self._components.estimators.values():
                if next(is_excluded):
                    yield None, "excluded by the config"
                elif density is None:
                    yield None, "the density does not apply at this p"
                elif target is None:
                    yield None, "the point does not apply at this p"
                elif not estimator.supports_dimension(density.p):
                    yield None, "the estimator's norm does not apply at this p"
                else:
                    yield CellSpec(sample, target, estimator), ""

    def list_cells(self, design: Design) -> list[Cell]:
        specs = itertools.chain.from_iterable(
            self._list_specs(density, n, excluded, design.definitions.get(scope, DEFAULT_SAMPLER), design)
            for scope, density, n, excluded in self._list_samples()
        )
        first_densities: dict[str, Density] = {}

        def get_data_key(sample: SampleSpec) -> str:
            """User-defined densities can share a random stream and still draw different samples."""
            first = first_densities.setdefault(sample.key, sample.density)
            if first is sample.density or first == sample.density:
                return sample.key
            return compute_digest(sample.key, sample.density.identity)

        return [
            Cell(labels, get_data_key(spec.sample) if spec else "", spec, skip_reason=reason)
            for labels, (spec, reason) in zip(itertools.product(*self._labels.values()), specs, strict=True)
        ]

    def restore_cell(
        self, labels: Mapping[str, Label], design: Design, definitions: Mapping[Scope, Any]
    ) -> Cell | None:
        components = self._components
        name, p, n, point, estimator = (labels[axis] for axis in AXES)
        if name not in components.density_entries or point not in components.points:
            return None
        sampler = definitions.get(_make_sampler_scope(name, p, n), DEFAULT_SAMPLER)
        pairs = itertools.product(components.points, components.estimators)
        excluded = np.array([pair != (point, estimator) for pair in pairs])
        for spec, _ in self._list_specs(
            components.get_density(str(name), int(p)), int(n), excluded, sampler, design
        ):
            if spec:
                return Cell((name, p, n, point, estimator), spec.sample.key, spec)
        return None


def _make_sampler_scope(density: Label, p: Label, n: Label) -> Scope:
    return Scope("sampler", (("density", density), ("p", p), ("n", n)))


def _make_integration_scope(region: Label) -> Scope:
    return Scope("integration", (("point", region),))


def _uses_direct_integration(stored: Design, label: str) -> bool:
    """Return whether `label` is a stored region without a stored method of integration."""
    return _make_integration_scope(label) not in stored.definitions and any(
        scope.category == "point" and ("point", label) in scope.where and isinstance(value, dict)
        for scope, value in stored.definitions.items()
    )


def _get_target_definition(target: str | np.ndarray | RegionSpec) -> Any:
    return target.definition if isinstance(target, RegionSpec) else target
