# shellcheck shell=bash
# The cluster on kind.

# Published with the kind release that scripts/setup.sh asks for.
readonly KIND_IMAGE=kindest/node:v1.34.3@sha256:08497ee19eace7b4b5348db5c6a1591d7752b164530a36f855cb0f2bdcbadd48
readonly OLDEST_KIND_IMAGE=kindest/node:v1.29.14

kind_node() { # ROLE KUBEADM_KIND NAME
  echo "- {role: $1, kubeadmConfigPatches: ['{\"kind\": \"$2\", \"nodeRegistration\": {\"name\": \"$3\"}}']}"
}

# Several nodes get the names that they have in the built-in cluster.
kind_config() {
  local number policy=MutatingAdmissionPolicy
  echo "kind: Cluster"
  echo "apiVersion: kind.x-k8s.io/v1alpha4"
  echo "networking: {ipFamily: ipv$IP_FAMILY}"
  [[ $RELEASE == current ]] || policy=ValidatingAdmissionPolicy
  echo "featureGates: {$policy: true}"
  echo "runtimeConfig: {admissionregistration.k8s.io/v1beta1: 'true'}"
  ((NODES > 1)) || return 0
  echo "nodes:"
  kind_node control-plane InitConfiguration node
  for ((number = 2; number <= NODES; number++)); do kind_node worker JoinConfiguration "node$number"; done
}

kind_up() {
  local image=$KIND_IMAGE
  [[ $RELEASE == current ]] || image=$OLDEST_KIND_IMAGE
  kind_config | kind create cluster --name "weir-$NAME" --kubeconfig "$KUBECONFIG" --image "$image" --config - --wait 5m
  # kind keeps pods off the first node unless it is the only one.
  ((NODES == 1)) || kubectl taint node node node-role.kubernetes.io/control-plane-
  kubectl wait nodes --all --for=condition=Ready --timeout=5m
}

# The containers of node2, node3 and so on end in worker, worker2 and so on.
kind_worker() {
  local number=$((${1#node} - 1))
  echo "weir-$NAME-worker${number#1}"
}

kind_kill() { # CONTAINER SIGNAL
  local node
  for node in $(kind get nodes --name "weir-$NAME"); do
    docker exec "$node" ctr -n k8s.io container info "$1" &>/dev/null || continue
    docker exec "$node" ctr -n k8s.io task kill --signal "$2" "$1"
    return
  done
  die "no node runs the container $1"
}

# The node drops all that crosses its one link. Its pods go on running.
kind_set_cut() { # NODE true|false
  local program rule words iptables
  for program in iptables ip6tables; do
    iptables=(docker exec "$(kind_worker "$1")" "$program" --wait --table mangle)
    for rule in "PREROUTING -i eth0 -j DROP" "POSTROUTING -o eth0 -j DROP"; do
      read -ra words <<<"$rule"
      if "${iptables[@]}" --check "${words[@]}" 2>/dev/null; then
        "$2" || "${iptables[@]}" --delete "${words[@]}"
      elif "$2"; then
        "${iptables[@]}" --insert "${words[@]}"
      fi
    done
  done
}

kind_cluster() {
  case $1 in
    up) kind_up ;;
    down) kind delete cluster --name "weir-$NAME" --kubeconfig "$KUBECONFIG" ;;
    load) kind load image-archive "$2" --name "weir-$NAME" ;;
    signal) docker exec "weir-$NAME-control-plane" pkill "-$3" -f "^$2" ;;
    kill) kind_kill "$2" "$3" ;;
    cut) kind_set_cut "$2" true ;;
    heal) kind_set_cut "$2" false ;;
    exec) "${@:2}" ;;
  esac
}
