#!/usr/bin/env bash
# A real Kubernetes cluster for end-to-end tests, on a machine with
# no container engine and no image registry. It lives in its own network, mount,
# PID, cgroup, IPC and UTS namespaces and has no link to any other network.
# This contains accidents, not attackers: there is no user namespace.
# The first node also holds the control plane and DNS, and `exec` runs there.
# ../cluster.sh runs this as root, with CLUSTER_DIR for its state and TOOLS for Kubernetes' programs.
# `up` also reads NODES, IP_FAMILY, RELEASE and HPA_SYNC_PERIOD.
set -euo pipefail

HERE=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
# shellcheck source=tests/cluster/builtin/nodes.sh
source "$HERE/nodes.sh"
# shellcheck source=tests/cluster/builtin/configuration.sh
source "$HERE/configuration.sh"
# shellcheck source=tests/cluster/builtin/confinement.sh
source "$HERE/confinement.sh"
# shellcheck source=tests/cluster/builtin/network.sh
source "$HERE/network.sh"
# shellcheck source=tests/cluster/builtin/components.sh
source "$HERE/components.sh"
# shellcheck source=tests/cluster/builtin/boot.sh
source "$HERE/boot.sh"

readonly PAUSE_IMAGE=localhost/pause:local

die() { echo "cluster.sh: $*" >&2; exit 1; }

set_paths() {
  [[ -n ${CLUSTER_DIR:-} ]] || die "set CLUSTER_DIR to a directory for the cluster's state"
  ((EUID == 0)) || die "must run as root"
  SELF=$(realpath "${BASH_SOURCE[0]}")
  CLUSTER_DIR=$(realpath -m "$CLUSTER_DIR")
  case $CLUSTER_DIR/ in
    // | /run/* | /var/lib/* | /var/log/*) die "CLUSTER_DIR cannot be / or under /run, /var/lib or /var/log" ;;
    *[^[:alnum:]/._+@-]*) die "CLUSTER_DIR may hold only letters, digits and /._+@-" ;;
  esac
  # `up` and `down` delete subdirectories, so never adopt somebody's directory.
  [[ -e $CLUSTER_DIR/.cluster || -z $(ls -A "$CLUSTER_DIR" 2>/dev/null) ]] ||
    die "$CLUSTER_DIR is not empty and was not made by this script"
  mkdir -p "$CLUSTER_DIR"
  touch "$CLUSTER_DIR/.cluster"
  DATA=$CLUSTER_DIR/data
  PKI=$DATA/pki CONF=$DATA/conf
  use_node 1
  export CLUSTER_DIR TOOLS PATH=$TOOLS/bin:$PATH:/usr/sbin:/sbin KUBECONFIG=$CONF/admin.kubeconfig
  export KUBECACHEDIR=$DATA/kubectl-cache
}

inside() { [[ /var/log -ef $LOG ]]; }

# Compares start times, so that a recycled PID is never entered or killed.
init_pid() {
  local pid started stat
  if inside; then echo 1; return; fi
  { read -r pid started <"$DATA/init" && read -ra stat <"/proc/$pid/stat"; } 2>/dev/null &&
    [[ ${stat[21]} == "$started" && ${stat[2]} != Z ]] && echo "$pid"
}

# The supervisor holds this lock from `up` until it has cleaned up.
supervised() { ! flock -n "$CLUSTER_DIR/.cluster" true; }

lay_out() {
  local number
  rm -rf "$DATA" "$LOG"
  mkdir -p "$DATA"
  mkdir -m 700 "$PKI" "$CONF"
  write_credentials
  write_shared_config
  for ((number = 1; number <= NODES; number++)); do
    use_node "$number"
    write_node_config
  done
  use_node 1
}

