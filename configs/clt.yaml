# Theorems 3–5 as n grows: when does the central limit theorem arrive?
store: ../results/clt.zarr
seed: 2027
replicates: 10000
dimensions: [1, 2, 3, 4, 5, 6, 7, 8]
sample_sizes: [1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15]
densities:
  normal: {family: normal}
points:
  mode: 0
estimators:
  knn: {kind: knn}
  kernel: {kind: kernel}
  double: {kind: double}
metrics: [bias, variance, mse, skewness, coverage_clt]
