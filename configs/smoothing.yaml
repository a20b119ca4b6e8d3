# Is a* the best a, and does the MSE then fall as n^(−4/(p+4))?
store: ../results/smoothing.zarr
seed: 2027
replicates: 4000
dimensions: [1, 2, 4]
sample_sizes: [1e3, 1e4, 1e5, 1e6]
densities:
  normal: {family: normal}
points:
  mode: 0
estimators:
  knn: {kind: knn, a: optimal}
  kernel: {kind: kernel, a: optimal}
  double: {kind: double, a: optimal}
  knn_sweep: {kind: knn, a: &sweep [0.25, 0.5, 1, 2, 4, 8, 16]}
  kernel_sweep: {kind: kernel, a: *sweep}
  double_sweep: {kind: double, a: *sweep}
exclude:
  - {estimator: [knn_sweep, kernel_sweep, double_sweep], n: [1e3, 1e4, 1e5]}
  - {estimator: [knn_sweep, kernel_sweep, double_sweep], p: [1, 4]}
