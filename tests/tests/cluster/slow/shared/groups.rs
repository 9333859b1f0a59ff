//! Replicas of several pods, with fake engines.

use serde_json::{Value, json};

use crate::harness::commands::PATIENCE;
use crate::harness::disruption::signal_container;
use crate::harness::namespace::Namespace;
use crate::harness::resources::fake;
use crate::support::eventually;

fn name(pod: &Value) -> &str {
    pod["metadata"]["name"].as_str().unwrap()
}

/// Until two groups serve, of which one is `kept` and the other is not `gone`. Returns that other's leader.
async fn until_replaced(namespace: &Namespace, gone: &str, kept: &str) -> String {
    let has_replaced = |status: &Value| {
        let pods = status["pods"].as_array().cloned().unwrap_or_default();
        status["readyReplicas"] == 2 && pods.len() == 2 && pods.iter().all(|pod| pod["name"] != gone)
    };
    namespace.until("chat", has_replaced).await;
    let mut leaders = namespace.pod_names("chat").await;
    let mut expected: Vec<_> = leaders.iter().map(|leader| format!("{leader}-1")).collect();
    expected.sort();
    eventually(PATIENCE, async || namespace.pod_names("chat.workers").await, |workers| *workers == expected).await;
    leaders.retain(|leader| leader != kept);
    assert_eq!(leaders.len(), 1, "{kept} was replaced too");
    leaders.remove(0)
}

#[tokio::test]
async fn the_loss_of_any_member_replaces_that_group_alone_and_a_rollout_all_with_no_failed_request() {
    let namespace = Namespace::new("groups").await;
    let engine = json!({"nodes": 2, "slots": 4, "env": [{"name": "WEIR_NVML_LIBRARY", "value": "/usr/local/nvml.so"}]});
    namespace.apply(&fake("chat", json!({"replicas": 2, "engine": engine}))).await;
    namespace.apply(&fake("alone", json!({"engine": {"env": engine["env"]}}))).await;
    namespace.until_serving("chat", 2).await;
    let gpus = |status: &Value| status["pods"][0]["gpus"].as_array().map_or(0, Vec::len);
    let of_one_pod = gpus(&namespace.until("alone", |status| gpus(status) > 0).await);
    namespace.until("chat", |status| gpus(status) == 2 * of_one_pod).await;

    let [leader, kept] = &namespace.pods("chat").await[..] else { panic!("there are not two leaders") };
    let worker = namespace.get(&format!("pod {}-1", name(leader))).await;
    let variables = worker["spec"]["containers"][0]["env"].as_array().unwrap();
    for (name, value) in [("WEIR_NODE_RANK", &json!("1")), ("WEIR_LEADER_ADDRESS", &leader["status"]["podIP"])] {
        assert!(variables.contains(&json!({"name": name, "value": value})), "{variables:?}");
    }
    assert_eq!(
        namespace.list("endpointslices -l kubernetes.io/service-name=chat").await[0]["endpoints"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    assert!(namespace.evict(name(&worker)).await.unwrap_err().contains("disruption budget"));

    let load = namespace.steady_load(&namespace.gateway_url("chat"), "--clients 3");
    namespace.kubectl(&format!("delete pod {} --wait=false", name(&worker))).await;
    let second = until_replaced(&namespace, name(leader), name(kept)).await;
    namespace.kubectl(&format!("delete pod {second} --wait=false")).await;
    let third = until_replaced(&namespace, &second, name(kept)).await;
    signal_container(&namespace.get(&format!("pod {third}-1")).await, "engine", "KILL").await;
    until_replaced(&namespace, &third, name(kept)).await;

    namespace.patch("infer chat", &json!({"spec": {"engine": {"nodes": 1}}})).await;
    namespace.until_rolled_out("chat", 2).await;
    load.stop().await;
    eventually(PATIENCE, async || namespace.pod_names("chat.workers").await, Vec::is_empty).await;
}

#[tokio::test]
async fn of_two_half_placed_groups_one_comes_to_serve() {
    let namespace = Namespace::new("halves").await;
    let gpu = namespace.add_gpus(2).await;
    // Until both leaders have their GPU, the quota admits no worker.
    namespace.kubectl("create quota pods --hard pods=2").await;
    for name in ["one", "other"] {
        namespace
            .apply(&fake(name, json!({"replicas": 0, "engine": {"nodes": 2, "resources": {"limits": {&gpu: 1}}}})))
            .await;
        namespace.until(name, |status| status["reason"] == "ScaledToZero" && status["pods"][0].is_null()).await;
    }
    namespace.kubectl("scale infer one other --replicas 1").await;
    for name in ["one", "other"] {
        namespace.until(name, |status| status["reason"] == "QuotaExceeded").await;
    }
    namespace.kubectl("delete quota pods").await;
    namespace.until("one", |status| status["reason"] == "NoGpu").await;

    let reasons =
        async || namespace.list("infer").await.iter().map(|it| it["status"]["reason"].clone()).collect::<Vec<_>>();
    eventually(PATIENCE * 2, reasons, |reasons| {
        reasons.contains(&json!("Serving")) && reasons.contains(&json!("NoGpu"))
    })
    .await;
}
