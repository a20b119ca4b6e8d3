"""A simulated or observed sample in memory, and neighbour searches at many points of it."""

import copy
import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from simstudy.density.compiled import line
from simstudy.density.compiled.tree import CHUNK_SIZE, Tree, build_tree, search_tree
from simstudy.density.kernel_sums import sum_gaussian_on_plane, sum_on_line
from simstudy.density.kernels import KERNELS, BuiltinKernel, Kernel, compute_kernel_constants
from simstudy.density.local_fit import WhitenedSample
from simstudy.density.neighbours import Neighbours

LEAF_SIZE = 48
# Each tree level costs about ten linear scans, so this many searches are faster without a tree.
MAX_LINEAR_SEARCHES = 60
# Likewise, sorting a one-dimensional sample costs about this many linear scans.
MAX_UNSORTED_SEARCHES = 8
# Rows are searched in batches of about this many values, which fit in the CPU cache.
BATCH_VALUES = 1 << 17


def _to_numba_array(array: np.ndarray) -> np.ndarray:
    """Return a writable C array, since numba compiles read-only and strided arrays as separate types."""
    return np.require(array, float, ["C", "W"])


class Sample:
    """Observations of shape (p, n), with the search trees and the whitening that estimators share."""

    def __init__(self, columns: np.ndarray) -> None:
        self.columns = _to_numba_array(columns)
        self.p, self.n = columns.shape
        self._trees: dict[int, Tree] = {}
        self._allows_grid = False

    @cached_property
    def gridded(self) -> Sample:
        """The same sample, on which `sum_kernel` may approximate a Gaussian sum at p = 2 on a grid."""
        sample = copy.copy(self)
        sample._allows_grid = True
        return sample

    @cached_property
    def _sorted_line(self) -> np.ndarray:
        return np.sort(self.columns[0])

    @cached_property
    def whitened(self) -> WhitenedSample:
        return WhitenedSample(self.columns)

    def _get_tree(self, search_count: int) -> Tree:
        depth = max(int(math.log2(self.n / LEAF_SIZE) + 0.5), 0) if search_count > MAX_LINEAR_SEARCHES else 0
        if depth not in self._trees:
            self._trees[depth] = build_tree(self.columns, depth)
        return self._trees[depth]

    def sum_kernel(
        self, kernel: Kernel, points: np.ndarray, norms: np.ndarray, squared_bandwidth: float
    ) -> np.ndarray:
        """Return Σ K(distance / bandwidth) at `points` (m, p), in `norms` (1, p, p) or (m, p, p).

        For a built-in kernel at p = 1 the cost is about n + m, and the result is exact up to rounding.
        """
        sums, points = None, _to_numba_array(points)
        if isinstance(kernel, BuiltinKernel) and len(norms) == 1 and len(points):
            if self.p == 1:
                arguments = self.columns[0], points.ravel(), kernel, squared_bandwidth, norms.item()
                sums = sum_on_line(*arguments) if len(points) > MAX_UNSORTED_SEARCHES else None
            elif self.p == 2 and self._allows_grid and kernel == KERNELS["gaussian"]:
                sums = sum_gaussian_on_plane(self.columns, points, norms[0], squared_bandwidth)
        if sums is not None:
            return compute_kernel_constants(kernel, self.p).factor * sums
        return self.map_neighbours(
            lambda rows: rows.sum_kernel(kernel, self.p, np.full(len(rows), squared_bandwidth)), points, norms
        )

    def map_neighbours(
        self,
        function: Callable[[Neighbours], np.ndarray],
        points: np.ndarray,
        norms: np.ndarray,
        search_count: int = 0,
        sort: bool = False,
    ) -> np.ndarray:
        """Apply `function` to the neighbours of `points` (m, p), in `norms` (1, p, p) or (m, p, p).

        With `sort`, sums run in order of distance and equal those of a streamed sample bit for bit;
        otherwise they run in tree order. `search_count` is the total over all calls, if that exceeds m.
        """
        if self.p == 1 and not sort and len(norms) == 1 and len(points) > MAX_UNSORTED_SEARCHES:
            return self._map_line_neighbours(function, _to_numba_array(points).ravel(), norms.item())
        tree = self._get_tree(max(search_count, len(points)))
        values, start, batch_size, width = np.empty(len(points)), 0, 16, 0
        while start < len(points):
            batch = slice(start, start + batch_size)
            neighbours = _TreeNeighbours(
                tree, points[batch], norms[batch] if len(norms) > 1 else norms, sort, width
            )
            values[batch] = function(neighbours)
            start, width = start + batch_size, neighbours.width
            batch_size = min(max(BATCH_VALUES // (width + CHUNK_SIZE), 8), 4 * batch_size)
        return values

    def _map_line_neighbours(
        self, function: Callable[[Neighbours], np.ndarray], points: np.ndarray, weight: float
    ) -> np.ndarray:
        # A row can be as long as the sample. Memory that no row uses is never touched.
        batch_size = max(32 * BATCH_VALUES // self.n, 4)
        batches = (points[start : start + batch_size] for start in range(0, len(points), batch_size))
        return np.concatenate([function(_LineNeighbours(self._sorted_line, z, weight)) for z in batches])


class _LineNeighbours(Neighbours):
    """Neighbours in the sorted one-dimensional sample `x`, in the norm |`weight` · x|."""

    def __init__(self, x: np.ndarray, points: np.ndarray, weight: float) -> None:
        self.x, self.points, self.weight = x, points, weight

    def __len__(self) -> int:
        return len(self.points)

    def find_kth(self, k: int) -> np.ndarray:
        return np.asarray(line.find_kth_distances(self.x, self.points, self.weight, k))

    def find_nearest(self, count: int) -> np.ndarray:
        rows = np.empty((len(self), count))
        line.merge_nearest(self.x, self.points, self.weight, rows)
        return rows

    def find_within(self, squared_radii: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ranges = line.find_ranges(self.x, self.points, self.weight, squared_radii)
        counts = ranges[:, 1] - ranges[:, 0]
        rows = np.empty((len(self), counts.max()))
        line.gather_ranges(self.x, self.points, self.weight, ranges, rows)
        return rows, counts

    def sum_kernel(self, kernel: Kernel, p: int, squared_radii: np.ndarray) -> np.ndarray:
        if not isinstance(kernel, BuiltinKernel):
            return super().sum_kernel(kernel, p, squared_radii)
        limits, scales = kernel.get_squared_support(p) * squared_radii, self.weight**2 / squared_radii
        ranges = line.find_ranges(self.x, self.points, self.weight, limits)
        sums = line.sum_ranges(kernel.profile_code, self.x, self.points, ranges, scales)
        return np.asarray(compute_kernel_constants(kernel, p).factor * sums)


class _TreeNeighbours(Neighbours):
    """Neighbours that are searched on demand."""

    def __init__(self, tree: Tree, points: np.ndarray, norms: np.ndarray, sort: bool, width: int) -> None:
        self.tree, self.sort, self.width = tree, sort, width
        self.points, self.norms = _to_numba_array(points), _to_numba_array(norms)
        self._sorted = np.empty((len(points), 0))
        self._sorted_count = 0

    def __len__(self) -> int:
        return len(self.points)

    @cached_property
    def _min_squared_scales(self) -> np.ndarray:
        """The smallest squared singular value of each norm. A tree with one leaf does not need it."""
        if len(self.tree.spans) == 2:
            return np.zeros(len(self.norms))
        return np.linalg.svd(self.norms, compute_uv=False)[:, -1] ** 2

    def _search_tree(self, squared_radii: np.ndarray, k: int, width: int) -> tuple[np.ndarray, np.ndarray]:
        rows, counts = np.empty((len(self), width + CHUNK_SIZE)), np.empty(len(self), np.int64)
        search_tree(
            self.tree, self.points, self.norms, self._min_squared_scales, squared_radii, k, rows, counts
        )
        return rows, counts

    def _find_unsorted_nearest(self, count: int) -> np.ndarray:
        self.width = max(self.width, 2 * count)
        return self._search_tree(np.full(len(self), math.inf), count, 2 * count)[0]

    def find_kth(self, k: int) -> np.ndarray:
        rows = self._sorted if k <= self._sorted_count else self._find_unsorted_nearest(k)
        return rows[:, k - 1].copy()

    def find_nearest(self, count: int) -> np.ndarray:
        self._sorted, self._sorted_count = self._find_unsorted_nearest(count), count
        self._sorted[:, :count].sort(axis=1)
        return self._sorted

    def find_within(self, squared_radii: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # Untouched memory costs nothing, so overallocate to make a second search rare.
        capacity = min(max(4 * self.width, 4 * BATCH_VALUES // len(self)), self.tree.x.shape[1])
        rows, counts = self._search_tree(squared_radii, 0, capacity)
        self.width = int(counts.max())
        if self.width > capacity:
            rows, counts = self._search_tree(squared_radii, 0, self.width)
        if self.sort:
            used = rows[:, : self.width]
            used[np.arange(self.width) >= counts[:, None]] = math.inf
            used.sort(axis=1)
        return rows, counts
