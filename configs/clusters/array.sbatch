#!/usr/bin/env bash
# Runs a study as a SLURM job array, with no scheduler process and no traffic between nodes:
#
#     bash array.sbatch 500 study.yaml
#
# This submits one job for each of 500 shards, and a job that merges them once all have ended.
# The nodes must see the study's directory. To finish an incomplete study, submit it again.
#SBATCH --job-name=simstudy-shard
#SBATCH --time=04:00:00
#SBATCH --cpus-per-task=1
#SBATCH --mem=2G
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=simstudy-%A-%a.log
set -u
shard_count=$1 config=$2

if [ -z "${SLURM_ARRAY_TASK_ID:-}" ]; then
    job_id=$(sbatch --parsable --array="1-$shard_count" "$0" "$shard_count" "$config") || exit
    # After a failed shard too, since the merge then lists what is missing.
    exec sbatch --dependency="afterany:${job_id%%;*}" --job-name=simstudy-merge --time=01:00:00 --mem=2G \
        --output=simstudy-merge-%j.log --wrap "simstudy merge $(printf %q "$config")"
fi

# A run that was killed on another node holds the shard's store for up to a minute.
if [ "${SLURM_RESTART_COUNT:-0}" -gt 0 ]; then sleep "${SIMSTUDY_LEASE_WAIT:-60}"; fi

# Keep --max-time a little under --time.
simstudy run "$config" --shard "$SLURM_ARRAY_TASK_ID/$shard_count" --workers "${SLURM_CPUS_PER_TASK:-1}" \
    --max-time "${SIMSTUDY_MAX_TIME:-3h50m}"
status=$?
if [ "$status" -eq 3 ]; then scontrol requeue "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"; fi
exit "$status"
