seed: 203
replicates: {min: 20, max: 400, until: {bias: {absolute: 0.03}, variance: {relative: 0.25}}}
factors:
  n: [2, 10, 40, 200]
  shape: [normal]
generate: inference.py:generate_sample
estimators:
  average: {use: "numpy:mean"}
  middle: {use: "numpy:median"}
truth: 0
metrics: [bias, variance]
