# The Newtonian model's rate of 1/n at a point, and Theorem 2's Hellinger risk over a region.
store: ../results/super_efficiency.zarr
seed: 2027
replicates: 2000
dimensions: [1, 2, 3]
sample_sizes: [1e2, 1e3, 1e4, 1e5]
densities:
  newtonian: {family: newtonian}
  normal: {family: normal, covariance: 0.25}
points:
  inside: [0.45, 0, 0]
regions:
  core: {box: [-1, 1]}
estimators:
  fixed: {kind: kernel, bandwidth: 0.4}   # its ball lies where the Newtonian density is harmonic
  kernel: {kind: kernel}
  knn: {kind: knn}
metrics: [bias, mse, hellinger, mise]
exclude:
  - {point: core, p: 3}
  - {point: core, estimator: fixed}
  - {point: core, estimator: knn, p: 2, n: 1e5}
