"""The densities, points and estimators that a config names, with user code loaded and validated."""

from collections.abc import Iterator
from functools import reduce
from operator import or_
from typing import Any

from simstudy.density.config.densities import UserDensityConfig
from simstudy.density.config.estimators import UserEstimatorConfig, UserFunctionConfig
from simstudy.density.config.study import DensityConfig
from simstudy.density.distributions.base import Density
from simstudy.density.distributions.scipy_density import ScipyDensity
from simstudy.density.estimators.specs import BuiltinEstimatorSpec, EstimatorSpec
from simstudy.density.estimators.user import UserEstimatorSpec
from simstudy.density.user_components import UserDensity, use_code_bundle
from simstudy.engine import grid
from simstudy.engine.config import ConfigDocument
from simstudy.engine.config.document import KeyPath
from simstudy.engine.errors import Refusal
from simstudy.engine.labels import split_label
from simstudy.usercode import CodeReference, build_code_bundle, collect_metric_references


class StudyComponents:
    def __init__(self, document: ConfigDocument, config: DensityConfig, used_names: frozenset[str]) -> None:
        self._config, targets = config, config.points | config.regions
        self.density_entries = {
            label: density
            for name, entry in config.densities.items()
            for label, density in entry.expand_densities(name)
        }
        axis_sizes = {
            "densities": len(self.density_entries),
            "dimensions": len(config.dimensions),
            "sizes": len(config.sample_sizes),
            "points": sum(entry.label_count for entry in targets.values()),
            "estimators": sum(entry.label_count for entry in config.estimators.values()),
        }
        grid.validate_grid_size(document, axis_sizes)
        self._user_densities = {
            name: entry for name, entry in config.densities.items() if isinstance(entry, UserDensityConfig)
        }
        references = dict(self._find_references())
        self.runs_user_code = bool(references)
        references |= collect_metric_references(config.metrics)
        self.code = build_code_bundle(document, references, config.files)
        self.points = {
            label: point for name, entry in targets.items() for label, point in entry.expand_points(name)
        }
        self.estimators: dict[str, EstimatorSpec] = {
            label: UserEstimatorSpec.from_options(options, self.code, used_names)
            if "use" in options
            else BuiltinEstimatorSpec.from_options(options, self.code)
            for name, entry in config.estimators.items()
            for label, options in entry.expand_options(name)
        }
        self._densities: dict[tuple[str, int], Density | None] = {}
        with use_code_bundle(self.code):
            if problems := list(self._find_problems()):
                raise document.make_error(problems)

    def _find_references(self) -> Iterator[tuple[KeyPath, CodeReference]]:
        for name, density in self._user_densities.items():
            yield ("densities", name, "use"), density.use
        for name, entry in self._config.estimators.items():
            if isinstance(entry, UserEstimatorConfig):
                yield ("estimators", name, "use"), entry.use
            for key, values in entry.function_options.items():
                for index, value in enumerate(values):
                    if isinstance(value, UserFunctionConfig):
                        yield ("estimators", name, key, index), value.use

    def _find_problems(self) -> Iterator[tuple[KeyPath, str]]:
        """Validate the components on which many cells depend, so that their errors are config errors."""
        for name in self.density_entries:
            try:
                for p in self._config.dimensions:
                    if isinstance(density := self.get_density(name, p), UserDensity | ScipyDensity):
                        density.validate_sampler()
            except Refusal as error:
                yield ("densities", name, "use" if name in self._user_densities else "name"), str(error)
        sizes = {"n": self._config.sample_sizes, "p": self._config.dimensions}
        for label, estimator in self.estimators.items():
            for key, reason in estimator.find_problems(self.code, sizes):
                yield ("estimators", split_label(label)[0], key), reason

    def get_density(self, label: str, p: int) -> Density | None:
        """Return the density in `p` dimensions, or None if its entry does not support `p`."""
        if (label, p) not in self._densities:
            with use_code_bundle(self.code):
                if entry := self._user_densities.get(label):
                    self._densities[label, p] = UserDensity(p, entry.use, entry.model_extra or {})
                else:
                    self._densities[label, p] = self.density_entries[label].build_density(p)
        return self._densities[label, p]

    def compute_code_digests(self) -> Iterator[tuple[tuple[str, str], dict[str, Any]]]:
        """Yield the axis and label of each component that runs user code, with the digests of that code."""
        for name, entry in self._user_densities.items():
            yield ("density", name), self.code.compute_digests(entry.use) | self.code.files
        for label, estimator in self.estimators.items():
            if digests := [self.code.compute_digests(reference) for reference in estimator.references]:
                yield ("estimator", label), reduce(or_, digests) | self.code.files
