"""Two measurements of the error of the bisection sampler's blocks, both far below Monte Carlo error.

`python -m tests.density.bisection_errors` prints them for every case.
"""

import itertools
import math
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from simstudy.density.compiled import blocks, rank_tree
from simstudy.density.kernels import KERNELS, compute_kernel_constants
from simstudy.density.neighbours import NeighbourQuery, NeighbourRows
from simstudy.density.samplers.extent import compute_extent
from simstudy.density.samplers.registry import SAMPLERS
from simstudy.density.user_components import use_code_bundle
from simstudy.density.weights import compute_step_weights
from tests.density.support import create_study

SAMPLER = SAMPLERS["bisection"]
KERNEL_FILE = Path(__file__).with_name("irregular_kernels.py")
USER_KERNELS = [{"use": f"{KERNEL_FILE}:evaluate_{name}"} for name in ("step", "trapezoid", "semicircle")]
WEIGHTS = [
    "unbiased",
    {"uniform": [0.3, 0.7]},
    {"uniform": [0.5, 0.5]},
    *({"beta": shapes} for shapes in ([0.5, 0.5], [0.05, 2], [2, 0.05], [1000, 1000], [1, 100])),
]
DENSITIES = {
    "normal": ("normal", 0),
    "tail": ("normal", 3),
    "cauchy": ({"family": "student_t", "df": 1}, 0),
    "claw": ({"family": "marron_wand", "number": 10}, 0.2),
    "gap": ({"family": "normal_mixture", "weights": [0.3, 0.7], "means": [0, 20], "covariances": [1, 1]}, 0),
    "boundary": ({"family": "uniform", "box": [0, 1]}, 0.1),
}


class Case(NamedTuple):
    """An estimator whose ball holds about `count` points, at the point that `DENSITIES` gives."""

    p: int
    n: float
    count: float
    options: dict
    density: str = "normal"


class Errors(NamedTuple):
    """The error of the mean in standard deviations, the relative error of the variance, and their errors."""

    mean: float
    variance: float
    mean_se: float = 0.0
    variance_se: float = 0.0


