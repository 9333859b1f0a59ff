#!/usr/bin/env bash
# Makes a test model once, as a GGUF. All three are under Apache-2.0.
# Usage: make.sh             SmolLM2-135M-Instruct, by Hugging Face
#        make.sh encoders    an embedding model and a reranker, by Sentence Transformers
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../../scripts/common.sh"

folder=${WEIR_TEST_MODEL%/*}

make_model() { # FILE CONVERTER REPOSITORY WEIGHTS_SHA256
  [[ ! -f $1 ]] || return 0
  local file fetch=("$ROOT/target/release/weir-sidecar" fetch --model-dir "$folder/source" --source)
  rm -rf "$folder/source"
  for file in config.json tokenizer.json tokenizer_config.json; do "${fetch[@]}" "hf://$3/$file"; done
  "${fetch[@]}" "hf://$3/model.safetensors" --sha256 "$4"
  "$VENV/bin/python" -B "$ROOT/tests/model/$2" "$folder/source" "$1.partial"
  mv "$1.partial" "$1"
  rm -r "$folder/source"
}

if [[ ${1:-} == encoders ]]; then
  make_model "$folder/minilm-embedding.gguf" convert_bert.py sentence-transformers/all-MiniLM-L6-v2 \
    53aa51172d142c89d9012cce15ae4d6cc0ca6895895114379cacb4fab128d9db
  make_model "$folder/minilm-reranker.gguf" convert_bert.py cross-encoder/ms-marco-MiniLM-L6-v2 \
    821d1aa69520101d6e0737f78a042ae25b19e5cb9160701909d10434f4aeb0ae
else
  make_model "$WEIR_TEST_MODEL" convert.py HuggingFaceTB/SmolLM2-135M-Instruct \
    5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c
fi
