# What does it cost to choose the smoothing from the sample, against the oracle's a*?
store: ../results/plugin_smoothing.zarr
seed: 2027
replicates: 2000
dimensions: [1, 2]
sample_sizes: [1e3, 1e5]
densities:
  normal: {family: normal}
  bimodal: {family: normal_mixture, weights: [0.6, 0.4], means: [0, {leading: [1.5]}], covariances: [1, 0.25]}
points:
  mode: mode
estimators:
  knn: {kind: knn, a: [optimal, plugin]}
  kernel: {kind: kernel, a: [optimal, plugin]}
  double: {kind: double, a: [optimal, plugin]}
metrics: [mse]
