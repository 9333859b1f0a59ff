//! The one seat for a custom metrics provider: who holds it, and that it is given up.

use serde_json::{Value, json};

use crate::harness::commands::{PATIENCE, in_cluster, install, run};
use crate::harness::metrics_api::METRICS_API;
use crate::harness::namespace::Namespace;
use crate::harness::resources::{condition, fake};
use crate::support::eventually;

async fn providers(namespace: &Namespace) -> Vec<Value> {
    let all = namespace.list("apiservices").await.into_iter();
    all.filter(|service| service["spec"]["group"] == "custom.metrics.k8s.io")
        .map(|mut service| service["spec"].take())
        .collect()
}

#[tokio::test]
async fn discovery_survives_the_loss_of_the_leader() {
    let namespace = Namespace::alone("leader").await;
    let holder =
        async || namespace.kubectl("-n weir-system get lease weir-operator -o jsonpath={.spec.holderIdentity}").await;
    let leader = eventually(PATIENCE, holder, |holder| !holder.is_empty()).await;
    namespace.kubectl(&format!("-n weir-system delete pod {leader} --wait=false")).await;
    let discover = async || {
        assert!(namespace.kubectl(&format!("get --raw {METRICS_API}")).await.contains("pods/weir_queue_depth"));
        (holder().await, namespace.get(&format!("-n weir-system pod {leader}")).await.is_null())
    };
    eventually(PATIENCE, async || namespace.kubectl("api-versions").await, |all| all.contains("custom.metrics")).await;
    eventually(PATIENCE, discover, |(holder, gone)| *gone && !holder.is_empty() && *holder != leader).await;
    namespace.settle("operator").await;
}

#[tokio::test]
async fn a_default_install_takes_no_seat_and_scales_beside_another_provider() {
    let namespace = Namespace::alone("seat").await;
    assert_eq!(providers(&namespace).await[0]["versionPriority"], 1);
    namespace.apply(&fake("chat", json!({}))).await;
    namespace.until_serving("chat", 1).await;
    let pods = namespace.pod_names("chat").await;
    run(in_cluster("helm").args(["uninstall", "weir", "-n", "weir-system", "--wait"]), "").await.unwrap();
    eventually(PATIENCE, async || providers(&namespace).await, Vec::is_empty).await;
    namespace.load("chat", "--clients 1 --duration 2s").await.unwrap();

    let by_default = "upgrade --install weir charts/weir -n weir-system --wait".split(' ');
    run(in_cluster("helm").args(by_default.clone()), "").await.unwrap();
    assert_eq!(providers(&namespace).await, [Value::Null; 0]);
    namespace.apply(&fake("chat", json!({"scaling": {"mode": "HPA", "maxReplicas": 2}}))).await;
    let status = namespace.until("chat", |status| condition(status, "ScalingActive")["reason"] == "NoMetricsAPI").await;
    assert!(condition(&status, "ScalingActive")["message"].to_string().contains("customMetrics.enabled=true"));

    assert_eq!(namespace.pod_names("chat").await, pods);

    let name = "v1beta1.custom.metrics.k8s.io";
    let spec = json!({
        "group": "custom.metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100,
        "service": {"namespace": namespace.name, "name": "adapter", "port": 443},
    });
    namespace.apply(&json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": name}, "spec": spec})).await;
    run(in_cluster("helm").args(by_default), "").await.unwrap();
    assert!(install("").await.unwrap_err().contains("/adapter already serves"));
    namespace.patch("infer chat", &json!({"spec": {"scaling": {"mode": "Auto"}}})).await;
    namespace.until_serving("chat", 1).await;
    let load = namespace.steady_load(&namespace.gateway_url("chat"), "--clients 8");
    namespace.until("chat", |status| status["readyReplicas"] == 2).await;
    load.stop().await;
    assert_eq!(providers(&namespace).await, [spec]);

    namespace.kubectl(&format!("delete apiservice {name}")).await;
    install("").await.unwrap();
    namespace.settle("operator").await;
    eventually(PATIENCE, async || namespace.custom_metric("pods/*/weir_in_flight").await, Result::is_ok).await.unwrap();
}
