"""A k-d tree over one sample, for queries at many points. With zero levels it is a vectorised linear scan.

Node i has children 2i and 2i + 1, each with half of its observations.

The trees of SciPy and scikit-learn cannot replace it:

- Each query point may have its own norm ‖T(x − z)‖. A library tree has one metric, so it would need a
  transformed sample and a new tree for each point.
- Distances come from `add_coordinate`, as in the streamed sampler, so a result is bit-identical whether
  or not the sample is in memory.
- Estimators need the squared distances within a radius, and no indices. They are written to a
  preallocated array, where the libraries allocate a list or an array for each point.
"""

from typing import NamedTuple

import numpy as np
from numpy import int64, uint64

from simstudy.density.compiled.distances import add_coordinate
from simstudy.density.compiled.jit import jit_inline, jit_strict, jit_without_refcounts

CHUNK_SIZE = 256


class Tree(NamedTuple):
    """The arrays of a k-d tree. The root is node 1."""

    x: np.ndarray  # (p, n), in the leaves' order
    spans: np.ndarray  # (nodes, 2): start and stop in x
    boxes: np.ndarray  # (nodes, 2, p): low and high corners


@jit_inline
def _partition_range(values: np.ndarray, indices: np.ndarray, low: int, high: int, pivot: float) -> int:
    """Move the values below `pivot` to the front, without branches, and return the index after them."""
    front = uint64(low)
    for index in range(uint64(low), uint64(high)):
        value, original_index = values[index], indices[index]
        values[index], indices[index] = values[front], indices[front]
        values[front], indices[front] = value, original_index
        front += uint64(value < pivot)
    return int(int64(front))


