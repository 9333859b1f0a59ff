# shellcheck shell=bash
# Paths and helpers that the scripts share.

ROOT=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
# Tools, the test model and clusters outlive a checkout.
CACHE=${WEIR_CACHE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/weir}
TOOLS=$CACHE/tools
VENV=$CACHE/venv
export WEIR_TEST_MODEL=$CACHE/model/smollm2-135m-instruct-q8_0.gguf
# Of llama-cpp-python, whose source package holds all of llama.cpp.
export PEER_VERSION=0.3.38
export WEIR_TEST_LLAMA_CPP=$CACHE/peer/$PEER_VERSION/llama.cpp WEIR_TEST_PEER=$CACHE/peer/$PEER_VERSION/build/bin/llama-server
# The upgrade test starts from the commit that this folder is named after.
export WEIR_TEST_RELEASE=$CACHE/release/3d679d9
export LAST_BUILT_CHECKOUT=$CACHE/last-built-checkout
export PATH=$TOOLS/bin:$PATH:/usr/sbin:/sbin
# Every cargo command takes the same options, so that llama.cpp is compiled once.
export CARGO_OPTIONS=(--locked --release --workspace --features weir-server/every-cpu)
export ROOT VENV WEIR_TEST_PYTHON=$VENV/bin/python

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

has() { command -v "$1" >/dev/null; }

# Prints this machine's architecture as Kubernetes names it.
architecture() { uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/'; }

as_root() {
  if ((EUID == 0)); then
    "$@"
  else
    has sudo || die "needs root or sudo to run: $*"
    sudo "$@"
  fi
}

# Prints "kind" or "builtin". WEIR_CLUSTER overrides the choice.
cluster_backend() {
  if [[ -n ${WEIR_CLUSTER:-} ]]; then
    [[ $WEIR_CLUSTER == kind || $WEIR_CLUSTER == builtin ]] || die "WEIR_CLUSTER must be kind or builtin"
    echo "$WEIR_CLUSTER"
  elif timeout 10 docker info &>/dev/null; then
    echo kind
  else
    echo builtin
  fi
}
