# The paper's three estimators at the mode of a normal density, each with its best smoothing.
name: quickstart
store: ../results/quickstart.zarr
seed: 2027
replicates: 2000
dimensions: [4]
sample_sizes: [1e3, 1e6, 1e9]
densities:
  normal: {family: normal}
points:
  mode: 0
estimators:
  knn: {kind: knn}
  kernel: {kind: kernel}
  double: {kind: double}
