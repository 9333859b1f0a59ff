#!/usr/bin/env bash
# Builds llama.cpp's own server for this CPU, once, as the peer in benchmarks and in tests of today's templates.
# conda-forge's is older, uses only SSE3 and is two to three times slower, so it is no fair peer.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../../scripts/common.sh"

[[ ! -x $WEIR_TEST_PEER ]] || exit 0
"$ROOT/tests/peer/source.sh"
folder=${WEIR_TEST_PEER%/bin/*}
# The prebuilt web page would be downloaded during the build.
cmake -S "$WEIR_TEST_LLAMA_CPP" -B "$folder" \
  -DCMAKE_BUILD_TYPE=Release -DBUILD_SHARED_LIBS=OFF -DGGML_NATIVE=ON -DLLAMA_OPENSSL=OFF \
  -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_EXAMPLES=OFF -DLLAMA_USE_PREBUILT_UI=OFF
cmake --build "$folder" --target llama-server --parallel "$(nproc)"
