# The usual standard error is conservative for the sample effect, unless the effect is constant.
seed: 1
replicates: 1000
factors: {n: 100, heterogeneity: [0, 3]}
generate: causal.py:generate_data
truth: causal.py:get_sample_effect
estimators:
  regression: {use: causal.py:fit_regression, adjusted: [false, true]}
metrics: [bias, variance, empirical_se, model_se, coverage]
