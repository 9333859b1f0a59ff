//! Rollouts that judge themselves under load, canaries, and `kubectl weir rollout`.

use serde_json::{Value, json};
use weir_protocol::pod::ENGINE_PORT;
use weir_testkit::engine::Seen;

use crate::harness::commands::{in_cluster, run};
use crate::harness::namespace::Namespace;
use crate::harness::resources::{condition, fake};

async fn rollout(namespace: &Namespace, verb: &str) -> String {
    run(in_cluster("kubectl").args(["weir", "rollout", verb, "chat", "-n", &namespace.name]), "").await.unwrap()
}

/// `until` waits two minutes, and the load fails if any request does.
async fn assert_rolled_back(purpose: &str, arguments: Value, reason: &str) {
    let namespace = Namespace::new(purpose).await;
    namespace.apply(&fake("chat", json!({"replicas": 2, "engine": {"slots": 4}}))).await;
    namespace.until_rolled_out("chat", 2).await;
    let old = namespace.pod_names("chat").await;
    let load = namespace.steady_load(&namespace.gateway_url("chat"), "--clients 4");
    namespace.patch("infer chat", &json!({"spec": {"engine": {"args": arguments}}})).await;
    let status = namespace.until("chat", |status| status["reason"] == "RolloutFailed").await;
    assert_eq!(status["revisions"][0]["reason"], reason, "{status}");
    assert_eq!(condition(&status, "Stalled")["status"], "True");
    namespace.until("chat", |status| status["replicas"] == 2).await;
    load.stop().await;

    let resource = namespace.get("infer chat").await;
    assert_eq!((&resource["metadata"]["generation"], &resource["spec"]["engine"]["args"]), (&json!(2), &arguments));
    assert_eq!(namespace.pod_names("chat").await, old);
    assert!(rollout(&namespace, "history").await.contains("RolledBack"));
    rollout(&namespace, "undo").await;
    namespace.until_rolled_out("chat", 2).await;
    assert_eq!(namespace.pod_names("chat").await, old);
}

#[tokio::test]
async fn a_version_that_fails_every_request_is_rolled_back_and_costs_none() {
    assert_rolled_back("fails-all", json!(["--fail-every", "1"]), "RequestsFailing").await;
}

#[tokio::test]
async fn a_version_that_fails_a_tenth_is_rolled_back_and_costs_none() {
    assert_rolled_back("fails-some", json!(["--fail-every", "10"]), "RequestsFailing").await;
}

#[tokio::test]
async fn a_version_that_calls_every_request_a_mistake_is_rolled_back_and_costs_none() {
    assert_rolled_back("rejects", json!(["--fail-every", "1", "--fail-with", "400"]), "RequestsFailing").await;
}

#[tokio::test]
async fn a_version_that_is_always_busy_is_rolled_back_and_costs_none() {
    assert_rolled_back("busy", json!(["--fail-every", "1", "--fail-with", "503"]), "RequestsFailing").await;
}

#[tokio::test]
async fn a_version_that_hangs_is_rolled_back_and_its_requests_are_answered() {
    assert_rolled_back("hangs", json!(["--frozen"]), "EngineStalled").await;
}

/// What the engines say that they got: those whose pods hold `word`, and the others.
async fn requests_by_side(namespace: &Namespace, word: &str) -> [u32; 2] {
    let mut requests = [0; 2];
    for pod in namespace.pods("chat").await {
        let name = pod["metadata"]["name"].as_str().unwrap();
        let answer = namespace
            .kubectl(&format!("exec {name} -c engine -- weir-testkit send http://127.0.0.1:{ENGINE_PORT}/seen"))
            .await;
        let seen: Seen = serde_json::from_str(answer.trim_start_matches("200 ")).unwrap();
        requests[usize::from(!pod["spec"].to_string().contains(word))] += seen.arrived;
    }
    requests
}

#[tokio::test]
async fn a_canary_gets_its_share_is_promoted_by_hand_and_by_time_and_can_be_undone() {
    let namespace = Namespace::new("canary").await;
    let version = |name: &str| json!({"slots": 8, "env": [{"name": "VERSION", "value": name}]});
    let canary = json!({"canary": {"percent": 20, "duration": "15s", "promote": "Manual"}});
    namespace.apply(&fake("chat", json!({"replicas": 2, "engine": version("ash"), "rollout": canary}))).await;
    namespace.until_rolled_out("chat", 2).await;
    namespace.patch("infer chat", &json!({"spec": {"engine": version("birch")}})).await;
    namespace.until("chat", |status| status["trial"]["canaryPercent"] == 20 && status["readyReplicas"] == 3).await;

    let url = namespace.gateway_url("chat");
    namespace.load_at(&url, "--clients 8 --duration 25s --tokens 4 --varied --keep-alive").await.unwrap();
    let [new, old] = requests_by_side(&namespace, "birch").await;
    let percent = f64::from(new) * 100.0 / f64::from(new + old);
    assert!(new + old > 1000 && (17.0..23.0).contains(&percent), "{new} and {old}");
    namespace.load_at(&url, "--clients 4 --duration 1s --tokens 1").await.unwrap();
    let after = requests_by_side(&namespace, "birch").await;
    assert!((after[0] == new) != (after[1] == old), "one conversation reached both: {new} and {old}, then {after:?}");
    let shown = rollout(&namespace, "status").await;
    assert!(shown.contains("20%") && shown.contains("80%") && shown.contains("rollout promote"), "{shown}");

    // Kubernetes alone would divide the new pod in proportion.
    namespace.kubectl("scale infer chat --replicas 4").await;
    let ready = |status: &Value| [0, 1].map(|index| status["revisions"][index]["readyReplicas"].clone());
    namespace.until("chat", |status| ready(status) == [1, 4] && status["replicas"] == 5).await;
    namespace.kubectl("scale infer chat --replicas 2").await;
    namespace.until("chat", |status| ready(status) == [1, 2] && status["replicas"] == 3).await;

    let load = namespace.steady_load(&url, "--clients 4 --tokens 8 --varied");
    let assert_all_run = async |name| {
        namespace.until_rolled_out("chat", 2).await;
        assert!(namespace.pods("chat").await.iter().all(|pod| pod["spec"].to_string().contains(name)), "{name}");
    };
    rollout(&namespace, "promote").await;
    assert_all_run("birch").await;
    let by_time = json!({"engine": version("cedar"), "rollout": {"canary": {"promote": "Auto"}}});
    namespace.patch("infer chat", &json!({"spec": by_time})).await;
    namespace.until("chat", |status| status["trial"]["message"].to_string().contains("It is promoted once")).await;
    assert_all_run("cedar").await;
    rollout(&namespace, "undo").await;
    assert_all_run("birch").await;
    load.stop().await;
}
