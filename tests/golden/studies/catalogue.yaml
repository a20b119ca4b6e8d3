seed: 103
replicates: 2
dimensions: [1, 2]
sample_sizes: [1e12]
densities:
  marron_wand_1: {family: marron_wand, number: 1}
  marron_wand_2: {family: marron_wand, number: 2}
  marron_wand_3: {family: marron_wand, number: 3}
  marron_wand_4: {family: marron_wand, number: 4}
  marron_wand_5: {family: marron_wand, number: 5}
  marron_wand_6: {family: marron_wand, number: 6}
  marron_wand_7: {family: marron_wand, number: 7}
  marron_wand_8: {family: marron_wand, number: 8}
  marron_wand_9: {family: marron_wand, number: 9}
  marron_wand_10: {family: marron_wand, number: 10}
  marron_wand_11: {family: marron_wand, number: 11}
  marron_wand_12: {family: marron_wand, number: 12}
  marron_wand_13: {family: marron_wand, number: 13}
  marron_wand_14: {family: marron_wand, number: 14}
  marron_wand_15: {family: marron_wand, number: 15}
  wand_jones_1: {family: wand_jones, number: 1}
  wand_jones_2: {family: wand_jones, number: 2}
  wand_jones_3: {family: wand_jones, number: 3}
  wand_jones_4: {family: wand_jones, number: 4}
  wand_jones_5: {family: wand_jones, number: 5}
  wand_jones_6: {family: wand_jones, number: 6}
  wand_jones_7: {family: wand_jones, number: 7}
  wand_jones_8: {family: wand_jones, number: 8}
  wand_jones_9: {family: wand_jones, number: 9}
  wand_jones_10: {family: wand_jones, number: 10}
  wand_jones_11: {family: wand_jones, number: 11}
  wand_jones_12: {family: wand_jones, number: 12}
points:
  flank: 0.375
estimators:
  knn: {kind: knn, k: 10}
metrics: [bias]
