# A density, a kernel, two estimators and a metric of your own, beside the paper's three estimators.
# Needs scikit-learn.
name: own_methods
store: ../results/own_methods.zarr
seed: 2027
replicates: 200
dimensions: [2]
sample_sizes: [2000]
densities:
  banana: {use: own_methods.py:Banana, bend: 0.5}
points:
  mode: 0
estimators:
  knn: {kind: knn}
  kernel: {kind: kernel, bandwidth: 0.6}
  double: {kind: double}
  cosine: {kind: kernel, kernel: own_methods.py:cosine}
  scikit_learn: {use: own_methods.py:scikit_learn, bandwidth: 0.6}
  unbiased_knn: {use: own_methods.py:unbiased_knn, reach: {a: 1}}
metrics: [bias, mse, own_methods.py:tail_error]
