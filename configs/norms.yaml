# Theorem 9: the Euclidean, optimal and plug-in norms, at an elongated mode and at a saddle.
store: ../results/norms.zarr
seed: 2027
replicates: 2000
dimensions: [2]
sample_sizes: [1e3, 1e4, 1e5, 1e6, 1e7, 1e8]
densities:
  mode: {family: normal, covariance: [1, 0.04]}
  saddle: {family: normal, mean: [-2, 0]}   # so that the origin is a saddle of the density
points:
  origin: 0
estimators:
  euclidean: {kind: kernel, a: optimal_exact}
  optimal: {kind: kernel, a: optimal_exact, norm: optimal}
  plugin: {kind: kernel, a: plugin, norm: plugin}   # sees the sample alone
exclude:
  - {estimator: plugin, n: [1e6, 1e7, 1e8]}
