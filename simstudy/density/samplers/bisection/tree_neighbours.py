"""The `Neighbours` of a batch of replicates, drawn from their trees on demand."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from simstudy.density.compiled import blocks
from simstudy.density.compiled.philox import Key
from simstudy.density.compiled.rank_tree import draw_order_statistics
from simstudy.density.compiled.sums import count_within
from simstudy.density.distributions.distance_table import DistanceTable
from simstudy.density.kernels import Kernel, compute_kernel_constants
from simstudy.density.neighbours import Neighbours
from simstudy.density.samplers.bisection.partition import Partition
from simstudy.density.weights import Weights, compute_step_weights

# The kernel is evaluated on this many terms at a time, which keeps its temporary arrays in the CPU's cache.
_SLICE_TERMS = 48


class Workspace:
    """Arrays that all batches of a task reuse. Page faults in new arrays would double a replicate's cost."""

    def __init__(self) -> None:
        self._buffers: dict[str, np.ndarray] = {}

    def get_array(self, name: str, shape: tuple[int, int], dtype: type = np.float64) -> np.ndarray:
        """Return an uninitialised array, which is valid until `name` is requested again."""
        size = shape[0] * shape[1]
        if name not in self._buffers or len(self._buffers[name]) < size:
            self._buffers[name] = np.empty(size, dtype)
        return self._buffers[name][:size].reshape(shape)


@dataclass(eq=False)
class TreeNeighbours(Neighbours):
    """Exact order statistics. `find_within` expands the tree to the `width` nearest points."""

    key: Key
    replicates: np.ndarray
    n: int
    table: DistanceTable
    width: int
    workspace: Workspace
    _kth_distances: dict[int, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.replicates)

    def _draw_ranks(self, first: int, last: int) -> np.ndarray:
        return self.table.evaluate_quantile(
            draw_order_statistics(self.key, self.replicates, self.n, first, last)
        )

    def find_kth(self, k: int) -> np.ndarray:
        if k not in self._kth_distances:
            self._kth_distances[k] = self._draw_ranks(k, k)[:, 0]
        return self._kth_distances[k].copy()

    def find_nearest(self, count: int) -> np.ndarray:
        return self._draw_ranks(1, count)

    def find_within(self, squared_radii: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = self.find_nearest(self.width)
        return rows, count_within(rows, squared_radii)


@dataclass(eq=False, kw_only=True)
class BlockNeighbours(TreeNeighbours):
    """One estimator's view of the trees, which computes the sums of `partition` by quadrature over blocks.

    Both sums use the same terms, which preserves their covariance. A view is valid until the next is used.
    """

    partition: Partition

    def build_refinement(self) -> blocks.Refinement:
        partition, sums = self.partition, self.partition.sums
        assert sums.kernel
        squared_radii = self.find_kth(sums.rank) if sums.rank else np.full(len(self), sums.squared_radius)
        return blocks.Refinement(
            sums.kernel.get_squared_support(self.table.p) * squared_radii,
            partition.last_rank,
            partition.uniform_breakpoints,
            partition.relative_breakpoints,
        )

    @cached_property
    def _terms(self) -> tuple[blocks.Terms, blocks.Terms, np.ndarray, np.ndarray]:
        """The shared terms, and the refined terms with their rows and ranks."""
        refinement = self.build_refinement()
        source = self.key, self.replicates, self.table.quantile_table
        tree, get_array = self.partition.tree, self.workspace.get_array
        shape = len(tree.splits) + blocks.NODE_COUNT * len(tree.blocks), len(self)
        shared = blocks.Terms(
            get_array("distances", shape), get_array("states", shape, np.int8), np.empty(shape[0])
        )
        uniforms = get_array("uniforms", (len(tree.ranks), len(self)))
        queue = blocks.draw_shared_terms(*source, tree, refinement, shared, uniforms)
        refined, rows, ranks = blocks.draw_refined_terms(*source, queue, refinement)
        return shared, refined, rows, ranks

    def sum_kernel(self, kernel: Kernel, p: int, squared_radii: np.ndarray) -> np.ndarray:
        shared, refined, rows, _ = self._terms
        support = kernel.get_squared_support(p)
        sums = np.zeros(len(self))
        for first in range(0, len(shared.states), _SLICE_TERMS):
            distances = shared.squared_distances[first : first + _SLICE_TERMS]
            ratios = blocks.scale_distances(distances, squared_radii, support).ravel()
            blocks.add_inside(shared, first, np.asarray(kernel.evaluate_profile(ratios), float), sums)
        if len(rows):
            values = kernel.evaluate_profile(
                np.minimum(refined.squared_distances / squared_radii[rows], support)
            )
            sums += np.bincount(
                rows, values * refined.multiplicities * (refined.states == blocks.INSIDE), len(self)
            )
        return compute_kernel_constants(kernel, p).factor * sums

    def sum_volume_ratios(self, weights: Weights, rank_count: int, k: int, p: int) -> tuple[np.ndarray, ...]:
        shared, refined, rows, ranks = self._terms
        squared_radii = self.find_kth(k)
        sums = blocks.sum_volumes(shared, self.partition.weights, squared_radii, p)
        if len(indices := np.flatnonzero(ranks <= self.partition.last_rank)):
            volumes = (refined.squared_distances[indices] / squared_radii[rows[indices]]) ** (p / 2)
            term_weights = compute_step_weights(weights, rank_count, ranks[indices], 0.0)
            sums += np.bincount(
                rows[indices], volumes * term_weights * refined.multiplicities[indices], len(self)
            )
        return sums, squared_radii
