image:
  # Holds the images `weir` and `weir-server`. The defaults name what `make images` builds.
  registry: localhost
  tag: dev
  pullPolicy: IfNotPresent
  # For the operator and the gateway. Model pods take theirs from the resource's pod.imagePullSecrets.
  pullSecrets: []

# The only namespaces to serve, each with a Role of its own. They must exist. With none, all are served.
watchNamespaces: []

operator:
  # One leads; the others are ready to take over.
  replicas: 1
  # The read-only page at the operator's `/`.
  statusPage: true
  # text or json
  logFormat: text
  logLevel: info
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 512Mi}
  nodeSelector: {}
  tolerations: []

gateway:
  # With 0 there is no gateway, and no service scales to zero.
  replicas: 2
  # Where clients reach it, for status.url. The default is its Service.
  url: ""
  # The memory for waiting requests in each replica. It gets at most half of the limit below.
  queueMiB: 1024
  # How long a replica that is going may take to finish its requests.
  drainSeconds: 630
  logFormat: text
  logLevel: info
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 2Gi}
  nodeSelector: {}
  tolerations: []

customMetrics:
  # Serves custom.metrics.k8s.io for HPAs. A cluster has room for one provider of it.
  enabled: false
  # A Secret with your own tls.crt, tls.key and ca.crt for weir-operator.NAMESPACE.svc. Without it, Weir makes one.
  tlsSecret: ""

monitoring:
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # The other three need the Prometheus operator's resources. This scrapes every model pod, and the gateway.
  podMonitor: false
  # Scrapes the operator, which the alerts read.
  serviceMonitor: false
  alerts: false
  # For your Prometheus and Grafana to select them by.
  labels: {}

hub:
  # Where hf:// sources are downloaded from.
  url: https://huggingface.co
  # An HTTP proxy for every model download.
  proxy: ""
  # For a proxy with a password, in place of that: a Secret in each service's namespace, with the whole URL as `url`.
  proxySecret: ""
  # The hosts that are reached without the proxy.
  noProxy: .svc,.cluster.local

# They limit only who may connect. Each list holds peers, as in a NetworkPolicy's `from`.
networkPolicies:
  enabled: false
  # Who may use the gateway; left blank, nobody. A model pod takes requests only from the gateway and from its own namespace.
  clients:
    - namespaceSelector: {}
  # Who may read metrics, /stats and the status page: your Prometheus and KEDA.
  monitors: []

crds:
  # Installs and upgrades the CustomResourceDefinition. `helm uninstall` keeps it, and so every InferenceService.
  install: true
