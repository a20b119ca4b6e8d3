seed: 101
replicates: 4
dimensions: [1, 2, 3]
sample_sizes: [600]
densities:
  normal: {family: normal}
  correlated: {family: normal, mean: {leading: [0.2]}, covariance: {leading: [[1, 0.5], [0.5, 2]]}}
  mixture: {family: normal_mixture, weights: [0.6, 0.4], means: [0, {leading: [1.5]}], covariances: [1, 0.25]}
  claw: {family: marron_wand, name: claw}
  trimodal: {family: wand_jones, name: trimodal_1}
  student: {family: student_t, df: 5, mean: 0.1, scale: 1.5}
  uniform: {family: uniform, box: [-2, 3]}
  newtonian: {family: newtonian, radius: 3}
  gamma: {family: scipy, name: gamma, a: 3, loc: -1}
points:
  flank: 0.375
estimators:
  knn: {kind: knn, k: 12}
  kernel: {kind: kernel, bandwidth: 0.5}
  double: {kind: double, k: 12, b: 1.5}
metrics: [bias]
