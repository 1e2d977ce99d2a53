#!/usr/bin/env bash
# What a user asks of a new cluster. It runs in the image, with the variables that name the cluster.
set -euo pipefail
cd "$(mktemp -d)"

for _ in {1..60}; do
  workers=$(hone runners --json 2>/dev/null | wc -l) || true
  ((workers < 2)) || break
  sleep 1
done
hone runners
((workers == 2))

product=(matmul M=64 N=64 K=64)
hone tune "${product[@]}" --trials 8 --json >job.json
grep -qF '"state":"JOB_STATE_DONE","trials_done":8,' job.json
hone build "${product[@]}" --strict -o cpu
# This needs the image's NVRTC.
hone build "${product[@]}" --target cuda:sm_90 -o cuda
test -s cpu/libmatmul.so -a -s cuda/libmatmul.so
