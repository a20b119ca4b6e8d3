seed: 202
replicates: 1030
vectorized: true
factors:
  n: [3, 8]
generate: inference.py:generate_block
estimators:
  average: {use: inference.py:fit_block_mean}
  jitter: {use: inference.py:fit_block_jitter}
truth: 0
metrics: [bias, variance]
