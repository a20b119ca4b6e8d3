# The standard benchmark: MISE on the 15 normal mixtures of Marron and Wand (1992).
store: ../results/marron_wand.zarr
seed: 2027
replicates: 100
dimensions: 1
sample_sizes: [100, 1000]
densities: {mw: {family: marron_wand, number: all}}
regions: {support: {box: auto}}
estimators: {knn: {kind: knn, a: plugin}, kernel: {kind: kernel, a: plugin}, double: {kind: double, a: plugin},
  gaussian: {kind: kernel, kernel: gaussian, a: [optimal, optimal_exact, optimal_ise]},
  standard: {kind: kernel, kernel: gaussian, bandwidth: [silverman, normal_reference, sheather_jones, lscv]}}
