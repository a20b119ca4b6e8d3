seed: 106
replicates: 6
dimensions: [2]
sample_sizes: [300]
densities:
  sheared: {use: user_density.py:ShearedNormal, shear: 0.5}
  normal: {family: normal}
points:
  flank: 0.375
regions:
  box: {box: [-0.5, 0.5], nodes: 16}
estimators:
  knn: {kind: knn, k: 12}
  subsample: {use: user_density.py:estimate_from_subsample, width: 1}
  cosine: {kind: kernel, kernel: user_density.py:evaluate_cosine, bandwidth: 0.75}
  double_cosine: {kind: double, kernel: user_density.py:evaluate_cosine, k: 12}
  distances: {use: user_density.py:estimate_from_distances, reach: [{k: 10}, {a: 0.5}, {radius: 0.75}]}
metrics: [bias, mise, user_density.py:compute_error_quantile]
