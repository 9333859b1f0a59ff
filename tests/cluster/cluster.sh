#!/usr/bin/env bash
# A throwaway Kubernetes cluster: kind where a Docker engine answers, the built-in one otherwise.
# It has a kubeconfig of its own, and never reads or writes the user's.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../../scripts/common.sh"
# shellcheck source=tests/cluster/kind.sh
source "$ROOT/tests/cluster/kind.sh"

usage() {
  cat >&2 <<'USAGE'
Usage: cluster.sh NAME COMMAND

  up            start an empty cluster in place of any with this name
  install ...   load the images, install the chart with any further helm flags, and start the model mirror
  load FILE...  load image archives on every node
  exec CMD...   run CMD, such as kubectl or helm, against the cluster
  signal P SIG  send a signal to one of Kubernetes' programs, such as kube-apiserver. After KILL it starts again
  kill ID SIG   send a signal to the container with this id
  cut NODE      silently drop every packet from and to a node other than the first
  heal NODE     undo the cut
  down          remove the cluster

`up` reads:
  WEIR_NODES      1 to 9 (default 1). They are named node, node2, node3 and so on
  WEIR_IP_FAMILY  4 or 6 (default 4)
  WEIR_KUBERNETES current (default), or oldest for the first release that Weir supports
USAGE
  exit 2
}

[[ $# -ge 2 && $1 =~ ^[a-z][a-z0-9-]*$ ]] || usage
NAME=$1 command=$2
shift 2
NODES=${WEIR_NODES:-1} IP_FAMILY=${WEIR_IP_FAMILY:-4} RELEASE=${WEIR_KUBERNETES:-current}
state=$CACHE/clusters/$NAME
export KUBECONFIG=$state/kubeconfig
# For kubectl to find the plugin.
PATH=$ROOT/target/release:$PATH
# These would send helm to another cluster, whatever the kubeconfig says.
unset "${!HELM_KUBE@}"

# sudo changes HOME, so WEIR_CACHE_DIR is what lets this script find the cluster from within `exec`.
builtin_cluster() {
  as_root env PATH="$PATH" WEIR_CACHE_DIR="$CACHE" CLUSTER_DIR="$state/builtin" TOOLS="$TOOLS" \
    NODES="$NODES" IP_FAMILY="$IP_FAMILY" RELEASE="$RELEASE" HPA_SYNC_PERIOD="${WEIR_HPA_SYNC_PERIOD:-2s}" \
    "$ROOT/tests/cluster/builtin/main.sh" "$@"
}

cluster() {
  [[ -e $state/backend ]] || die "no cluster is named $NAME"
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
  cluster exec helm upgrade --install weir charts/weir -n weir-system --wait \
    --set "hub.url=http://mirror.weir-test.svc,image.architecture=$(architecture)" "$@"
  cluster exec kubectl wait -n weir-test --for=condition=Ready pod/testkit --timeout=2m
}

case $command in
  up)
    [[ $NODES == [1-9] ]] || die "WEIR_NODES must be 1 to 9"
    [[ $IP_FAMILY == [46] ]] || die "WEIR_IP_FAMILY must be 4 or 6"
    [[ $RELEASE == current || $RELEASE == oldest ]] || die "WEIR_KUBERNETES must be current or oldest"
    remove
    mkdir -p "$state"
    cluster_backend >"$state/backend"
    cluster up
    ;;
  install) install_weir "$@" ;;
  load) load_images "$@" ;;
  exec) cluster exec "$@" ;;
  signal) cluster signal "$@" ;;
  kill) cluster kill "${1#containerd://}" "SIG$2" ;;
  cut | heal)
    [[ $* == node[2-9] ]] || die "$command takes one node other than the first, such as node2"
    cluster "$command" "$1"
    ;;
  down) remove ;;
  *) usage ;;
esac
