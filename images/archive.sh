#!/usr/bin/env bash
# Writes a folder to standard output as a one-layer image that docker, kind and ctr can load.
set -euo pipefail

(($# >= 2)) || { echo "usage: archive.sh NAME:TAG ROOT [ENTRYPOINT...]" >&2; exit 2; }
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

tar -C "$2" --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner -cf "$work/layer.tar" .
jq -n --arg machine "$(uname -m)" --arg sum "$(sha256sum <"$work/layer.tar")" '{
  os: "linux",
  architecture: ({x86_64: "amd64", aarch64: "arm64"}[$machine] // $machine),
  rootfs: {type: "layers", diff_ids: ["sha256:" + $sum[:64]]},
  config: {User: "65532:65532", Entrypoint: $ARGS.positional, Env: ["PATH=/usr/local/bin:/usr/bin:/bin"]}
}' --args -- "${@:3}" >"$work/config.json"
jq -n --arg name "$1" '[{Config: "config.json", RepoTags: [$name], Layers: ["layer.tar"]}]' >"$work/manifest.json"
tar -C "$work" -c manifest.json config.json layer.tar
