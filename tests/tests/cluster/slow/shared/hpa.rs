//! The real HPA controller on Weir's metrics, and who writes the count in each mode.

use serde_json::{Value, json};

use crate::harness::commands::{PATIENCE, in_cluster, testkit};
use crate::harness::namespace::Namespace;
use crate::harness::resources::{condition, fake};
use crate::support::{eventually, read};

const LOAD: &str = "--clients 12 --tokens 30";

fn itself() -> Value {
    json!({"apiVersion": "serving.weir.dev/v1alpha1", "kind": "InferenceService", "name": "chat"})
}

async fn assert_scales_up_and_back(namespace: &Namespace) {
    namespace.until_serving("chat", 1).await;
    let load = namespace.steady_load(&namespace.gateway_url("chat"), LOAD);
    namespace.until("chat", |status| status["readyReplicas"] == 3).await;
    assert_eq!(condition(&namespace.get("hpa chat").await["status"], "ScalingActive")["status"], "True");
    load.stop().await;
    namespace.until_serving("chat", 1).await;
    let events = namespace.kubectl("get events --field-selector reason=SuccessfulRescale").await;
    assert!(events.contains("New size: 3") && events.contains("New size: 1"), "{events}");
}

async fn with_own_hpa(namespace: &Namespace, metric: Value) {
    let behavior = json!({"scaleDown": {"stabilizationWindowSeconds": 5}});
    let spec = json!({"scaleTargetRef": itself(), "maxReplicas": 3, "metrics": [metric], "behavior": behavior});
    namespace.apply(&fake("chat", json!({}))).await;
    namespace.apply(&json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "chat"}, "spec": spec})).await;
    assert_scales_up_and_back(namespace).await;
}

#[tokio::test]
async fn in_hpa_mode_the_operator_owns_an_hpa_that_follows_the_policy() {
    let namespace = Namespace::new("hpa").await;
    namespace.apply(&fake("chat", json!({"scaling": {"mode": "HPA", "maxReplicas": 3, "scaleDownDelay": "5s"}}))).await;
    let history = namespace.watch();
    assert_scales_up_and_back(&namespace).await;
    assert!(history.changes("conditions").iter().any(|all| all.to_string().contains("MaxReplicas")));
    assert_eq!(condition(&namespace.status("chat").await, "ScalingActive")["reason"], "HPA");

    namespace.kubectl("delete hpa chat").await;
    eventually(PATIENCE, async || namespace.get("hpa chat").await, |hpa| hpa["spec"]["maxReplicas"] == 3).await;
    let metric = json!({"type": "Pods", "pods": {"metric": {"name": "absent"}, "target": {"type": "AverageValue", "averageValue": 4}}});
    namespace.patch("infer chat", &json!({"spec": {"scaling": {"metrics": [metric]}}})).await;
    let says_why = |status: &Value| condition(status, "ScalingActive")["message"].to_string().contains("absent");
    assert_eq!(condition(&namespace.until("chat", says_why).await, "ScalingActive")["reason"], "HPAInactive");
}

#[tokio::test]
async fn an_hpa_of_the_user_scales_on_a_pods_metric_of_the_model_pods_alone() {
    let namespace = Namespace::new("pods-hpa").await;
    namespace.apply(&fake("bystander", json!({}))).await;
    let target = json!({"type": "AverageValue", "averageValue": 3});
    with_own_hpa(&namespace, json!({"type": "Pods", "pods": {"metric": {"name": "weir_in_flight"}, "target": target}}))
        .await;

    let selector = namespace.get("infer chat --subresource scale").await["status"]["selector"].take();
    let path = format!("pods/*/weir_in_flight?labelSelector={}", selector.as_str().unwrap());
    let listed = namespace.custom_metric(&path).await.unwrap().to_string();
    assert!(listed.contains("\"chat-") && !listed.contains("bystander"), "{listed}");
}

#[tokio::test]
async fn an_hpa_of_the_user_scales_on_an_object_metric() {
    let (metric, target) = (json!({"name": "weir_queue_depth"}), json!({"type": "AverageValue", "averageValue": 2}));
    let object = json!({"describedObject": itself(), "metric": metric, "target": target});
    with_own_hpa(&Namespace::new("object-hpa").await, json!({"type": "Object", "object": object})).await;
}