@jit_without_refcounts
def _select_rank(values: np.ndarray, indices: np.ndarray, low: int, high: int, rank: int) -> None:
    """Quickselect: move the element of this `rank` to its sorted position, permuting `indices` too."""
    while high - low > 1:
        quarter = (high - low) // 4
        a, b, c = values[low + quarter], values[(low + high) // 2], values[high - 1 - quarter]
        pivot = max(min(a, b), min(max(a, b), c))
        split = _partition_range(values, indices, low, high, pivot)
        if split == low:
            split = _partition_range(values, indices, low, high, np.nextafter(pivot, np.inf))
            if rank < split or split == low:
                return
        low, high = (low, split) if rank < split else (split, high)


@jit_without_refcounts
def _fit_box(x: np.ndarray, start: int, stop: int, box: np.ndarray) -> None:
    for j in range(len(x)):
        low, high = np.inf, -np.inf
        for index in range(uint64(start), uint64(stop)):
            low, high = min(low, x[j, index]), max(high, x[j, index])
        box[0, j], box[1, j] = low, high


@jit_strict
def build_tree(sample: np.ndarray, level_count: int) -> Tree:
    """Build a tree with `2 ** level_count` leaves over a `sample` of shape (p, n)."""
    p, n = sample.shape
    leaf_count = 1 << level_count
    spans, boxes = np.empty((2 * leaf_count, 2), np.int64), np.zeros((2 * leaf_count, 2, p))
    spans[1, 0], spans[1, 1] = 0, n
    if level_count == 0:
        return Tree(sample, spans, boxes)
    order, keys = np.arange(n), np.empty(n)
    _fit_box(sample, 0, n, boxes[1])
    for node in range(1, leaf_count):
        start, stop, split_axis = spans[node, 0], spans[node, 1], 0
        for j in range(p):
            if (
                boxes[node, 1, j] - boxes[node, 0, j]
                > boxes[node, 1, split_axis] - boxes[node, 0, split_axis]
            ):
                split_axis = j
            for child in (2 * node, 2 * node + 1):
                boxes[child, 0, j], boxes[child, 1, j] = boxes[node, 0, j], boxes[node, 1, j]
        for index in range(start, stop):
            keys[index] = sample[split_axis, order[index]]
        middle = (start + stop) // 2
        _select_rank(keys, order, start, stop, middle)
        spans[2 * node, 0], spans[2 * node + 1, 1] = start, stop
        spans[2 * node, 1] = spans[2 * node + 1, 0] = middle
        boxes[2 * node, 1, split_axis] = boxes[2 * node + 1, 0, split_axis] = keys[middle]
    x = np.empty((p, n))
    for j in range(p):
        for index in range(n):
            x[j, index] = sample[j, order[index]]
    for node in range(leaf_count, 2 * leaf_count):
        _fit_box(x, spans[node, 0], spans[node, 1], boxes[node])
    for node in range(leaf_count - 1, 0, -1):
        for j in range(p):
            boxes[node, 0, j] = min(boxes[2 * node, 0, j], boxes[2 * node + 1, 0, j])
            boxes[node, 1, j] = max(boxes[2 * node, 1, j], boxes[2 * node + 1, 1, j])
    return Tree(x, spans, boxes)


@jit_inline
def _compute_box_distance(boxes: np.ndarray, node: int, z: np.ndarray) -> float:
    total = 0.0
    for j in range(len(z)):
        total += max(boxes[uint64(node), 0, j] - z[j], z[j] - boxes[uint64(node), 1, j], 0.0) ** 2
    return total


@jit_strict
def search_tree(
    tree: Tree,
    points: np.ndarray,
    norms: np.ndarray,
    min_eigenvalues: np.ndarray,
    squared_radii: np.ndarray,
    neighbour_count: int,
    rows: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Write each point's squared distances within its radius to its row, and their number to `counts`.

    `norms` has one matrix for all points or one for each, and `min_eigenvalues` their smallest squared
    singular values. If `neighbour_count` is positive, the radius shrinks until that many distances remain,
    with the largest last, and `rows` needs `2 * neighbour_count + CHUNK_SIZE` columns. Otherwise a row is
    complete only if it has at least `CHUNK_SIZE` unused columns.
    """
    x, spans, boxes = tree
    leaf_count, capacity = len(spans) // 2, rows.shape[1] - CHUNK_SIZE
    squared_distances, scratch, indices = (
        np.empty(CHUNK_SIZE),
        np.empty(CHUNK_SIZE),
        np.empty(2 * neighbour_count + CHUNK_SIZE, np.int64),
    )
    node_stack, box_distances = np.empty(64, np.int64), np.empty(64)
    for row in range(len(points)):
        z, out, squared_radius = points[row], rows[row], squared_radii[row]
        norm, min_eigenvalue = norms[row % len(norms)], min_eigenvalues[row % len(norms)] * (1 - 1e-9)
        node_stack[0], box_distances[0], depth, found_count, shrink_threshold = 1, 0.0, 1, 0, neighbour_count
        while depth:
            depth -= 1
            node = node_stack[depth]
            if box_distances[depth] * min_eigenvalue > squared_radius:
                continue
            if node < leaf_count:
                left, right = (
                    _compute_box_distance(boxes, 2 * node, z),
                    _compute_box_distance(boxes, 2 * node + 1, z),
                )
                node_stack[depth], box_distances[depth] = 2 * node + (left <= right), max(left, right)
                node_stack[depth + 1], box_distances[depth + 1] = 2 * node + (left > right), min(left, right)
                depth += 2
                continue
            for start in range(spans[node, 0], spans[node, 1], CHUNK_SIZE):
                count = min(CHUNK_SIZE, spans[node, 1] - start)
                for j in range(len(z)):
                    add_coordinate(x, start, count, j, z, norm, squared_distances, scratch)
                kept_count = previous_count = uint64(min(found_count, capacity))
                for index in range(count):
                    out[kept_count] = squared_distances[index]
                    kept_count += uint64(squared_distances[index] <= squared_radius)
                found_count += int(int64(kept_count - previous_count))
                if neighbour_count and found_count >= shrink_threshold:
                    _select_rank(out, indices, 0, found_count, neighbour_count - 1)
                    found_count, squared_radius, shrink_threshold = (
                        neighbour_count,
                        out[neighbour_count - 1],
                        neighbour_count + neighbour_count // 2 + 1,
                    )
        if neighbour_count and found_count > neighbour_count:
            _select_rank(out, indices, 0, found_count, neighbour_count - 1)
            found_count = neighbour_count
        counts[row] = found_count
