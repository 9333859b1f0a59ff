#!/usr/bin/env bash
# Builds programs into target/release.
# Usage: build.sh [--bin=NAME...]    with none, every program
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
cd "$ROOT"

# Checkouts share a build folder, and Cargo judges by file times, so it could take another checkout's Weir for this one's.
if [[ $(cat "$LAST_BUILT_CHECKOUT" 2>/dev/null) != "$ROOT" ]]; then
  cargo clean --quiet --release --workspace
  mkdir -p "$CACHE"
  echo "$ROOT" >"$LAST_BUILT_CHECKOUT"
fi
cargo build "${CARGO_OPTIONS[@]}" "$@"
