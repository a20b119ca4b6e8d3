#!/usr/bin/env bash
# Runs the driver itself as a SLURM job, and requeues it until the study is done, so that you can log out:
#
#     sbatch driver.sbatch study.yaml --cluster slurm.yaml
#
# The arguments go to `simstudy run`. Without --cluster the study runs on this job's own cores.
#SBATCH --job-name=simstudy-driver
#SBATCH --time=12:00:00
#SBATCH --cpus-per-task=1
#SBATCH --mem=2G
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=simstudy-%j.log

# A run that was killed on another node holds the store for up to a minute.
if [ "${SLURM_RESTART_COUNT:-0}" -gt 0 ]; then sleep "${SIMSTUDY_LEASE_WAIT:-60}"; fi

# Workers' jobs must not inherit this job's memory request.
unset SLURM_MEM_PER_NODE SLURM_MEM_PER_CPU SLURM_CPUS_PER_TASK SLURM_TRES_PER_TASK

# Keep --max-time a little under --time.
simstudy run "$@" --max-time "${SIMSTUDY_MAX_TIME:-11h50m}"
status=$?
if [ "$status" -eq 3 ]; then scontrol requeue "$SLURM_JOB_ID"; fi
exit "$status"
