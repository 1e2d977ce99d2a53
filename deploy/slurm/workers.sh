#!/usr/bin/env bash
# Lends whole nodes to a cluster until the allocation ends: a builder and a runner on each, which
# take turns on its cores. Arguments go to hone-runner.
#
#   export HONE_SERVER=tune.example.org:7070 HONE_TLS_CA=~/keys/server.crt
#   HONE_TOKEN_FILE=~/keys/worker.token sbatch --nodes=4 --time=2:00:00 workers.sh
#
#SBATCH --job-name=hone
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --ntasks-per-node=1
#SBATCH --signal=TERM@30
set -euo pipefail
: "${HONE_SERVER:?set it to the coordinator, and any standbys after commas}"

on_each_node=(srun --overlap --cpu-bind=none)
"${on_each_node[@]}" hone-builder &
"${on_each_node[@]}" hone-runner "$@" &
wait
