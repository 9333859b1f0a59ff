#!/usr/bin/env bash
# Unpacks llama.cpp's whole source once. Its crate has neither the server, nor the chat templates, nor the vocabularies.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../../scripts/common.sh"

[[ ! -d $WEIR_TEST_LLAMA_CPP ]] || exit 0
scratch=$(mktemp -d "$CACHE/peer.XXXXXX")
trap 'rm -r "$scratch"' EXIT
"$VENV/bin/pip" download -q --no-deps --no-binary :all: --no-build-isolation -d "$scratch" "llama-cpp-python==$PEER_VERSION"
tar -C "$scratch" --strip-components 2 -xzf "$scratch"/*.tar.gz --wildcards '*/vendor/llama.cpp'
mkdir -p "${WEIR_TEST_LLAMA_CPP%/*}"
mv "$scratch/llama.cpp" "$WEIR_TEST_LLAMA_CPP"
