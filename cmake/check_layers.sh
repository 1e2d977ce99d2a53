#!/usr/bin/env bash
# Fails, and names the folders, if the product's folders include each other in a cycle.
# Nothing includes a program's main.cc, so that file may include any folder.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
grep -rE '^#include "' --include='*.cc' --include='*.h' --exclude=main.cc \
  builder_worker client common coordinator gpu_check runner_agent |
  sed -nE 's|^([^:]*)/[^/:]*:#include "(.*)/[^/]*".*|\1 \2|p' | tsort >/dev/null
