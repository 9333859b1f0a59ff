# shellcheck shell=bash
# Certificates, kubeconfigs and each component's configuration.

new_key() { openssl genpkey -quiet -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out "$PKI/$1.key"; }

new_ca() {
  new_key "$1"
  openssl req -x509 -days 365 -key "$PKI/$1.key" -out "$PKI/$1.crt" -subj "/CN=$1" \
    -addext keyUsage=critical,keyCertSign
}

new_cert() { # NAME CA SUBJECT [ALT_NAMES]
  new_key "$1"
  openssl req -x509 -days 365 -key "$PKI/$1.key" -out "$PKI/$1.crt" -subj "$3" \
    -CA "$PKI/$2.crt" -CAkey "$PKI/$2.key" -addext basicConstraints=CA:FALSE \
    -addext extendedKeyUsage=serverAuth,clientAuth ${4:+-addext "subjectAltName=$4"} 2>&1 |
    sed '/^Warning: Not using -key/d' >&2 # OpenSSL 3.0 says so of every certificate that a CA signs
}

new_user() { # NAME SUBJECT [ALT_NAMES]
  new_cert "$1" ca "$2" "${3:-}"
  cat >"$CONF/$1.kubeconfig" <<YAML
apiVersion: v1
kind: Config
current-context: local
contexts: [{name: local, context: {cluster: local, user: $1}}]
clusters: [{name: local, cluster: {server: "$(api_url)", certificate-authority: $PKI/ca.crt}}]
users: [{name: $1, user: {client-certificate: $PKI/$1.crt, client-key: $PKI/$1.key}}]
YAML
}

write_credentials() {
  new_ca ca
  # A separate CA, or any client could assert identities to extension API servers.
  new_ca front-proxy-ca
  new_cert front-proxy front-proxy-ca /CN=front-proxy-client
  new_cert apiserver ca /CN=kube-apiserver \
    "IP:$(node_ip 1),IP:$(api_service_ip)$(printf ',DNS:kubernetes%s' '' .default{,.svc{,.cluster.local}})"
  new_key service-account
  openssl pkey -in "$PKI/service-account.key" -pubout -out "$PKI/service-account.pub"
  new_user admin /O=system:masters/CN=admin
  new_user controller-manager /CN=system:kube-controller-manager
  new_user scheduler /CN=system:kube-scheduler
  new_user proxy /CN=system:kube-proxy
}

write_node_config() {
  mkdir -p "$LOG" "$STATE/lib" "$STATE/cni"
  new_user "$NODE" "/O=system:nodes/CN=system:node:$NODE" "IP:$(node_ip "$NUMBER"),DNS:$NODE"
  cat >"$STATE/cni/bridge.conflist" <<JSON
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "subnet": "$(pod_range "$NUMBER")", "gateway": "$(node_ip "$NUMBER")"}}]}
JSON
  cat >"$STATE/containerd.toml" <<TOML
version = 2
# This plugin would create /opt/containerd on the host.
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$PAUSE_IMAGE"
# Sandboxes ask for oom_score_adj -998, which needs CAP_SYS_RESOURCE.
restrict_oom_score_adj = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$STATE/cni" }
TOML
  cat >"$STATE/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {x509: {clientCAFile: $PKI/ca.crt}}
tlsCertFile: $PKI/$NODE.crt
tlsPrivateKeyFile: $PKI/$NODE.key
clusterDomain: cluster.local
clusterDNS: ["$(node_ip 1)"]
resolvConf: ""               # the host's resolvers are out of reach
cgroupDriver: cgroupfs       # there is no systemd
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0               # lowering it needs CAP_SYS_RESOURCE
maxOpenFiles: $(ulimit -Hn)  # and so does raising this
protectKernelDefaults: true  # check host-wide sysctls, never write them
volumePluginDir: /var/lib/kubelet/volume-plugins  # the default is under /usr
# The disk is the host's and may be nearly full; a collected image cannot be pulled again.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
YAML
}

write_shared_config() {
  cat >"$CONF/proxy.yaml" <<YAML
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
clientConnection: {kubeconfig: $CONF/proxy.kubeconfig}
mode: iptables
clusterCIDR: "$(all_pods_range)"
oomScoreAdj: 0
# Zero leaves conntrack alone; its table size is host-wide.
conntrack: {maxPerCore: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s}
YAML
  cat >"$CONF/Corefile" <<COREFILE
.:53 {
  bind $(node_ip 1)
  errors
  ready 127.0.0.1:8181
  kubernetes cluster.local in-addr.arpa ip6.arpa {
    kubeconfig $KUBECONFIG local
    pods insecure
  }
}
COREFILE
}
