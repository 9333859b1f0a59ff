//! A count that the user sets.

use serde_json::json;

use crate::harness::commands::{PATIENCE, run};
use crate::harness::namespace::Namespace;
use crate::harness::resources::{condition, fake};
use crate::support::eventually;

#[tokio::test]
async fn kubectl_scale_sets_the_count_down_to_zero() {
    let namespace = Namespace::new("manual").await;
    namespace.apply(&fake("chat", json!({}))).await;
    assert_eq!(condition(&namespace.until_serving("chat", 1).await, "ScalingActive")["reason"], "Manual");
    namespace.kubectl("scale infer chat --replicas 3").await;
    let status = namespace.until_serving("chat", 3).await;
    assert_eq!((status["pods"].as_array().unwrap().len(), &status["load"]["slots"]), (3, &json!(3)));
    let revision = &status["revisions"][0];
    assert_eq!(status["revisions"].as_array().unwrap().len(), 1);
    assert_eq!(
        json!([revision["state"], revision["replicas"], revision["readyReplicas"], revision["slots"]]),
        json!(["Serving", 3, 3, 1])
    );
    let scale = namespace.get("infer chat --subresource scale").await;
    assert_eq!(scale["status"], json!({"replicas": 3, "selector": "serving.weir.dev/service=chat"}));

    namespace.kubectl("scale infer chat --replicas 0").await;
    assert_eq!(namespace.until("chat", |status| status["reason"] == "ScaledToZero").await["health"], "OK");
    let changes: Vec<_> = namespace
        .events()
        .await
        .into_iter()
        .filter(|(reason, _)| reason == "ScaledUp" || reason == "ScaledDown")
        .collect();
    let expected =
        [("ScaledUp", "From 1 to 3. spec.replicas is 3."), ("ScaledDown", "From 3 to 0. spec.replicas is 0.")];
    assert_eq!(changes, expected.map(|(reason, message)| (reason.into(), message.into())));
}

#[tokio::test]
async fn a_count_that_a_policy_refuses_shows_in_status() {
    let namespace = Namespace::new("refused").await;
    namespace.apply(&fake("chat", json!({}))).await;
    namespace.until_serving("chat", 1).await;
    // Before Kubernetes 1.30 they are in beta.
    let stable = namespace.kubectl("get --raw /apis/admissionregistration.k8s.io/v1").await;
    let beta = if stable.contains("ValidatingAdmissionPolicy") { "" } else { "beta1" };
    let version = format!("admissionregistration.k8s.io/v1{beta}");
    let object =
        |kind, spec| json!({"apiVersion": version, "kind": kind, "metadata": {"name": namespace.name}, "spec": spec});
    let rule = json!({"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["deployments/scale"]});
    let here = json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace.name}}});
    let refuse = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false", "message": "No more."}]});
    namespace.apply(&object("ValidatingAdmissionPolicy", refuse)).await;
    let binding = json!({"policyName": namespace.name, "validationActions": ["Deny"], "matchResources": here});
    namespace.apply(&object("ValidatingAdmissionPolicyBinding", binding)).await;
    let try_scale =
        async || run(&mut namespace.command("scale deployment chat --replicas 2 --dry-run=server"), "").await.is_ok();
    eventually(PATIENCE, try_scale, |allowed| !allowed).await;

    namespace.kubectl("scale infer chat --replicas 2").await;
    let status = namespace.until("chat", |status| status["reason"] == "ApplyFailed").await;
    assert!(status["health"] == "Warning" && status["message"].as_str().unwrap().contains("No more."), "{status}");
    namespace.kubectl(&format!("delete validatingadmissionpolicybinding {}", namespace.name)).await;
    namespace.until_serving("chat", 2).await;
}
