#!/usr/bin/env bash
# Runs the unit and process tests, then the cluster tests on a new cluster, which it removes.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
cd "$ROOT"

cargo_test() { cargo test "${CARGO_OPTIONS[@]}" --no-fail-fast "$@"; }

mapfile -t local_tests < <(cargo metadata --no-deps --format-version 1 |
  jq -r '.packages[].targets[] | select(.kind == ["test"] and .name != "cluster") | "--test=" + .name')
((${#local_tests[@]})) || die "cannot list the tests"
cargo_test --lib --bins "${local_tests[@]}"

trap 'tests/cluster/cluster.sh test down' EXIT
tests/cluster/cluster.sh test up
tests/cluster/cluster.sh test install -f tests/cluster/values.yaml
# These mostly wait, so more run at once than there are cores.
cargo_test --test cluster -- --test-threads 4
