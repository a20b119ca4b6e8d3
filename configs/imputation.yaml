# Multiple imputation against complete cases. Both pooled analyses share one set of imputations.
seed: 1
replicates: 200
factors: {n: 200}
generate: imputation.py:generate_data
truth:
  beta: {const: 1, x: 0.5}
steps:
  imputed: {use: imputation.py:impute_data, imputations: 5}
estimators:
  complete_cases: imputation.py:fit_complete_cases
  pooled: {use: imputation.py:pool_fits, input: imputed, covariance: [nonrobust, HC3]}
metrics: [bias, empirical_se, model_se, coverage]
