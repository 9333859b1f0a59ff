//! Names that the operator writes into the cluster and reads back.

/// The field manager, the Lease's name and the source of Events.
pub const OPERATOR: &str = "weir-operator";

pub const FETCH: &str = "fetch";
pub const ADAPTERS: &str = "adapters";
pub const SIDECAR: &str = "sidecar";
pub const ENGINE: &str = "engine";
pub const KEYS_VOLUME: &str = "weir-keys";
pub const SETTINGS_VOLUME: &str = "weir-settings";
pub const SOURCE_VARIABLE: &str = "WEIR_SOURCE";
pub const SLOTS_VARIABLE: &str = "WEIR_SLOTS";

/// On the Deployment: the templates that it runs and may go back to.
pub const RECORD_ANNOTATION: &str = "serving.weir.dev/record";
/// On the Deployment: how many of its replicas are beyond the count, to take over from pods on nodes that are going.
pub const SUCCESSORS_ANNOTATION: &str = "serving.weir.dev/successors";
/// On the Deployment: the pods that each side of a canary is to have, as `OLD/NEW`.
pub const SIDES_ANNOTATION: &str = "serving.weir.dev/sides";
/// On a pod: the [pin](weir_protocol::download::PIN_PREFIX) that its fetch is to keep to.
pub const PIN_ANNOTATION: &str = "serving.weir.dev/pin";
pub const PIN_FILE_VARIABLE: &str = "WEIR_PIN_FILE";
/// On a pod: a hash of all that decides its speed.
pub const FINGERPRINT_ANNOTATION: &str = "serving.weir.dev/fingerprint";
/// On a pod: the settings that its sidecar follows.
pub const SETTINGS_ANNOTATION: &str = "serving.weir.dev/settings";
/// On a pod that has been closed to all but Callers since its start.
pub const ONLY_CALLERS_ANNOTATION: &str = "serving.weir.dev/only-callers";
/// `kubectl rollout restart` sets it on the pod template.
pub const RESTART_ANNOTATION: &str = "kubectl.kubernetes.io/restartedAt";
/// Kubernetes removes the pods with the lowest cost first.
pub const DELETION_COST_ANNOTATION: &str = "controller.kubernetes.io/pod-deletion-cost";
pub const LOWEST_DELETION_COST: &str = "-1";

/// With a digest of a Secret's name, it labels the pods that check that Secret's keys. The Service selects by it while some
/// pod might not.
pub const KEYS_LABEL_PREFIX: &str = "keys.serving.weir.dev/";
pub const KEYS_ENFORCED: &str = "enforced";

/// Kubernetes' own label on every node.
pub const ARCHITECTURE_LABEL: &str = "kubernetes.io/arch";

/// On a pod: how many pods its replica has, if more than one.
pub const NODES_ANNOTATION: &str = "serving.weir.dev/nodes";
/// A leader's scheduling gate, which it loses when it is its group's turn. Also its readiness gate, which is false once
/// its workers have been created, and true once the whole group runs.
pub const GROUP_GATE: &str = "serving.weir.dev/group";
/// On a group's pods: its leader's uid.
pub const GROUP_LABEL: &str = "serving.weir.dev/group";
/// A worker's service label has this after the service's name, so that no Service or Deployment selects it.
pub const WORKERS_SUFFIX: &str = ".workers";
pub const RANK_VARIABLE: &str = "WEIR_NODE_RANK";
pub const LEADER_VARIABLE: &str = "WEIR_LEADER_ADDRESS";
pub const KIND_VARIABLE: &str = "WEIR_ENGINE";
