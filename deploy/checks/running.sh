#!/usr/bin/env bash
# Builds the image, and has a cluster finish job.sh twice: in three containers of the image, and
# under the systemd units. It needs root, but no Docker engine and no registry of images.
#
# Its arguments go to `buildah build`. What it makes stays in build-deploy/.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
work=$PWD/build-deploy
keys=$work/keys
limit=300 # Seconds. A job would wait for ever for a worker that fits it.
export BUILDAH_RUNTIME=runc # crun refuses a host that has both versions of cgroups.

buildah() { command buildah --root "$work/storage" --runroot "$work/state" "$@"; }

# Stands in for debian:12-slim. It trusts the same authorities as this host, which a proxy needs.
make_base() {
  buildah inspect --type image base &>/dev/null && return
  local container
  container=$(buildah from scratch)
  rm -rf "$work/root"
  unshare --mount debootstrap --variant=minbase bookworm "$work/root"
  rm "$work"/root/var/cache/apt/archives/*.deb
  mkdir -p "$work/root/usr/local/share"
  cp -r /usr/local/share/ca-certificates "$work/root/usr/local/share"
  buildah add --quiet "$container" "$work/root" /
  buildah commit --quiet --rm "$container" base
  rm -r "$work/root"
}

# No layer is kept, since buildah 1.28 would reuse the one that installed an older .deb.
make_images() {
  local build=(buildah build --layers=false --network host --pull-never)
  "${build[@]}" --file deploy/Dockerfile --build-arg BASE=localhost/base --tag hone "$@" .
  "${build[@]}" --file - --tag hone-systemd deploy/systemd <<'END'
FROM localhost/hone
USER root
RUN apt-get update && apt-get install -y --no-install-recommends systemd
COPY *.service /etc/systemd/system/
RUN systemctl enable hone-coordinator hone-builder hone-runner
END
}

# in_image TOKEN COMMAND...: runs the command in a new container, as the image's own user.
in_image() {
  local container
  container=$(buildah from --pull-never hone)
  buildah run --runtime-flag "root=$work/runc" --network host \
    --volume "$keys:/keys" --volume "$work/shm:/dev/shm" \
    --volume "$PWD/deploy/checks:/checks:ro" --env HONE_SERVER=localhost:7070 \
    --env HONE_TLS_CA=/keys/server.crt --env HONE_TOKEN_FILE="/keys/$1.token" "$container" -- "${@:2}"
}

make_keys() {
  rm -rf "$keys" "$work/shm"
  install -d --owner 10001 "$keys" "$work/shm"
  in_image author hone-coordinator make-credentials /keys --host localhost
}

check_image() {
  in_image worker hone-coordinator --listen=0.0.0.0:7070 --credentials=/keys --db=/tmp/hone.db &
  in_image worker hone-builder &
  in_image worker hone-runner &
  trap 'runc --root "$work/runc" list -q | xargs -r -n 1 runc --root "$work/runc" kill; wait' EXIT
  in_image author timeout "$limit" /checks/job.sh
  # This needs the image's compiler, and Landlock, whose calls systemd-nspawn 252 does not allow.
  in_image author timeout "$limit" hone tune /usr/share/doc/hone/examples/own_kernel/matmul.c \
    --trials 2
}

# Boots the image with systemd added, and with the files that the manual asks for. One more unit
# runs the job, and the container then exits with that unit's status.
check_units() {
  local root
  root=$(buildah mount "$(buildah from --pull-never hone-systemd)")
  install -D --mode 600 --target-directory "$root/etc/hone/keys" "$keys"/*
  echo HONE_DB=/var/lib/hone/hone.db >"$root/etc/hone/coordinator.env"
  echo HONE_SERVER=localhost:7070 >"$root/etc/hone/worker.env"
  install deploy/checks/job.sh "$root/usr/local/bin"
  # A login prompt would hang up the console, which the job writes to.
  systemctl --quiet --root "$root" mask console-getty.service
  cat >"$root/etc/systemd/system/job.service" <<END
[Unit]
Requires=multi-user.target
After=multi-user.target
SuccessAction=exit
FailureAction=exit

[Service]
Type=oneshot
EnvironmentFile=/etc/hone/worker.env
Environment=HONE_TLS_CA=/etc/hone/keys/server.crt HONE_TOKEN_FILE=/etc/hone/keys/author.token
ExecStart=job.sh
TimeoutStartSec=$limit
ExecStopPost=journalctl --no-pager --unit hone-*
StandardOutput=tty
TTYPath=/dev/console
END
  systemd-nspawn --directory "$root" --machine hone-check --private-network --register=no \
    --keep-unit --console=read-only --boot -- --unit=job.service --show-status=error
}

# Each check is a call of this script in namespaces of its own, so that it opens no port of this
# host, and leaves no mount.
if [[ ${1-} == check_* ]]; then
  ip link set lo up
  "$1"
  exit
fi

mkdir -p "$work"
trap 'buildah rm --all >/dev/null' EXIT
make_base
make_images "$@"
make_keys
for part in image units; do
  unshare --mount --net deploy/checks/running.sh "check_$part"
  echo "$part: finished the job"
done
