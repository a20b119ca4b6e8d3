seed: 108
replicates: 2
dimensions: [1]
sample_sizes: [50]
densities:
  logistic: {use: logged_density.py:LoggedLogistic}
estimators:
  knn: {kind: knn}
