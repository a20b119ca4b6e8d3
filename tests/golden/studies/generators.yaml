seed: 204
replicates: 5
factors:
  n: [4]
generate: generators.py:generate_sample
estimators:
  globals: {use: generators.py:draw_from_globals}
  module_generators: {use: generators.py:draw_from_module_generators}
  new_generators: {use: generators.py:draw_from_new_generators}
  import_constant: {use: generators.py:add_import_constant}
  file_offset: {use: generators.py:add_file_offset}
  constants: {use: generators.py:add_constants, weights: {value: [0.25, 0.75]}}
  module_attribute: {use: generators.py:add_module_attribute}
  whole_module: {use: generators.py:add_whole_module}
truth: generators.py:simulate_truth
files: [offsets.txt]
metrics: [bias, generators.py:compute_jittered_mean]
