# Lasso against ridge, by prediction error and false discovery rate.
seed: 1
replicates: 300
scenarios: lasso_design.csv
generate: lasso.py:generate_data
truth: {beta: lasso.py:get_coefficients}
estimators:
  lasso: {use: lasso.py:fit_lasso, penalty: [0.1, 0.2]}
  ridge: {use: lasso.py:fit_ridge, penalty: 0.2}
metrics: [mse, {mean: [test_mse, false_discovery]}]