#[tokio::test]
async fn the_metrics_api_and_stats_show_what_status_does() {
    let namespace = Namespace::new("same").await;
    namespace.apply(&fake("chat", json!({"engine": {"slots": 2, "args": ["--tokens-per-second", "0.001"]}}))).await;
    namespace.until_serving("chat", 1).await;
    // The requests outlast the test, which ends them.
    let mut clients = in_cluster("kubectl");
    let flags = format!(
        "exec -n weir-test testkit -- weir-testkit load --clients 5 --duration 0s --url {}",
        namespace.url("chat")
    );
    let _clients =
        clients.args(flags.split(' ')).stderr(std::process::Stdio::null()).kill_on_drop(true).spawn().unwrap();
    let status = namespace.until("chat", |status| status["load"]["inFlight"] == 5).await;
    // Either operator may answer, and the follower reads the pod at a moment of its own.
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;

    let (service, pod) = ("inferenceservices.serving.weir.dev/chat", status["pods"][0]["name"].as_str().unwrap());
    let value = async |path: String| namespace.custom_metric(&path).await.unwrap()["items"][0]["value"].take();
    let stats =
        testkit(&["send", &format!("http://weir-operator.weir-system.svc:8080/stats/{}/chat", namespace.name)]).await;
    let stats: Value = serde_json::from_str(stats.unwrap().strip_prefix("200 ").unwrap()).unwrap();
    for (metric, field, expected) in [
        ("in_flight", "inFlight", 5.0),
        ("queue_depth", "queueDepth", 3.0),
        ("tokens_per_second", "tokensPerSecond", 0.0),
    ] {
        assert_eq!(
            [&status["load"][field], &stats["load"][field], &stats["metrics"][format!("weir_{metric}")]]
                .map(Value::as_f64),
            [Some(expected); 3]
        );
        assert_eq!(value(format!("{service}/weir_{metric}")).await, expected.to_string());
        assert_eq!(value(format!("pods/{pod}/weir_{metric}")).await, expected.to_string());
    }
    assert!(value(format!("{service}/weir_cpu_utilization_ratio")).await.is_string());
    assert!(
        namespace
            .custom_metric(&format!("{service}/weir_gpu_utilization_ratio"))
            .await
            .unwrap_err()
            .contains("NotFound")
    );

    let keda: Value = serde_yaml::from_str(&read("examples/integrations/keda.yaml")).unwrap();
    let location = keda["spec"]["triggers"][0]["metadata"]["valueLocation"].as_str().unwrap();
    assert!(location.split('.').fold(&stats, |value, key| &value[key]).as_f64() >= Some(1.0), "{stats}");
    namespace.kubectl("delete pods --all --now --wait=false").await;
}

#[tokio::test]
async fn between_every_pair_of_modes_one_writer_remains_and_the_count_holds() {
    let namespace = Namespace::new("modes").await;
    namespace.apply(&fake("chat", json!({"scaling": {"maxReplicas": 3, "scaleDownDelay": "20s"}}))).await;
    namespace.until_serving("chat", 1).await;
    let load = namespace.steady_load(&namespace.gateway_url("chat"), LOAD);
    namespace.until("chat", |status| status["readyReplicas"] == 3).await;
    let generation = async || namespace.kubectl("get deployment chat -o jsonpath={.metadata.generation}").await;
    let before = generation().await;
    for mode in ["HPA", "Manual", "Auto", "Manual", "HPA", "Auto"] {
        namespace.patch("infer chat", &json!({"spec": {"scaling": {"mode": mode}}})).await;
        namespace.until("chat", |status| condition(status, "ScalingActive")["reason"] == mode).await;
        assert_eq!(namespace.list("hpa").await.len(), usize::from(mode == "HPA"), "{mode}");
        if mode == "Auto" {
            // As a manifest that still says 1 would.
            namespace.kubectl("scale infer chat --replicas 1").await;
            namespace.until("chat", |status| status["ignoredReplicas"] == 1).await;
        }
    }
    assert_eq!(generation().await, before);
    load.stop().await;
}
