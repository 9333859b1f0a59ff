#!/usr/bin/env bash
# Lays out an image's files: some programs and the libraries that they load, with no shell or package manager.
# The Dockerfile and `make images` both use it, so their images hold the same files.
set -euo pipefail

(($# >= 2)) || { echo "usage: assemble.sh ROOT PROGRAM..." >&2; exit 2; }
root=$1
shift

libraries_of() { ldd "$1" | grep -oE '/[^ ]+'; }

# `weir-sidecar install` carries this folder into the engine's container, whose own C library may be older, musl
# or missing. NVML links to four libraries that the sidecar does not, and they must come from the same glibc.
bundle_c_library() {
  local bundle=$root/usr/local/lib/weir library name
  mkdir -p "$bundle"
  while read -r library; do
    case $library in
      */ld-linux*) cp -L "$library" "$bundle/ld.so" ;;
      */libc.so.6) for name in libc.so.6 libdl.so.2 libm.so.6 libpthread.so.0 librt.so.1; do
        cp -L "${library%/*}/$name" "$bundle/"
      done ;;
      *) cp -L "$library" "$bundle/" ;;
    esac
  done < <(libraries_of "$1")
}

# llama.cpp's own libraries, with a backend for each instruction set, go where weir-server looks for them.
install_libraries() {
  local library
  while read -r library; do
    case $library in
      */libllama.so*) install -D -t "$root/usr/local/lib/weir-server" "$library" "${library%/*}"/../backends/*.so ;;
      */libggml* | */libllama-common*) install -D -t "$root/usr/local/lib/weir-server" "$library" ;;
      *) install -D "$library" "$root$library" ;;
    esac
  done < <(libraries_of "$1")
}

for program in "$@"; do
  install -D "$program" "$root/usr/local/bin/${program##*/}"
  install_libraries "$program"
  [[ ${program##*/} != weir-sidecar ]] || bundle_c_library "$program"
done

install -D -m 644 /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/ca-certificates.crt"
echo 'weir:x:65532:65532::/tmp:/sbin/nologin' >"$root/etc/passwd"
install -d -m 1777 "$root/tmp"
chmod -R a+rX "$root"
