#!/usr/bin/env bash
# Fuzzes Weir's parsers. An input that fails, and those that found new paths, are kept in target/fuzz.
# Usage: fuzz.sh SECONDS [TARGET...]    With no TARGET, every folder of tests/fuzz/seeds is one.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
cd "$ROOT"

seconds=${1:?say for how many seconds each target is to run}
targets=("${@:2}")
((${#targets[@]})) || mapfile -t targets < <(ls tests/fuzz/seeds)

RUSTC_WORKSPACE_WRAPPER=$ROOT/tests/fuzz/instrument.sh scripts/build.sh --bin weir-fuzz
for target in "${targets[@]}"; do
  [[ -d tests/fuzz/seeds/$target ]] || die "no fuzz target is named $target"
  mkdir -p "target/fuzz/$target"
  WEIR_FUZZ_TARGET=$target target/release/weir-fuzz -max_total_time="$seconds" -max_len=4096 -len_control=10 -timeout=10 \
    -print_final_stats=1 -artifact_prefix="target/fuzz/$target-" "target/fuzz/$target" "tests/fuzz/seeds/$target"
done
