//! Where models are kept: a claim, and the mirror.

use serde_json::json;

use crate::harness::commands::run;
use crate::harness::namespace::Namespace;

/// Makes the claim `models`, on a folder of the node that belongs to root and holds `small/FILE`.
pub async fn claim_with(namespace: &Namespace, file: &str) {
    let (name, size) = (&namespace.name, json!({"storage": "1Gi"}));
    let path = format!("/var/lib/{name}");
    // Only root may write to the new folder, which this namespace's Pod Security level forbids.
    let fill = json!({
        "restartPolicy": "Never", "securityContext": {"runAsUser": 0},
        "volumes": [{"name": "v", "hostPath": {"path": path, "type": "DirectoryOrCreate"}}],
        "containers": [{
            "name": "fill", "image": "localhost/weir:dev", "volumeMounts": [{"name": "v", "mountPath": "/v"}],
            "command": ["weir-sidecar", "fetch", "--model-dir=/v/small", "--hub-url=http://mirror", format!("--source=hf://a/b/{file}")],
        }],
    });
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": fill});
    run(&mut namespace.command("-n weir-test apply -f -"), &pod.to_string()).await.unwrap();
    namespace
        .kubectl(&format!("-n weir-test wait pod/{name} --for=jsonpath={{.status.phase}}=Succeeded --timeout=2m"))
        .await;

    let any_node = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]});
    let volume = json!({
        "capacity": size, "accessModes": ["ReadWriteOnce"], "storageClassName": name, "local": {"path": path},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [any_node]}},
    });
    let claim = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": name, "resources": {"requests": size}});
    namespace
        .apply(&json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": volume}))
        .await;
    namespace.apply(&json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "models"}, "spec": claim})).await;
}

/// How many bytes of a repository, written `OWNER/NAME`, the mirror has sent since it started.
pub async fn bytes_sent(namespace: &Namespace, repository: &str) -> u64 {
    let get = format!("get --raw /api/v1/namespaces/weir-test/pods/testkit:8000/proxy/sent/{repository}");
    namespace.kubectl(&get).await.parse().unwrap()
}
