store: study.zarr
seed: 1
replicates: 20
factors:
  n: [5, 6]
  source: ["mysql://me:hunter10@db", "mysql://me:hunter11@db"]
generate: methods.py:generate_data
truth: methods.py:compute_truth
estimators:
  mean: {use: methods.py:estimate_mean, mirror: ["ftp://me:hunter12@host"], cache: "redis://:hunter13@host"}
metrics: [bias]
