# shellcheck shell=bash
# Functions that install what ./dev lacks, and say so. Sourced from the repository's root.

# What does not come from the distribution lives here, shared by all checkouts.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/hone-dev

say() { echo "dev: $*" >&2; }

die() {
  say "$*"
  exit 1
}

# need_packages NAME...: the names are the same in Debian 12, Debian 13 and Ubuntu 24.04.
need_packages() {
  if ! command -v apt-get >/dev/null; then
    say "no apt-get here; assuming that you have installed the equivalents of: $*"
    return
  fi
  local installed package missing=() as_root=()
  installed=$(dpkg-query -W -f '${db:Status-Status} ${Package}\n')
  for package; do
    grep -qxF "installed $package" <<<"$installed" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "no sudo here; as root, run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  say "installing with ${as_root[*]:+sudo }apt-get: ${missing[*]}"
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# need_venv NAME REQUIREMENTS [PIP_FLAG...]: makes $cache/NAME from the distribution's Python,
# whichever one comes first on the PATH.
need_venv() {
  local venv=$cache/$1 requirements=$2
  cmp -s "$requirements" "$venv/installed.txt" && return
  need_packages python3 python3-venv
  say "installing $requirements from PyPI into $venv"
  /usr/bin/python3 -m venv "$venv"
  "$venv/bin/python" -m pip install --quiet "${@:3}" -r "$requirements" >&2
  cp "$requirements" "$venv/installed.txt"
}

# need_conda NAME REQUIREMENTS: makes $cache/NAME from conda-forge. Check conda_client first.
need_conda() {
  local prefix=$cache/$1 requirements=$2
  cmp -s "$requirements" "$prefix/installed.txt" && return
  say "installing $requirements from conda-forge into $prefix"
  rm -rf "$prefix"
  "$(conda_client)" create --quiet --yes --prefix "$prefix" --override-channels \
    --channel conda-forge --file "$requirements" >&2
  cp "$requirements" "$prefix/installed.txt"
}

# Prints the path of a client for conda-forge, or fails if there is none.
conda_client() { command -v micromamba || command -v mamba || command -v conda; }
