# Workers as HTCondor jobs: simstudy run study.yaml --cluster htcondor.yaml
kind: htcondor
jobs: 8       # kept at this number: a job that ends is replaced
logs: logs    # relative to this file, on a disk that the nodes see

# Passed to dask-jobqueue's HTCondorCluster.
options:
  cores: 1
  memory: 2GB
  disk: 1GB
  # HTCondor has no `walltime`. Further lines of the submit file go here:
  # job_extra_directives: {accounting_group: my-group}
