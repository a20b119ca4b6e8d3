# Theorems 3–5 away from a normal's mode: three units into the tail, and for a heavy-tailed density.
store: ../results/clt_tails.zarr
seed: 2027
replicates: 10000
sampler: bisection
dimensions: [1, 2, 4, 8]
sample_sizes: [1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15]
densities:
  normal: {family: normal}
  cauchy: {family: student_t, df: 1}
points:
  mode: 0
  tail: {leading: [3]}
estimators:
  knn: {kind: knn}
  kernel: {kind: kernel}
  double: {kind: double}
exclude:
  - {density: normal, point: mode}   # clt.yaml has it