cmd_up() {
  [[ -d /sys/fs/cgroup/memory ]] || die "needs cgroup v1 or hybrid; on this machine, start Docker so that kind is used"
  exec 9<"$CLUSTER_DIR/.cluster"
  if flock -w 1 9; then
    remove_cgroups
    lay_out
    # A bare environment keeps proxy settings and the caller's secrets out.
    env -i PATH=/usr/bin:/bin HOME="$DATA" CLUSTER_DIR="$CLUSTER_DIR" TOOLS="$TOOLS" \
      NODES="${NODES:?}" IP_FAMILY="${IP_FAMILY:?}" RELEASE="${RELEASE:?}" HPA_SYNC_PERIOD="${HPA_SYNC_PERIOD:?}" \
      setsid -f bash "$SELF" _supervise </dev/null >"$LOG/init.log" 2>&1
  fi
  exec 9<&-
  until [[ -e $DATA/ready ]] && init_pid >/dev/null; do
    supervised || { tail "$LOG/init.log" >&2; die "failed to start; see $LOG"; }
    sleep 0.2
  done
}

cmd_down() {
  local pid deadline=$((SECONDS + 150))
  ! inside || die "cannot end the cluster from inside it"
  # The kernel ends a PID namespace with its init; the other namespaces then have no users.
  while supervised || init_pid >/dev/null; do
    if pid=$(init_pid); then kill -KILL "$pid" 2>/dev/null || true; fi
    ((SECONDS < deadline)) || die "the cluster did not end"
    sleep 0.1
  done
  remove_cgroups
  rm -rf "$DATA"
}

# Joins every namespace and cgroup, so that nothing started here outlives the cluster.
cmd_exec() {
  local pid dir
  (($#)) || die "usage: exec CMD [ARG...]"
  pid=$(init_pid) || die "the cluster is not running"
  if inside; then exec "$@"; fi
  while read -r dir; do echo "$BASHPID" >"$dir/cgroup.procs"; done <"$DATA/cgroups"
  exec nsenter --target "$pid" --net --mount --pid --cgroup --ipc --uts \
    env --chdir "$PWD" --unset={http,https,all}_proxy --unset={HTTP,HTTPS,ALL}_PROXY "$@"
}

node_states() {
  echo "$DATA"
  compgen -G "$DATA/node[2-9]" || true
}

# It uses no network, so it reaches a node that is cut too.
exec_ctr() { # NODE_STATE ARG...
  local pid enter=()
  if [[ $1 != "$DATA" ]]; then
    read -r pid _ <"$1/init"
    enter=(nsenter --target "$pid" --mount --pid)
  fi
  cmd_exec "${enter[@]}" ctr -n k8s.io "${@:2}"
}

cmd_load() { # TAR
  local state import imports=()
  for state in $(node_states); do
    exec_ctr "$state" images import - <"$1" >/dev/null &
    imports+=($!)
  done
  for import in "${imports[@]}"; do wait "$import"; done
}

cmd_kill() { # CONTAINER SIGNAL
  local state
  for state in $(node_states); do
    [[ ! -d $state/lib/containerd/io.containerd.runtime.v2.task/k8s.io/$1 ]] || exec_ctr "$state" task kill --signal "$2" "$1"
  done
  die "no node runs the container $1"
}

set_port() { # NODE SETTING...
  [[ -d $DATA/$1 ]] || die "the cluster has no $1"
  cmd_exec ip link set "$@"
}

# The node's link stays up, but leads nowhere, so no sender learns of the loss.
cmd_cut() { set_port "$1" nomaster; }

cmd_heal() { set_port "$1" master lan0; }

cmd_signal() { cmd_exec bash -c "kill -s ${2@Q} $(<"$DATA/$1.pid")"; }

case ${1:-} in
  up | down | exec | load | signal | kill | cut | heal | _supervise) ;;
  _init) (($$ == 1)) || die "_init is internal" ;;
  *) die "usage: main.sh up | down | load TAR | signal PROGRAM SIGNAL | kill CONTAINER SIGNAL | cut NODE | heal NODE | exec CMD..." ;;
esac
set_paths
"cmd_${1#_}" "${@:2}"
