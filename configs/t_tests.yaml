# Size and power of Student's and Welch's t-tests when the variances differ. See docs/tutorial.md.
store: ../results/t_tests.zarr
seed: 1947
replicates: 20000

factors:
  difference: [0, 1]
  sd2: [1, 3]
scenarios:
  balanced: {n1: 20, n2: 20}
  small_second: {n1: 30, n2: 10}
  large_second: {n1: 10, n2: 30}

generate: t_tests.py:draw
truth: t_tests.py:true_difference
null_value: 0

estimators:
  student: {use: t_tests.py:student}
  welch: {use: t_tests.py:welch}

metrics: [rejection_rate, coverage, model_se_relative_error]
