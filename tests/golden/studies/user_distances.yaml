seed: 107
replicates: 6
dimensions: [2]
sample_sizes: [300]
densities:
  normal: {family: normal}
points:
  flank: 0.375
estimators:
  cosine: {kind: kernel, kernel: user_density.py:evaluate_cosine, bandwidth: 0.75}
  double_cosine: {kind: double, kernel: user_density.py:evaluate_cosine, k: 12}
  distances: {use: user_density.py:estimate_from_distances, reach: [{k: 10}, {a: 0.5}, {radius: 0.75}]}
metrics: [bias]