def list_cases(sizes):
    """Return the cases for each (n, count) in `sizes`."""
    cases = []
    for n, count in sizes:
        for kind in ("kernel", "double"):
            cases += [Case(p, n, count, {"kind": kind, "kernel": k}) for p in (1, 4, 64) for k in KERNELS]
            cases += [Case(p, n, count, {"kind": kind, "kernel": k}) for p in (1, 3) for k in USER_KERNELS]
            cases += [Case(p, n, count, {"kind": kind, "kernel": "gaussian"}) for p in (2, 32)]
            cases += [Case(1, n, count, {"kind": kind}, density) for density in DENSITIES]
        for p, b in [(1, 1), (2, 2), (64, 1)]:
            cases += [
                Case(p, n, count / b, {"kind": "double", "b": b, "weights": w}) for w in WEIGHTS[p // 64 :]
            ]
    return cases


def fits_in_memory(case):
    """Return whether all neighbours can be drawn. The Gaussian's support holds far more than k."""
    return case.n < 1e5 or not (
        case.options.items() >= {"kind": "double", "kernel": "gaussian"}.items() and case.p > 1
    )


def prepare_plan(case, estimator):
    density, z = DENSITIES[case.density]
    config = {"densities": {"f": density}, "points": {"z": z}, "estimators": {"e": estimator}}
    study = create_study(dimensions=case.p, sample_sizes=case.n, sampler="bisection", **config)
    [cell] = study.simulator.prepare_cells(study.list_cells(study.build_design(None)))
    assert cell.plan, cell.note
    return cell.plan, study.simulator.code


def prepare_case(case):
    table = prepare_plan(case, {"kind": "knn", "k": 1})[0].table
    support = (
        KERNELS["gaussian"].get_squared_support(case.p) if case.options.get("kernel") == "gaussian" else 1
    )
    squared_radius = table.evaluate_quantile(np.array([case.count / case.n]))[0]
    if case.options["kind"] == "double":
        return prepare_plan(case, case.options | {"k": round(case.count)})
    return prepare_plan(case, case.options | {"bandwidth": math.sqrt(squared_radius / support)})


def draw_blocks(plan, replicates):
    """Return the sampler's view of `replicates`, and for each block its row, ends, state and terms."""
    [(_, tree_neighbours)] = SAMPLER.draw_neighbours([replace(plan, width=1)], NeighbourQuery(), replicates)
    view = SAMPLER.select_neighbours(plan, tree_neighbours)
    shared, refined, _, _ = view._terms
    tree, nodes = plan.partition.tree, np.arange(blocks.NODE_COUNT)
    uniforms = view.workspace.get_array("uniforms", (len(tree.ranks), len(view)))
    terms = len(tree.splits) + blocks.NODE_COUNT * np.arange(len(tree.blocks))
    indices, shared_rows = np.nonzero(shared.states[terms] != blocks.REPLACED)
    refinement = view.build_refinement()
    source = view.key, replicates, plan.table.quantile_table
    queue = blocks.draw_shared_terms(*source, tree, refinement, shared, uniforms)
    splits, leaves = blocks.split_queue(*source, queue, refinement)
    refined_terms = len(splits.ranks) + blocks.NODE_COUNT * np.arange(len(leaves.ranks))

    def set_distances(distances):
        shared.squared_distances[terms[indices, None] + nodes, shared_rows[:, None]] = distances[
            : len(indices)
        ]
        refined.squared_distances[refined_terms[:, None] + nodes] = distances[len(indices) :]

    return view, Blocks(
        np.append(shared_rows, leaves.ranks[:, 0]),
        np.concatenate([tree.ranks[tree.blocks[indices]], leaves.ranks[:, 1:]]),
        np.concatenate([uniforms[tree.blocks[indices], shared_rows[:, None]], leaves.bounds[:, :2]]),
        np.append(shared.states[terms[indices], shared_rows], refined.states[refined_terms]) == blocks.INSIDE,
        set_distances,
        plan.partition.weights[terms[indices, None] + nodes] if plan.estimator.sums.weights else 0,
    )


class Blocks(NamedTuple):
    rows: np.ndarray
    ranks: np.ndarray
    uniforms: np.ndarray
    is_inside: np.ndarray
    set_distances: object
    # The sampler's weights at the nodes of the shared blocks, which come first.
    weights: np.ndarray


def evaluate_curves(ranks, uniforms, normals):
    """Return the sampler's U at the five nodes of each block, given the block's two normals."""
    chunk, curves = rank_tree.allocate_chunk(), np.empty((blocks.NODE_COUNT, rank_tree.CHUNK_SIZE))
    result = np.empty((len(ranks), blocks.NODE_COUNT))
    for start in range(0, len(ranks), rank_tree.CHUNK_SIZE):
        part = slice(start, start + rank_tree.CHUNK_SIZE)
        count = len(ranks[part])
        chunk.lows[:count], chunk.highs[:count] = ranks[part].T
        chunk.low_uniforms[:count], chunk.high_uniforms[:count] = uniforms[part].T
        chunk.variates[: 2 * count] = normals[part].ravel()
        rank_tree.evaluate_block_curves(chunk, count, curves)
        result[part] = curves[:, :count].T
    return result


def measure_coupled_errors(case, replicate_count=200):
    """Draw every order statistic, and compare the exact estimate with the one from coupled blocks."""
    plan, code = prepare_case(case)
    view, leaves = draw_blocks(plan, np.arange(replicate_count))
    last = max(
        compute_extent(plan.estimator.query, plan.table, plan.sample.n, 7).width, leaves.ranks.max(initial=0)
    )
    uniforms = rank_tree.draw_order_statistics(view.key, view.replicates, plan.sample.n, 1, last)
    normals = np.empty((len(leaves.rows), 2))
    for index, (row, (low, high), (start, stop)) in enumerate(zip(*leaves[:3], strict=True)):
        centred, m = (uniforms[row, low : high - 1] - start) / (stop - start) - 0.5, high - low - 1
        normals[index] = centred.sum() / math.sqrt(m / 12), (m / 12 - centred @ centred) / math.sqrt(m / 180)
    leaves.set_distances(
        plan.table.evaluate_quantile(evaluate_curves(leaves.ranks, leaves.uniforms, normals))
    )
    with use_code_bundle(code):
        coupled = plan.estimator.estimate_from_neighbours(view)
        exact = plan.estimator.estimate_from_neighbours(NeighbourRows(plan.table.evaluate_quantile(uniforms)))
    exact, coupled = ((values - exact.mean()) / exact.std() for values in (exact, coupled))
    differences = [coupled - exact, (coupled - coupled.mean()) ** 2 - exact**2]
    return Errors(*np.mean(differences, axis=1), *np.std(differences, axis=1) / math.sqrt(replicate_count))


def measure_conditional_errors(case, replicate_count=2):
    """Compare each block's exact mean and variance, given its ends, with those of its curve.

    A block adds Σ K(U) − w(rank) λ(U) to the linearised estimate. The moments of the kernel's term are exact.
    Those of the weighted term are expansions in 1/m, so the double smoother needs many neighbours.
    """
    plan, code = prepare_case(case)
    view, leaves = draw_blocks(plan, np.arange(replicate_count))
    sums, table = plan.estimator.sums, plan.table
    support = sums.kernel.get_squared_support(case.p)
    squared_radii = view.build_refinement().edges / support
    radii, is_inside = squared_radii[leaves.rows, None], leaves.is_inside[:, None]
    lows, m = leaves.ranks[:, :1], np.diff(leaves.ranks) - 1.0
    starts, widths = leaves.uniforms[:, :1], np.diff(leaves.uniforms)
    with use_code_bundle(code):
        kernel_sums = view.sum_kernel(sums.kernel, case.p, squared_radii)
        kernel_scales = compute_kernel_constants(sums.kernel, case.p).factor / kernel_sums[leaves.rows, None]

        def evaluate_kernel(uniforms):
            ratios = np.minimum(table.evaluate_quantile(uniforms) / radii, support)
            return (
                sums.kernel.evaluate_profile(ratios.ravel()).reshape(ratios.shape) * is_inside * kernel_scales
            )

        def evaluate_volumes(uniforms):
            return (table.evaluate_quantile(uniforms) / radii) ** (case.p / 2) * volume_scales

        def compute_weights(nodes):
            offsets = (m + 1) / 2 + nodes * np.sqrt(m * m - 1)
            if not sums.weights:
                return np.zeros(offsets.shape)
            return compute_step_weights(
                sums.weights, sums.rank_count, np.broadcast_to(lows, offsets.shape), offsets
            )

        volume_scales = 0.0
        if sums.weights:
            volume_scales = (
                1
                / view.sum_volume_ratios(sums.weights, sums.rank_count, sums.rank, case.p)[0][
                    leaves.rows, None
                ]
            )
        nodes, weights = np.polynomial.legendre.leggauss(24)
        nodes, weights = nodes / 2, weights / 2
        values = evaluate_kernel(starts + widths * (nodes + 0.5))
        exact_means = m[:, 0] * (values @ weights)
        if sums.weights:
            # E λ(U) = λ + λ″ Var(U)/2 at each rank, and the influence of a point at t is −∫ w λ′ up to t.
            t = 0.5 + nodes * np.sqrt((m - 1) / (m + 1))
            steps = np.sqrt(t * (1 - t) / (m + 2))
            volumes = sum(evaluate_volumes(starts + widths * (t + sign * steps)) for sign in (-1, 1)) / 2
            exact_means -= m[:, 0] * ((compute_weights(nodes) * volumes) @ weights)
            inverse = np.linalg.inv(np.polynomial.legendre.legvander(2 * nodes, 23))
            slopes = np.polynomial.legendre.legval(
                2 * nodes,
                np.polynomial.legendre.legder(inverse @ evaluate_volumes(starts + widths * (nodes + 0.5)).T),
            )
            values = values - np.polynomial.legendre.legval(
                2 * nodes, np.polynomial.legendre.legint(inverse @ (compute_weights(nodes) * slopes).T)
            )
        exact_variances = m[:, 0] * ((values - (values @ weights)[:, None]) ** 2 @ weights)

        normals, probabilities = np.polynomial.hermite_e.hermegauss(4)
        probabilities = np.outer(probabilities, probabilities).ravel() / probabilities.sum() ** 2
        node_weights, block_sums = compute_weights(rank_tree.BLOCK_NODES), []
        if sums.weights:
            node_weights[: len(leaves.weights)] = leaves.weights
        for pair in itertools.product(normals, repeat=2):
            curves = evaluate_curves(leaves.ranks, leaves.uniforms, np.tile(pair, (len(m), 1)))
            terms = evaluate_kernel(curves) - (node_weights * evaluate_volumes(curves) if sums.weights else 0)
            block_sums.append(m[:, 0] * (terms @ rank_tree.BLOCK_WEIGHTS))
        means = probabilities @ block_sums
        variances = probabilities @ (block_sums - means) ** 2
        estimates = np.concatenate(
            [
                plan.estimator.estimate_from_neighbours(SAMPLER.select_neighbours(plan, batch))
                for _, batch in SAMPLER.draw_neighbours([plan], NeighbourQuery(), np.arange(100))
            ]
        )
    deviation = (estimates / estimates.mean()).std()
    mean_error, variance_error = (means - exact_means).sum(), (variances - exact_variances).sum()
    return Errors(mean_error / replicate_count / deviation, variance_error / replicate_count / deviation**2)


COUPLED_CASES = list(filter(fits_in_memory, list_cases([(1e9, 10), (1e9, 400), (1e15, 4000), (4000, 3960)])))
CONDITIONAL_CASES = list_cases([(1e9, 2e4), (1e9, 1e6), (1e15, 1e12), (1e15, 0.5e15), (1e15, 0.99e15)])

if __name__ == "__main__":
    for measure, cases in [
        (measure_conditional_errors, CONDITIONAL_CASES),
        (measure_coupled_errors, COUPLED_CASES),
    ]:
        for case in cases:
            print(measure.__name__, *(f"{error:.1e}" for error in measure(case)), *case, flush=True)
