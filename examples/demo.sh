#!/usr/bin/env bash
# usage: demo.sh HONE [TIME]
# Takes a matrix product from a plain loop to a tuned library that a C program calls. It works in a
# temporary folder with a database of its own, and leaves nothing behind.
set -euo pipefail
PATH=$(dirname "$(realpath "$1")"):$PATH
time=${2:-15s}
examples=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"
cp "$examples/plain_loops.schedule" "$examples/matmul.c" .
unset HONE_SERVER
export HONE_DB=$folder/demo.db

step() {
  printf '\n== %s\n$ %s\n' "$1" "${*:2}"
  "${@:2}"
}

product=(matmul M=512 N=512 K=512)
step "Time a plain loop nest" \
  hone measure "${product[@]}" --schedule plain_loops.schedule --run-timeout 60s
step "Search for a faster kernel" hone tune "${product[@]}" --time "$time"
step "Build the best as a library" hone build "${product[@]}" -o lib --name product
step "Link it into a C program" cc -O2 -Ilib matmul.c -Llib -lproduct -Wl,-rpath,lib -o matmul
step "Run that" ./matmul
