# shellcheck shell=bash
# Makes each node's namespaces, and is its PID 1.

# Stays outside the namespaces, because cgroups do not vanish with their processes.
cmd_supervise() {
  trap 'await "cgroups removed" remove_cgroups' EXIT
  (
    enter_new_cgroups "cluster-$$"
    exec unshare --net --mount --pid --cgroup --ipc --uts --kill-child bash "$SELF" _init 1 9<&-
  )
}

# Their namespaces and cgroups are inside the first node's, so they end with it.
start_other_nodes() {
  local number
  create_lan
  for ((number = 2; number <= NODES; number++)); do
    (
      use_node "$number"
      add_to_lan
      enter_new_cgroups "$NODE"
      exec nsenter --net="/run/netns/$NODE" \
        unshare --mount --pid --cgroup --ipc --uts --kill-child bash "$SELF" _init "$number"
    ) >"$LOG/node$number.log" 2>&1 &
    watch_component "node$number" $!
  done
}

await_cluster() {
  local number
  await "controllers" kubectl get serviceaccount/default configmap/kube-root-ca.crt
  await "DNS" http_ok 8181/ready
  for ((number = 2; number <= NODES; number++)); do await "node$number" test -e "$DATA/node$number/ready"; done
}

cmd_init() { # NUMBER
  local stat
  use_node "$1"
  # /proc is still that of whoever started this node, so this is our PID as they know it.
  read -ra stat </proc/self/stat
  echo "${stat[0]} ${stat[21]}" >"$STATE/init"
  [[ $RELEASE != oldest ]] || PATH=$TOOLS-oldest/bin:$PATH
  set_up_mounts
  set_up_network
  spawn containerd --config "$STATE/containerd.toml"
  if is_first_node; then
    start_control_plane
    ((NODES == 1)) || start_other_nodes
  fi
  start_node
  await "kube-proxy" http_ok 10256/healthz
  await "node schedulable" node_schedulable
  if is_first_node; then await_cluster; fi
  touch "$STATE/ready"
  # As PID 1 this shell reaps orphans, and its exit ends every process on the node.
  wait -n || true
  check_components
}
