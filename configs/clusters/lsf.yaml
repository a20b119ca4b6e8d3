# Workers as LSF jobs: simstudy run study.yaml --cluster lsf.yaml
kind: lsf
jobs: 8       # kept at this number: a job that ends is replaced
logs: logs    # relative to this file, on a disk that the nodes see

# Passed to dask-jobqueue's LSFCluster.
options:
  cores: 16
  memory: 16GB
  walltime: "04:00"   # hours and minutes
  # lsf_units: mb     # LSF_UNIT_FOR_LIMITS, if lsf.conf cannot be read from here
  # queue: normal
  # project: my-project
