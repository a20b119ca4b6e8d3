# The double smoother's variance: as Theorem 5 prints it, as corrected, and as simulated.
store: ../results/theorem_5.zarr
seed: 2027
replicates: 20000
dimensions: [1, 2, 4]
sample_sizes: [1e4, 1e6, 1e8, 1e10, 1e12]
densities:
  normal: {family: normal}
points:
  mode: 0
estimators:
  double: {kind: double, k: 1000, kernel: [uniform, epanechnikov, triweight], b: [1, 2]}
metrics: [variance]
