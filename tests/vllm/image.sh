#!/usr/bin/env bash
# Makes, once, an image with vLLM for a CPU and three small models, and prints the archive's path.
# vLLM publishes no wheel for CPUs. Its CUDA wheel has all their Python, and plugin/ stands in for the compiled kernels.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../../scripts/common.sh"
cd "$ROOT"

version=$(find tests/vllm -type f -not -name '*.pyc' | sort | xargs cat | sha256sum)
archive=$CACHE/vllm/${version:0:16}.tar root=$CACHE/vllm/root
environment=$root/opt/vllm packages=$root/opt/vllm/lib/python3.13/site-packages

install_vllm() {
  micromamba create -qy -p "$environment" --override-channels -c conda-forge python=3.13 'pytorch=2.14.1=cpu_mkl*' pip
  # Its dependencies, less those for GPUs and less Triton.
  "$environment/bin/pip" install -q --no-deps -r tests/vllm/requirements.lock
  cp -r tests/vllm/plugin/* "$packages"
  rm -rf "$environment"/{include,conda-meta,share/{doc,man,info},lib/*.a} "$packages"/torch/include \
    "$packages"/vllm/{*.so,vllm-rs,vllm_flash_attn/*.so,third_party/{deep_gemm,fmha_sm100}}
  install -D tests/vllm/vllm.sh "$root/usr/local/bin/vllm"
}

# vLLM runs lscpu through a shell.
install_system() {
  local program library libc
  for program in /bin/sh /usr/bin/lscpu; do
    install -D "$program" "$root$program"
    for library in $(ldd "$program" | grep -oE '/[^ ]+'); do install -D "$library" "$root$library"; done
  done
  libc=$(ldd /bin/sh | grep -oE '/[^ ]+/libc\.so\.6')
  install -t "$root${libc%/*}" "${libc%/*}"/lib{m.so.6,dl.so.2,pthread.so.0,rt.so.1,util.so.1,resolv.so.2,mvec.so.1}
  install -d -m 1777 "$root/tmp"
}

fetch() { # FOLDER REPOSITORY FILE...
  local file
  for file in config.json model.safetensors tokenizer.json tokenizer_config.json "${@:3}"; do
    target/release/weir-sidecar fetch --model-dir "$root/models/$1" --source "hf://$2/$file"
  done
}

build() {
  rm -rf "$CACHE/vllm"
  install_vllm
  install_system
  fetch chat HuggingFaceTB/SmolLM2-135M-Instruct
  fetch rerank cross-encoder/ms-marco-MiniLM-L6-v2
  fetch whisper openai/whisper-tiny generation_config.json preprocessor_config.json
  chmod -R a+rX "$root"
  images/archive.sh localhost/weir-vllm:dev "$root" >"$archive.partial"
  mv "$archive.partial" "$archive"
  rm -rf "$root"
}

[[ -f $archive ]] || build >&2
echo "$archive"
