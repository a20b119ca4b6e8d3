"""A new estimator, selector and sampler. As a script, this registers them and prints two cells as JSON."""

import json
from dataclasses import replace
from typing import Literal

import numpy as np

from simstudy.density.config.estimators import NeighbourCountConfig
from simstudy.density.estimators.base import AsymptoticConstants, Smoother
from simstudy.density.estimators.registry import ESTIMATORS
from simstudy.density.neighbours import NeighbourQuery, NeighbourRows
from simstudy.density.samplers.base import Sampler
from simstudy.density.samplers.registry import SAMPLERS
from simstudy.density.selectors.base import Selector
from simstudy.density.selectors.registry import SELECTORS
from simstudy.engine.hashing import make_generator
lazy from tests.density.support import simulate_single_cell


class UnbiasedKnnConfig(NeighbourCountConfig):
    kind: Literal["unbiased_knn"]


class UnbiasedKnnEstimator(Smoother):
    """knn with k − 1 in the numerator, which is unbiased where the density is constant."""

    config_model = UnbiasedKnnConfig

    @property
    def asymptotic_constants(self):
        return AsymptoticConstants(1 / (self.p + 2), 1, 1)

    @property
    def query(self):
        return NeighbourQuery(self.k)

    @property
    def finite_moments(self):
        return self.k - 1

    def estimate_from_neighbours(self, neighbours):
        return (self.k - 1) * self.compute_inverse_volume(neighbours.find_kth(self.k))


class PositiveCountSelector(Selector):
    """k is the number of positive observations."""

    uses_sample = True
    outputs = {"selected_k": "number of neighbours"}  # noqa: RUF012

    def select_for_sample(self, smoother, context):
        return smoother.with_k((context.sample.columns > 0).sum())

    def get_outputs(self, selected):
        return {"selected_k": selected.k}


class SortedUniformsSampler(Sampler):
    """Inverts the distance distribution at the smallest of n uniform variates."""

    def complete_plan(self, plan):
        return replace(plan, width=plan.estimator.query.count)

    def draw_neighbours(self, plans, query, replicates):
        sample, table = plans[0].sample, plans[0].table
        uniforms = np.sort(
            [make_generator(sample.key, index).random(sample.n) for index in replicates.tolist()]
        )
        yield (
            replicates,
            NeighbourRows(table.evaluate_squared_distance(-np.log1p(-uniforms[:, : query.count]))),
        )


def main():
    ESTIMATORS["unbiased_knn"] = UnbiasedKnnEstimator
    SELECTORS["positive_count"] = PositiveCountSelector()
    SAMPLERS["sorted_uniforms"] = SortedUniformsSampler()

    config = {
        "dimensions": 1,
        "sample_sizes": 100,
        "densities": {"f": {"family": "uniform", "box": [-0.5, 0.5]}},
    }
    cells = {
        "sampler": simulate_single_cell(
            1000, **config, sampler="sorted_uniforms", estimators={"e": {"kind": "unbiased_knn", "k": 5}}
        ),
        "selector": simulate_single_cell(
            3, **config, estimators={"e": {"kind": "unbiased_knn", "a": "positive_count"}}
        ),
    }
    sample = cells["selector"].plan.sample
    expected_k = [(sample.density.draw_sample(sample.key, index, sample.n) > 0).sum() for index in range(3)]
    results = {name: cell.attributes | cell.outputs for name, cell in cells.items()}
    print(json.dumps(results | {"expected_k": expected_k}, default=lambda array: array.tolist()))


if __name__ == "__main__":
    main()
