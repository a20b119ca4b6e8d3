# Theorem 5 to within 1%. The double smoother has no exact values, so this takes many replicates.
store: ../results/clt_double.zarr
seed: 2027
replicates: 400000
sampler: bisection
dimensions: [1, 2, 3, 4, 5, 6, 7, 8]
sample_sizes: [1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15]
densities:
  normal: {family: normal}
points:
  mode: 0
estimators:
  double: {kind: double}
# A cell takes seconds. From p = 5, keep only sizes on each side of a 1% error, as clt.yaml predicts it.
exclude:
  - {p: [2, 3], n: [1e12, 1e13, 1e14]}
  - {p: [5, 6, 7, 8], n: [1e5, 1e6]}
  - {p: 4, n: [1e12, 1e13, 1e14, 1e15]}
  - {p: 5, n: [1e7, 1e10, 1e11, 1e14, 1e15]}
  - {p: 6, n: [1e7, 1e8, 1e11, 1e12, 1e15]}
  - {p: 7, n: [1e7, 1e8, 1e9, 1e10, 1e13]}
  - {p: 8, n: [1e7, 1e8, 1e9, 1e10, 1e11, 1e14]}
