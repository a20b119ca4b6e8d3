# Workers as Grid Engine jobs: simstudy run study.yaml --cluster sge.yaml
kind: sge
jobs: 8       # kept at this number: a job that ends is replaced
logs: logs    # relative to this file, on a disk that the nodes see

# Passed to dask-jobqueue's SGECluster.
options:
  cores: 16
  memory: 16GB
  walltime: "04:00:00"
  # The slots come from a parallel environment on one host. `qconf -spl` lists your site's.
  job_extra_directives: ["-pe smp 16"]
  # Memory resources differ by site, and most count for each slot. The default is mem_free, at `memory`.
  # resource_spec: h_vmem=1G
  # queue: all.q
