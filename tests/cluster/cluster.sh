#!/usr/bin/env bash
# A throwaway Kubernetes cluster: kind where a Docker engine answers, the built-in one otherwise.
# It has a kubeconfig of its own, and never reads or writes the user's.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../../scripts/common.sh"

usage() {
  cat >&2 <<'USAGE'
Usage: cluster.sh NAME COMMAND

  up            start an empty cluster in place of any with this name
  install ...   load the images, install the chart with any further helm flags, and start the model mirror
  load FILE...  load image archives
  exec CMD...   run CMD, such as kubectl or helm, against the cluster
  signal P SIG  send a signal to one of Kubernetes' programs, such as kube-apiserver. After KILL it starts again
  kill ID SIG   send a signal to the container with this id
  down          remove the cluster
USAGE
  exit 2
}

[[ $# -ge 2 && $1 =~ ^[a-z][a-z0-9-]*$ ]] || usage
name=$1 command=$2
shift 2
state=$CACHE/clusters/$name
export KUBECONFIG=$state/kubeconfig
# For kubectl to find the plugin.
PATH=$ROOT/target/release:$PATH
# These would send helm to another cluster, whatever the kubeconfig says.
unset "${!HELM_KUBE@}"

builtin_cluster() {
  as_root env PATH="$PATH" CLUSTER_DIR="$state/builtin" TOOLS="$TOOLS" HPA_SYNC_PERIOD="${WEIR_HPA_SYNC_PERIOD:-2s}" \
    "$ROOT/tests/cluster/builtin/main.sh" "$@"
}

kind_cluster() {
  case $1 in
    up) kind create cluster --name "weir-$name" --kubeconfig "$KUBECONFIG" --wait 5m ;;
    down) kind delete cluster --name "weir-$name" --kubeconfig "$KUBECONFIG" ;;
    load) kind load image-archive "$2" --name "weir-$name" ;;
    signal) docker exec "weir-$name-control-plane" pkill "-$3" -f "^$2" ;;
    ctr) docker exec "weir-$name-control-plane" ctr -n k8s.io "${@:2}" ;;
    exec) "${@:2}" ;;
  esac
}

cluster() {
  [[ -e $state/backend ]] || die "no cluster is named $name"
  "$(<"$state/backend")_cluster" "$@"
}

remove() {
  [[ -e $state/backend ]] || return 0
  cluster down
  rm "$state/backend"
}

load_images() {
  local archive
  for archive in "$@"; do cluster load "$archive"; done
}

install_weir() {
  cd "$ROOT"
  load_images target/images/*.tar target/test-images/*.tar
  cluster exec kubectl apply -f tests/cluster/base.yaml
  cluster exec helm upgrade --install weir charts/weir -n weir-system --set hub.url=http://mirror.weir-test.svc --wait "$@"
  cluster exec kubectl wait -n weir-test --for=condition=Ready pod/testkit --timeout=2m
}

case $command in
  up)
    remove
    mkdir -p "$state"
    cluster_backend >"$state/backend"
    cluster up
    ;;
  install) install_weir "$@" ;;
  load) load_images "$@" ;;
  exec) cluster exec "$@" ;;
  signal) cluster signal "$@" ;;
  kill) cluster ctr task kill --signal "SIG$2" "${1#containerd://}" ;;
  down) remove ;;
  *) usage ;;
esac
