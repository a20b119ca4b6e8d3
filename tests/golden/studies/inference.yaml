seed: 201
replicates: 16
factors:
  n: [10]
  shape: [normal, laplace]
scenarios:
  centred: {}
  shifted: {shift: 0.5}
generate: inference.py:generate_sample
estimators:
  moments: {use: inference.py:fit_moments}
  resample: {use: inference.py:fit_resample, size: [5, 20]}
truth:
  location: inference.py:get_location
  square: inference.py:simulate_square
  tail: {value: 0.2, mcse: 0.01}
level: 0.9
null_value: 0
metrics: [bias, relative_bias, variance, empirical_se, mse, rmse, relative_mse, model_se, model_se_relative_error,
          coverage, coverage_bias_eliminated, interval_length, rejection_rate, relative_precision, mae, median_bias,
          skewness, kurtosis, inference.py:compute_se_ratio,
          {name: error_quantile, use: inference.py:compute_error_quantile, probability: 0.75}]
