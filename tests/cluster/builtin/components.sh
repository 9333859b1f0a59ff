# shellcheck shell=bash
# Starts Kubernetes' programs inside the namespaces, and waits for each.

declare -A COMPONENTS=()

# A program that a test has killed starts again.
keep_running() {
  local status=137
  while ((status == 137)); do
    "$@" &
    echo $! >"$STATE/$1.pid"
    wait $! && status=0 || status=$?
  done
}

spawn() {
  keep_running "$@" >"$LOG/$1.log" 2>&1 &
  watch_component "$1" $!
}

watch_component() { # NAME PID
  COMPONENTS[$1]=$2
}

check_components() {
  local name
  for name in "${!COMPONENTS[@]}"; do
    kill -0 "${COMPONENTS[$name]}" 2>/dev/null || die "$name exited: $(tail -n 3 "$LOG/$name.log")"
  done
}

await() { # DESCRIPTION CMD...
  local what=$1 deadline=$((SECONDS + 120))
  shift
  until "$@" &>/dev/null; do
    check_components
    ((SECONDS < deadline)) || die "timed out waiting for $what"
    sleep 0.3
  done
  echo "${SECONDS}s: $what"
}

http_ok() { curl -fsS "http://127.0.0.1:$1"; }
node_schedulable() {
  kubectl get node "$NODE" -o json | jq -e '.spec.taints == null and
    any(.status.conditions[]; .type == "Ready" and .status == "True")'
}

start_control_plane() {
  local policy=MutatingAdmissionPolicy
  [[ $RELEASE == current ]] || policy=ValidatingAdmissionPolicy
  local features=(--feature-gates "$policy=true" --runtime-config admissionregistration.k8s.io/v1beta1=true)
  # No fsync, because the data is thrown away. Debian 12's etcd (3.4.23) is too old
  # for streaming lists (sendInitialEvents): clients must list, then watch.
  spawn etcd --data-dir /var/lib/etcd --unsafe-no-fsync --logger zap \
    --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379
  spawn kube-apiserver --etcd-servers http://127.0.0.1:2379 "${features[@]}" \
    --advertise-address "$(node_ip 1)" --service-cluster-ip-range "$(service_range)" \
    --tls-cert-file "$PKI/apiserver.crt" --tls-private-key-file "$PKI/apiserver.key" \
    --client-ca-file "$PKI/ca.crt" --authorization-mode Node,RBAC --allow-privileged \
    --enable-admission-plugins NodeRestriction,OwnerReferencesPermissionEnforcement \
    --service-account-issuer https://kubernetes.default.svc.cluster.local \
    --service-account-key-file "$PKI/service-account.pub" \
    --service-account-signing-key-file "$PKI/service-account.key" \
    --kubelet-client-certificate "$PKI/admin.crt" --kubelet-client-key "$PKI/admin.key" \
    --kubelet-certificate-authority "$PKI/ca.crt" --kubelet-preferred-address-types InternalIP \
    --proxy-client-cert-file "$PKI/front-proxy.crt" --proxy-client-key-file "$PKI/front-proxy.key" \
    --requestheader-client-ca-file "$PKI/front-proxy-ca.crt" \
    --requestheader-allowed-names front-proxy-client \
    --requestheader-username-headers X-Remote-User --requestheader-group-headers X-Remote-Group \
    --requestheader-extra-headers-prefix X-Remote-Extra-
  await "API server" kubectl get --raw /readyz
  # One instance of each, so no leader election: a starved CPU would lose the lease and exit.
  # The plugin directory's default is under /usr and would be created on the host.
  spawn kube-controller-manager --kubeconfig "$CONF/controller-manager.kubeconfig" \
    --leader-elect=false --secure-port 0 --use-service-account-credentials \
    --root-ca-file "$PKI/ca.crt" --service-account-private-key-file "$PKI/service-account.key" \
    --flex-volume-plugin-dir /var/lib/kubelet/volume-plugins \
    --horizontal-pod-autoscaler-sync-period "$HPA_SYNC_PERIOD"
  spawn kube-scheduler --kubeconfig "$CONF/scheduler.kubeconfig" --leader-elect=false --secure-port 0
  spawn coredns -conf "$CONF/Corefile"
}

start_node() {
  await containerd ctr version
  # catatonit -P does what the usual pause image does: sleep and reap zombies.
  install -D "$(command -v catatonit)" "$STATE/pause/pause"
  "$HERE/../../../images/archive.sh" "$PAUSE_IMAGE" "$STATE/pause" /pause -P | ctr -n k8s.io images import -
  spawn kubelet --config "$STATE/kubelet.yaml" --kubeconfig "$CONF/$NODE.kubeconfig" --node-ip "$(node_ip "$NUMBER")"
  # kube-proxy reads the node's address from its Node.
  await "node registered" kubectl get node "$NODE"
  spawn kube-proxy --config "$CONF/proxy.yaml"
}
