# Workers as SLURM jobs: simstudy run study.yaml --cluster slurm.yaml
kind: slurm
jobs: 8       # kept at this number: a job that is cancelled or hits its wall time is replaced
logs: logs    # relative to this file, on a disk that the nodes see

# Passed to dask-jobqueue's SLURMCluster.
options:
  cores: 16
  memory: 16GB
  walltime: "04:00:00"
  # queue: compute
  # account: my-project
  # interface: ib0
  # job_script_prologue: [module load python]
