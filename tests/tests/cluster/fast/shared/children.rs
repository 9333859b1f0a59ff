//! The objects that a resource owns, and the operator's rights.

use serde_json::json;

use crate::harness::commands::{PATIENCE, run};
use crate::harness::namespace::Namespace;
use crate::harness::resources::fake;
use crate::support::eventually;

#[tokio::test]
async fn children_are_restored_and_go_with_their_resource() {
    let namespace = Namespace::new("children").await;
    let pod = json!({
        "labels": {"team": "search"}, "runAsUser": 1234,
        "volumes": [{"name": "scratch", "emptyDir": {}}], "volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}],
    });
    namespace.apply(&fake("chat", json!({"pod": pod, "model": {"source": "file:///scratch"}}))).await;
    namespace.until_serving("chat", 1).await;
    let pod = &namespace.list("pods -l team=search,serving.weir.dev/service=chat").await[0];
    assert_eq!(pod["spec"]["securityContext"]["runAsUser"], 1234);
    assert!(!pod["spec"]["volumes"].to_string().contains("serviceAccountToken"));

    namespace.kubectl("delete service,pdb chat").await;
    namespace
        .kubectl(r#"patch deployment chat -p {"spec":{"replicas":0,"strategy":{"rollingUpdate":{"maxSurge":9}}}}"#)
        .await;
    namespace.kubectl("set image deployment/chat engine=localhost/other:dev").await;
    eventually(
        PATIENCE,
        async || namespace.get("service chat").await,
        |service| service["spec"]["ports"][0]["port"] == 80,
    )
    .await;
    eventually(PATIENCE, async || namespace.get("pdb chat").await, |budget| budget["spec"]["minAvailable"] == 1).await;
    let restored = |spec: &serde_json::Value| {
        spec["replicas"] == 1
            && !spec.to_string().contains("other:dev")
            && spec["strategy"]["rollingUpdate"]["maxSurge"] == "25%"
    };
    eventually(PATIENCE, async || namespace.get("deployment chat").await["spec"].take(), restored).await;

    // Kubernetes refuses to evict a pod that has two budgets.
    let budgets = async || namespace.kubectl("get pdb -o jsonpath={.items[*].metadata.name}").await;
    namespace.kubectl("create pdb own --selector team=search --max-unavailable 1").await;
    eventually(PATIENCE, &budgets, |names| names == "own").await;
    namespace.kubectl("delete pdb own").await;
    eventually(PATIENCE, &budgets, |names| names == "chat").await;

    namespace.kubectl("delete infer chat").await;
    eventually(PATIENCE, async || namespace.list("deployments,services,pods,pdb").await.len(), |&left| left == 0).await;
}

#[tokio::test]
async fn the_operator_may_do_its_job_and_no_more() {
    let namespace = Namespace::new("rights").await;
    for (action, allowed) in [
        ("patch deployments", true),
        ("patch infer --subresource status", true),
        ("patch infer", false),
        ("get secrets", true),
        ("list secrets", false),
        ("watch secrets", false),
        ("patch secrets", false),
        ("list secrets -n weir-system", false),
        ("watch nodes", true),
        ("patch nodes", false),
        ("create apiservices", false),
        ("list configmaps", false),
        // For the workers of a group.
        ("create pods", true),
        ("create pods --subresource exec", false),
        ("delete deployments", false),
        ("create leases", false),
    ] {
        let question = format!("auth can-i {action} --as system:serviceaccount:weir-system:weir-operator");
        assert_eq!(run(&mut namespace.command(&question), "").await.is_ok(), allowed, "{action}");
    }
}
