#!/usr/bin/env bash
# Makes the test model once: SmolLM2-135M-Instruct (Apache-2.0, by Hugging Face), converted to a GGUF.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../../scripts/common.sh"

readonly REPOSITORY=HuggingFaceTB/SmolLM2-135M-Instruct
readonly WEIGHTS_SHA256=5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c

[[ ! -f $WEIR_TEST_MODEL ]] || exit 0
source_dir=${WEIR_TEST_MODEL%/*}/source
fetch() { "$ROOT/target/release/weir-sidecar" fetch --model-dir "$source_dir" --source "hf://$REPOSITORY/$1" "${@:2}"; }
for file in config.json tokenizer.json tokenizer_config.json; do fetch "$file"; done
fetch model.safetensors --sha256 "$WEIGHTS_SHA256"
"$VENV/bin/python" "$ROOT/tests/model/convert.py" "$source_dir" "$WEIR_TEST_MODEL.partial"
mv "$WEIR_TEST_MODEL.partial" "$WEIR_TEST_MODEL"
rm -r "$source_dir"
