# Workers as PBS jobs: simstudy run study.yaml --cluster pbs.yaml
kind: pbs
jobs: 8       # kept at this number: a job that ends is replaced
logs: logs    # relative to this file, on a disk that the nodes see

# Passed to dask-jobqueue's PBSCluster.
options:
  cores: 16
  memory: 16GB
  walltime: "04:00:00"
  # PBS Professional and OpenPBS get select=1:ncpus=16:mem=… by default. Torque needs this instead:
  # resource_spec: nodes=1:ppn=16,mem=16gb
  # queue: workq
  # account: my-project
