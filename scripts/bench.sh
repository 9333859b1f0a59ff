#!/usr/bin/env bash
# Prints every figure of docs/benchmarks.md.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
cd "$ROOT"

bench() {
  printf '\n## %s\n\n' "$1"
  target/release/weir-bench "$@"
}

bench sidecar
bench metrics-api
