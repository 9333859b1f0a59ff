//! An upgrade under load, from the release that `tests/release/build.sh` builds to this checkout.

use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::commands::{PATIENCE, cluster_script, in_cluster, install, run};
use crate::harness::load::SteadyLoad;
use crate::harness::models::{bytes_sent, claim_with};
use crate::harness::namespace::Namespace;
use crate::harness::resources::{condition, fake};
use crate::support::{eventually, test_model};

/// Under load throughout. The service `open` is idle, and `asleep` has no pod.
const LOADED: [&str; 4] = ["keyed", "hpa", "rolling", "cached"];
const AWAKE: [&str; 5] = ["keyed", "hpa", "rolling", "cached", "open"];

/// Replaces this checkout's install, CRD and all.
async fn install_release(namespace: &Namespace) {
    let folder = std::env::var("WEIR_TEST_RELEASE").expect("run the tests with `make test-full`");
    let (_, tag) = folder.rsplit_once('/').unwrap();
    run(&mut cluster_script(&["load", &format!("{folder}/weir.tar")]), "").await.unwrap();

    // Only tests that have ended can have left any.
    run(in_cluster("kubectl").args(["delete", "infer", "--all", "--all-namespaces"]), "").await.unwrap();
    run(in_cluster("helm").args(["uninstall", "weir", "-n", "weir-system", "--wait"]), "").await.unwrap();
    namespace.kubectl("delete -f crds/").await;

    let values = "-f tests/cluster/values.yaml --set operator.replicas=2";
    let flags = format!("-n weir-system --wait {values} --set-string image.tag={tag}");
    let chart = format!("{folder}/chart");
    run(in_cluster("helm").args(["install", "weir", &chart]).args(flags.split(' ')), "").await.unwrap();
    namespace.settle("operator").await;
    namespace.settle("gateway").await;
}

async fn create_services(namespace: &Namespace, repository: &str) {
    namespace.kubectl("create secret generic keys --from-literal team=right").await;
    claim_with(namespace, "notes.txt").await;
    let cached_model = json!({"source": format!("hf://{repository}/smollm2.gguf"), "cacheClaim": "models"});
    for (name, mut changes) in [
        ("keyed", json!({"apiKeySecret": "keys", "scaling": {"maxReplicas": 1}})),
        ("hpa", json!({"scaling": {"mode": "HPA", "maxReplicas": 2}})),
        ("rolling", json!({})),
        ("cached", json!({"model": cached_model})),
        ("open", json!({})),
        ("asleep", json!({"scaling": {"minReplicas": 0, "maxReplicas": 1, "idleTimeout": "10s"}})),
    ] {
        // With slots to spare, the load adds no replica.
        changes["engine"] = json!({"slots": 8});
        namespace.apply(&fake(name, changes)).await;
    }
    for name in AWAKE {
        namespace.until_rolled_out(name, 1).await;
    }
}

fn has_learned(status: &Value) -> bool {
    status["learned"]["decodeTokensPerSecond"].is_number() && status["learned"]["coldStartSeconds"].is_number()
}

async fn learn_rates(namespace: &Namespace, name: &str) {
    namespace.load_at(&namespace.gateway_url(name), "--clients 2 --duration 4s --key right").await.unwrap();
    namespace.until(name, has_learned).await;
}

async fn restart_counts_of_all(namespace: &Namespace) -> Value {
    let mut counts = json!({});
    for name in AWAKE {
        counts[name] = namespace.restart_counts(name).await;
    }
    counts
}

async fn assert_is_measured(namespace: &Namespace, name: &str) {
    let is_measured = |status: &Value| {
        // The release writes no revisions.
        let is_of_new_operator = status["revisions"].is_array();
        let is_busy = status["load"]["tokensPerSecond"].as_f64().map(|rate| rate > 0.0);
        is_of_new_operator && status["readyReplicas"] == 1 && is_busy == Some(LOADED.contains(&name))
    };
    let status = namespace.until(name, is_measured).await;
    // The release has dropped what it had learned of the service that is in a rollout.
    assert!(name == "rolling" || has_learned(&status), "{name}: {status}");
}

async fn assert_sleeps_on_and_wakes(namespace: &Namespace, before: &Value) {
    // The edit makes the new operator write the status. With no pod, it can have learned nothing for itself.
    namespace.patch("infer asleep", &json!({"spec": {"scaling": {"maxReplicas": 2}}})).await;
    let after = namespace.until("asleep", |status| status["observedGeneration"] == 2).await;
    assert_eq!(after["reason"], "ScaledToZero");
    assert_eq!(after["decisions"], before["decisions"]);
    assert_eq!(namespace.pod_names("asleep").await, [""; 0]);
    for figure in
        ["prefillTokensPerSecond", "decodeTokensPerSecond", "meanPromptTokens", "meanOutputTokens", "coldStartSeconds"]
    {
        assert_eq!(after["learned"][figure], before["learned"][figure], "{figure}");
    }
    namespace.load_at(&namespace.gateway_url("asleep"), "--clients 1 --duration 0s").await.unwrap();
}

