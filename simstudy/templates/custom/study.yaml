# The mean and trimmed means, as estimators of the centre of a symmetric distribution.
# Run it with `simstudy run study.yaml`.
# Add replicates, sizes, scenarios or estimators and run it again: only what is missing is computed.

seed: 1
replicates: 2000

# Factors are crossed with each other and with the scenarios. A function receives those in its signature.
factors:
  n: [20, 100]
scenarios:
  normal: {}
  outliers: {outliers: 0.1}

# Draws one replicate's data, which every estimator receives.
generate: methods.py:draw

# A number, a function of the factors, or a mapping of estimands to these.
truth: 0

# Further keys are passed to the function, and a list is a sweep.
estimators:
  mean: {use: methods.py:sample_mean}
  trimmed: {use: methods.py:trimmed_mean, cut: [0.1, 0.25]}

# Coverage is of intervals at this level.
level: 0.95
metrics: [bias, empirical_se, model_se, coverage]
