"""The accuracy of the default of `density.fit`, compared with SciPy's `gaussian_kde`."""

from collections.abc import Iterator

import numpy as np
from scipy import stats
from sklearn import datasets
from statsmodels import datasets as statsmodels_datasets

from benchmarks.timing import Rows
from simstudy.density import fit

SAMPLE_COUNT = 10
# The weights, the means along the first axis and the standard deviations of spherical normal components.
MIXTURES = {
    "normal": ([1], [0], [1]),
    "separated": ([0.5, 0.5], [-3, 3], [0.5, 0.5]),
    "spiked": ([2 / 3, 1 / 3], [0, 0], [1, 0.1]),
}


def _compute_ise(rows: np.ndarray, covariance: np.ndarray, mixture: tuple[list[float], ...]) -> float:
    """Return a Gaussian kernel estimate's exact ISE, from convolutions of normal densities."""
    identity = np.eye(rows.shape[1])
    components = [(w, mean * identity[0], sd**2 * identity) for w, mean, sd in zip(*mixture, strict=True)]
    evaluate_normal = stats.multivariate_normal.pdf
    ise = evaluate_normal(rows[:, None] - rows, cov=2 * covariance).mean()
    for weight, mean, variance in components:
        ise -= 2 * weight * evaluate_normal(rows, mean, variance + covariance).mean()
        ise += weight * sum(w * evaluate_normal(mean, m, variance + v) for w, m, v in components)
    return float(ise)


def benchmark_default_ise() -> Rows:
    """the default's mean ISE over SciPy's, on 10 samples of 500."""
    for name, mixture in MIXTURES.items():
        for p in (1, 2, 3, 5, 10, 15) if name == "normal" else (1, 2):
            rng, errors = np.random.default_rng(p), []
            for _ in range(SAMPLE_COUNT):
                labels = rng.choice(len(mixture[0]), 500, p=mixture[0])
                rows = rng.standard_normal((500, p)) * np.take(mixture[2], labels)[:, None]
                rows[:, 0] += np.take(mixture[1], labels)
                fitted = fit(rows)
                covariance = fitted.bandwidth**2 * np.linalg.inv(fitted.norm.T @ fitted.norm)
                covariances = covariance, stats.gaussian_kde(rows.T).covariance
                errors.append([_compute_ise(rows, matrix, mixture) for matrix in covariances])
            yield {"density": name, "p": p, "ISE over SciPy's": f"{np.divide(*np.sum(errors, axis=0)):.2f}"}


def _load_tables() -> Iterator[tuple[str, np.ndarray]]:
    for name in ("iris", "wine", "diabetes"):
        yield name, getattr(datasets, f"load_{name}")().data
    yield "breast_cancer", datasets.load_breast_cancer().data[:, :10]
    for name in (
        "anes96",
        "ccard",
        "elnino",
        "engel",
        "fair",
        "grunfeld",
        "macrodata",
        "statecrime",
        "sunspots",
    ):
        yield (
            name,
            getattr(statsmodels_datasets, name).load_pandas().data.select_dtypes("number").to_numpy(float),
        )


def benchmark_default_likelihood() -> Rows:
    """the mean log likelihood of a held-out quarter of each table."""
    for name, table in _load_tables():
        rows = np.random.default_rng(1).permutation(table)[:2000]
        test, train = np.split(rows, [len(rows) // 4])
        yield {
            "table": name,
            "n": len(train),
            "p": train.shape[1],
            "simstudy": f"{fit(train).logpdf(test).mean():.2f}",
            "SciPy": f"{stats.gaussian_kde(train.T).logpdf(test.T).mean():.2f}",
        }