async fn assert_takes_only_the_right_key(namespace: &Namespace, name: &str) {
    eventually(PATIENCE, async || namespace.codes_for_key(name, "right").await, |codes| *codes == [Some(200); 2]).await;
    assert_eq!(namespace.codes_for_key(name, "made-up").await, [Some(401); 2]);
}

async fn assert_moves_to_this_checkout(namespace: &Namespace, name: &str) {
    namespace.until_rolled_out(name, 1).await;
    for pod in namespace.pods(name).await {
        assert_eq!(pod["spec"]["initContainers"][2]["image"], "localhost/weir:dev", "{name}");
    }
}

async fn mend_the_rollout(namespace: &Namespace) {
    let any_node = json!({"zone": null, "kubernetes.io/os": "linux"});
    namespace.patch("infer rolling", &json!({"spec": {"pod": {"nodeSelector": any_node}}})).await;
    assert_moves_to_this_checkout(namespace, "rolling").await;
}

async fn restart_the_cached_service(namespace: &Namespace) {
    namespace.kubectl("rollout restart deployment/cached").await;
    assert_moves_to_this_checkout(namespace, "cached").await;
}

/// The release's sidecars cannot be given keys while they run.
async fn add_keys_while_no_new_pod_can_start(namespace: &Namespace) {
    assert_eq!(namespace.codes_for_key("open", "made-up").await, [Some(200); 2]);
    let edit = json!({"apiKeySecret": "keys", "pod": {"nodeSelector": {"zone": "absent"}}});
    namespace.patch("infer open", &json!({"spec": edit})).await;
    let status = namespace.until("open", |status| status["reason"] == "KeysNotEnforced").await;
    assert_eq!(status["health"], "Critical");
    // The Service's rules reach the node a moment later.
    tokio::time::sleep(Duration::from_secs(5)).await;
    let codes = futures::future::join_all(["made-up", "right"].map(|key| namespace.codes_for_key("open", key))).await;
    assert!(!codes.concat().contains(&Some(200)), "{codes:?}");

    namespace.patch("infer open", &json!({"spec": {"pod": {"nodeSelector": null}}})).await;
    assert_moves_to_this_checkout(namespace, "open").await;
    assert_takes_only_the_right_key(namespace, "open").await;
}

#[tokio::test]
async fn no_request_fails_no_model_restarts_nothing_is_downloaded_again_and_what_was_learned_is_kept() {
    let namespace = Namespace::alone("upgrade").await;
    let repository = format!("cached/{}", namespace.name);
    install_release(&namespace).await;
    create_services(&namespace, &repository).await;
    let everyone = AWAKE.into_iter().chain(["asleep"]);
    futures::future::join_all(everyone.map(|name| learn_rates(&namespace, name))).await;
    namespace.patch("infer rolling", &json!({"spec": {"pod": {"nodeSelector": {"zone": "absent"}}}})).await;
    namespace.until("rolling", |status| status["reason"] == "Unschedulable" && status["readyReplicas"] == 1).await;
    eventually(PATIENCE, async || namespace.list("pods -l serving.weir.dev/service=asleep").await, Vec::is_empty).await;
    let asleep = namespace.until("asleep", |status| status["reason"] == "ScaledToZero" && has_learned(status)).await;

    let loads = LOADED.map(|name| namespace.steady_load(&namespace.gateway_url(name), "--clients 1 --key right"));
    let restarts = restart_counts_of_all(&namespace).await;
    let hpa = async || namespace.kubectl("get hpa hpa -o jsonpath={.metadata.uid}").await;
    let hpa_before = hpa().await;
    let downloaded = bytes_sent(&namespace, &repository).await;
    assert!(downloaded >= std::fs::metadata(test_model()).unwrap().len(), "{downloaded}");

    install("").await.unwrap();
    namespace.settle("operator").await;
    namespace.settle("gateway").await;

    for name in AWAKE {
        assert_is_measured(&namespace, name).await;
    }
    namespace.until("hpa", |status| condition(status, "ScalingActive")["reason"] == "HPA").await;
    assert_eq!(hpa().await, hpa_before);
    assert_takes_only_the_right_key(&namespace, "keyed").await;
    assert_sleeps_on_and_wakes(&namespace, &asleep).await;
    assert_eq!(restart_counts_of_all(&namespace).await, restarts);

    tokio::join!(
        mend_the_rollout(&namespace),
        restart_the_cached_service(&namespace),
        add_keys_while_no_new_pod_can_start(&namespace),
    );
    assert_eq!(bytes_sent(&namespace, &repository).await, downloaded);
    for name in ["keyed", "hpa"] {
        assert_eq!(namespace.restart_counts(name).await, restarts[name], "{name}");
    }
    futures::future::join_all(loads.map(SteadyLoad::stop)).await;
}
