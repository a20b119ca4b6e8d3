seed: 105
replicates: 3
dimensions: [1, 2]
sample_sizes: [500]
densities:
  normal: {family: normal, covariance: {leading: [2]}}
points:
  flank: 0.375
estimators:
  knn: {kind: knn, a: plugin}
  kernel: {kind: kernel, a: plugin, norm: [euclidean, plugin, sphered]}
  double: {kind: double, a: plugin}
  fixed: {kind: knn, k: 20, norm: [plugin, sphered]}
metrics: [bias]
