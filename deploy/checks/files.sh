#!/usr/bin/env bash
# Has each file in deploy/ checked by the tool that reads it, and starts none of hone's programs.
# ./dev check-deploy puts those tools, and hone's programs, on the PATH.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
scratch=$(mktemp -d)
trap 'jobs -p | xargs -r kill -KILL; rm -rf "$scratch"' EXIT

check_compose() {
  HONE_UID=1000 PGPASSWORD=unused docker-compose --file compose.yaml --profile gpu config --quiet
}

# systemd looks for the programs in its own folders, so the copies name them in full.
check_systemd() {
  local unit program findings
  for unit in systemd/*.service; do
    program=$(basename "$unit" .service)
    sed "s|^ExecStart=$program|ExecStart=$(command -v "$program")|" "$unit" >"$scratch/$program.service"
  done
  # A setting that it does not know is only a warning.
  findings=$(systemd-analyze verify "$scratch"/*.service 2>&1) && [[ -z $findings ]] && return
  echo "$findings" >&2
  return 1
}

check_kubernetes() { checks/kubernetes.sh; }

check_slurm() { shellcheck slurm/*.sh; }

# A real Prometheus on loopback, with no coordinator to scrape, must raise the alert for that.
check_prometheus() {
  local address=127.0.0.1:${HONE_PROMETHEUS_PORT:-19090}
  echo "{global: {evaluation_interval: 1s}, rule_files: ['$PWD/prometheus/alerts.yaml']}" \
    >"$scratch/prometheus.yaml"
  prometheus --config.file "$scratch/prometheus.yaml" --storage.tsdb.path "$scratch/series" \
    --web.listen-address "$address" 2>"$scratch/prometheus.log" &
  for _ in {1..60}; do
    sleep 1
    [[ $(curl --silent --noproxy '*' "$address/api/v1/alerts") == *HoneNoLeader* ]] && return
  done
  tail "$scratch/prometheus.log" >&2
  return 1
}

for part in compose systemd kubernetes slurm prometheus; do
  "check_$part"
  echo "$part: accepted"
done
