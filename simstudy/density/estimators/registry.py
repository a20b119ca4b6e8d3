"""The built-in estimators, by the value of the config key `kind`."""

from simstudy.density.estimators import double, kernel, knn
from simstudy.density.estimators.base import Smoother

ESTIMATORS: dict[str, type[Smoother]] = {
    "knn": knn.KnnEstimator,
    "kernel": kernel.KernelEstimator,
    "double": double.DoubleEstimator,
}
