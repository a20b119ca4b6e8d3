# How much of the true optimal norm's gain does the plug-in norm win? Each site is moved to the origin.
store: ../results/plugin_norm.zarr
seed: 2027
replicates: 4000
dimensions: [2]
sample_sizes: [1e5]
densities:
  elongated: {family: normal, covariance: [1, 0.04]}
  crossed:   # two modes tilted opposite ways, so that sphering the data does harm
    family: normal_mixture
    weights: [0.5, 0.5]
    means: [[0, 0], [4, 0]]
    covariances: [[[1, 0.9], [0.9, 1]], [[1, -0.9], [-0.9, 1]]]
  nested:
    family: normal_mixture
    weights: [0.5, 0.5]
    means: [0, 0]
    covariances: [[[0.25, 0.225], [0.225, 0.25]], [[2, -1.8], [-1.8, 2]]]
  round: {family: normal}
  saddle: {family: normal, mean: [-2, 0]}
points:
  origin: 0
estimators:
  euclidean: {kind: kernel}
  optimal: {kind: kernel, norm: optimal}
  plugin: {kind: kernel, norm: plugin}
  wide_plugin: {kind: kernel, norm: plugin, bandwidth: 0.8}   # the optimal norm has no a* at a saddle
metrics: [mse]
exclude:
  - {density: saddle, estimator: [optimal, plugin]}
  - {density: [elongated, crossed, nested, round], estimator: wide_plugin}
