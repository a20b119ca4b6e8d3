"""Many points on one sample, compared with the k-d trees of SciPy and scikit-learn."""

from functools import partial

import numpy as np
from scipy.spatial import cKDTree
from sklearn.neighbors import KernelDensity, NearestNeighbors

from benchmarks.peers import compute_ball_volume
from benchmarks.timing import Rows, format_duration, format_ratio, measure_seconds
from simstudy.density import estimate


def _compute_volume(p: int, radius: np.ndarray | float) -> np.ndarray | float:
    return compute_ball_volume(p) * radius**p


def _estimate_with_scipy(
    data: np.ndarray, points: np.ndarray, kind: str, k: int = 0, bandwidth: float = 0
) -> np.ndarray:
    (n, p), tree = data.shape, cKDTree(data)
    if kind == "knn":
        return k / n / _compute_volume(p, tree.query(points, [k])[0][:, 0])
    pairs = cKDTree(points).sparse_distance_matrix(tree, bandwidth, output_type="ndarray")
    sums = np.bincount(pairs["i"], 1 - (pairs["v"] / bandwidth) ** 2, len(points))
    return (p + 2) / 2 * sums / n / _compute_volume(p, bandwidth)


def _estimate_with_sklearn(
    data: np.ndarray, points: np.ndarray, kind: str, k: int = 0, bandwidth: float = 0
) -> np.ndarray:
    if kind == "knn":
        radii = NearestNeighbors(n_neighbors=k, algorithm="kd_tree").fit(data).kneighbors(points)[0][:, -1]
        return k / len(data) / _compute_volume(data.shape[1], radii)
    return np.exp(KernelDensity(kernel="epanechnikov", bandwidth=bandwidth).fit(data).score_samples(points))


def benchmark_many_points() -> Rows:
    """`density.estimate` at a tenth as many points as observations, with a = 1, all on one core."""
    rng = np.random.default_rng(1)
    for n, p in [(100_000, 2), (100_000, 5), (3000, 3)]:
        data, points = rng.standard_normal((n, p)), rng.standard_normal((n // 10, p))
        for kind, options in [
            ("knn", {"k": round(n ** (4 / (p + 4)))}),
            ("kernel", {"bandwidth": n ** (-1 / (p + 4))}),
        ]:
            run_simstudy, *peer_runs = (
                partial(function, data, points, kind, **options)
                for function in (estimate, _estimate_with_scipy, _estimate_with_sklearn)
            )
            np.testing.assert_allclose(run_simstudy(), peer_runs[0](), rtol=1e-9, atol=1e-15)
            durations = [
                measure_seconds(run_simstudy),
                *(measure_seconds(run_peer, 1 if n > 10_000 else 3) for run_peer in peer_runs),
            ]
            row = {"n": f"{n:,}", "p": p, "kind": kind}
            row |= dict(
                zip(["simstudy", "SciPy", "scikit-learn"], map(format_duration, durations), strict=True)
            )
            yield row | {
                "faster by": format_ratio(min(durations[1:]) / durations[0]),
                "with default smoothing": format_duration(
                    measure_seconds(partial(estimate, data, points, kind), 1)
                ),
            }
