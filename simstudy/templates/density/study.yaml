# A density study. Run it with `simstudy run study.yaml`; `simstudy plan study.yaml` forecasts time and disk.
# Add to any list or mapping later and run it again: only what is missing is computed.
name: study                  # the results go to results/<name>.zarr, beside this file
seed: 1
replicates: 2000             # or {max: 1e5, until: {mse: {relative: 0.02}}}
dimensions: [2]
sample_sizes: [1e3, 1e6]

densities:                   # a number applies to every coordinate; `leading` pads with zeros
  normal: {family: normal}   # options: mean, covariance
  bimodal: {family: normal_mixture, weights: [0.6, 0.4], means: [0, {leading: [1.5]}], covariances: [1, 0.25]}

points:
  centre: 0

estimators:                  # `a: optimal`, the default, is tuned by the true density: an oracle
  knn: {kind: knn}
  kde: {kind: kernel, kernel: epanechnikov, a: [0.5, 1]}   # a list is a sweep

metrics: [bias, variance, mse]
sampler: auto                # bisection and local draw distances alone; full draws all n points
# exclude: [{density: bimodal, n: 1e6}]
