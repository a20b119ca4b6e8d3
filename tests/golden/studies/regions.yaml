seed: 104
replicates: 3
dimensions: [1, 2, 3]
sample_sizes: [150]
densities:
  mixture: {family: normal_mixture, weights: [0.6, 0.4], means: [0, {leading: [1.5]}], covariances: [1, 0.5]}
regions:
  default_nodes: {box: [-1, 1]}
  explicit_nodes: {box: [-2, 3], nodes: 64}
points:
  mode: mode
  line: {line: {from: -1, to: 1, count: 2}}
  grid: {grid: {x: [-1, 1], y: [0, 1], count: [2, 2]}}
estimators:
  knn: {kind: knn, k: 12}
  kernel: {kind: kernel, bandwidth: 0.75, kernel: [epanechnikov, gaussian]}
  double: {kind: double, k: 12}
metrics: [bias, mise, miae, hellinger]
