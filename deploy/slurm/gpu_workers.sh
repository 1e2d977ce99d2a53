#!/usr/bin/env bash
# Lends GPUs to a cluster until the allocation ends, with a builder and a runner on each node. The
# runner times on all the GPUs that it is given. Arguments go to hone-runner.
#
#   export HONE_SERVER=tune.example.org:7070 HONE_TLS_CA=~/keys/server.crt
#   HONE_TOKEN_FILE=~/keys/worker.token sbatch --gpus-per-node=4 --time=2:00:00 gpu_workers.sh
#
#SBATCH --job-name=hone-gpu
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=16G
#SBATCH --ntasks-per-node=1
#SBATCH --signal=TERM@30
set -euo pipefail
: "${HONE_SERVER:?set it to the coordinator, and any standbys after commas}"

# Some releases of Slurm do not pass the job's count of CPUs on to its steps.
on_each_node=(srun --overlap --cpu-bind=none --cpus-per-task="$SLURM_CPUS_PER_TASK")
"${on_each_node[@]}" hone-builder &
"${on_each_node[@]}" hone-runner --device=cuda "$@" &
wait
