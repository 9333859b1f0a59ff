#!/usr/bin/env bash
# Cross-builds the programs for arm64, and has them answer a question under emulation.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../../scripts/common.sh"
cd "$ROOT"

readonly TRIPLE=aarch64-unknown-linux-gnu GCC=$TOOLS-arm64/bin/aarch64-conda-linux-gnu
readonly SYSROOT=$TOOLS-arm64/aarch64-conda-linux-gnu/sysroot PROGRAMS=$CACHE/arm64/$TRIPLE/debug

# conda-forge has the source of this Rust's standard library, but no build of it for arm64.
build() (
  export PATH=$TOOLS-arm64/bin:$PATH RUSTC_BOOTSTRAP=1 CARGO_PROFILE_DEV_DEBUG=0
  export CARGO_TARGET_DIR=$CACHE/arm64 CARGO_BUILD_BUILD_DIR=$CACHE/arm64
  export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=$GCC-gcc
  export CC_aarch64_unknown_linux_gnu=$GCC-gcc CXX_aarch64_unknown_linux_gnu=$GCC-g++ AR_aarch64_unknown_linux_gnu=$GCC-ar
  export BINDGEN_EXTRA_CLANG_ARGS=--sysroot=$SYSROOT
  cargo build --locked -Zbuild-std --target "$TRIPLE" --features weir-server/every-cpu \
    --package=weir-{server,sidecar,gateway,operator}
)

emulate() { # PROGRAM ARG...
  local libraries=("$TOOLS"-arm64/lib/gcc/aarch64-*/*)
  exec qemu-aarch64 -cpu neoverse-n1 -L "$SYSROOT" -E "LD_LIBRARY_PATH=${libraries[0]}" "$PROGRAMS/$1" "${@:2}"
}

# Starts a program on ports that the system picks, and sets `address` to the one that takes requests.
start() { # PROGRAM ARG...
  local try
  emulate "$@" --listen 127.0.0.1:0 --log-format json 2>"$work/$1.log" &
  for ((try = 0; try < 600; try++)); do
    address=$(jq -Rr 'fromjson? | select(.purpose == "inference") | .address' "$work/$1.log")
    [[ -z $address ]] || return 0
    sleep 0.5
  done
  die "$1 did not start: $(<"$work/$1.log")"
}

build
work=$(mktemp -d)
trap 'jobs -p | xargs -r kill; rm -rf "$work"' EXIT
(emulate weir-operator --version)
start weir-server --model "$WEIR_TEST_MODEL" --slots 1 --context-length 128
start weir-sidecar proxy --upstream "http://$address" --slots 1 --stall-timeout 10m --admin-listen 127.0.0.1:0
jq -n --arg pod "$address" '{"team/chat": {pods: [$pod]}}' >"$work/services.json"
start weir-gateway --services-file "$work/services.json" --admin-listen 127.0.0.1:0
question='{"messages": [{"role": "user", "content": "What is the capital of France?"}], "temperature": 0, "max_tokens": 7}'
curl -sS --noproxy '*' --max-time 600 "http://$address/team/chat/v1/chat/completions" -d "$question" |
  tee /dev/stderr | jq -e '.choices[0].message.content == "The capital of France is Paris."'
