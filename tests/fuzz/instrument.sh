#!/usr/bin/env bash
# Cargo's wrapper for rustc on Weir's own crates: adds libFuzzer's coverage, and checks for overflow.
# The dependencies stay as they were built for everything else.
set -euo pipefail
[[ ${CARGO_CRATE_NAME:-} == weir_* ]] || exec "$@"
exec "$@" -Copt-level=2 -Ccodegen-units=16 -Coverflow-checks=on -Cstrip=none -Cpasses=sancov-module \
  -Cllvm-args=-sanitizer-coverage-{level=4,inline-8bit-counters,pc-table,trace-compares}
