seed: 102
replicates: 6
dimensions: [2]
sample_sizes: [2000]
densities:
  normal: {family: normal, covariance: [[1, 0.5], [0.5, 2]]}
points:
  flank: [0.5, 0.25]
estimators:
  knn: {kind: knn, a: [optimal, optimal_exact, 0.5]}
  kernel: {kind: kernel, kernel: [epanechnikov, uniform, biweight, triweight, triangular, gaussian]}
  exact: {kind: kernel, a: optimal_exact}
  double: {kind: double, a: 0.5, b: 2, kernel: [epanechnikov, uniform, biweight, triweight, triangular, gaussian]}
  weighted: {kind: double, a: 0.5, weights: [uniform, {uniform: [0.5, 1]}, {beta: [2, 3]}, unbiased]}
  knn_norm: {kind: knn, k: 30, norm: [euclidean, optimal, {matrix: [[2, 0.5], [0.5, 1]]}]}
  kernel_norm: {kind: kernel, a: 1, norm: [optimal, {matrix: [2, 1]}]}
  double_norm: {kind: double, norm: [euclidean, optimal, {matrix: [2, 1]}]}
metrics: [bias, variance, mse, rmse, mae, median_bias, relative_bias, relative_mse, skewness, kurtosis,
          kolmogorov_distance, coverage_clt]
