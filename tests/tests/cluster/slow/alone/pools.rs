//! Two services on a pool of four GPUs.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::harness::callers::Platform;
use crate::harness::namespace::Namespace;
use crate::harness::resources::{condition, fake};

const OVERLOAD: &str = "--clients 24 --tokens 20";

fn pool(namespace: &Namespace, gpu: &str, guaranteed_to_second: u32) -> Value {
    let member = |name: &str, guaranteed: u32| json!({"namespace": namespace.name, "selector": {"matchLabels": {"team": name}}, "guaranteed": guaranteed});
    json!({"resource": gpu, "members": [member("first", 0), member("second", guaranteed_to_second)]})
}

#[tokio::test]
async fn overloaded_services_share_evenly_keep_a_guarantee_and_stay_put_under_a_new_leader() {
    let namespace = Namespace::alone("pools").await;
    let platform = Platform(&namespace);
    let gpu = namespace.add_gpus(4).await;
    let apply = async |name: &str| {
        let engine = json!({"slots": 2, "resources": {"limits": {&gpu: 1}}});
        let mut service = fake(name, json!({"engine": engine, "scaling": {"maxReplicas": 4}}));
        service["metadata"]["labels"] = json!({"team": name});
        namespace.apply(&service).await;
    };
    let until_counts = async |counts: [u32; 2]| {
        for (name, count) in ["first", "second"].into_iter().zip(counts) {
            namespace.until(name, |status| status["readyReplicas"] == count && status["replicas"] == count).await;
        }
    };
    let pods = async || [namespace.pod_names("first").await, namespace.pod_names("second").await];

    apply("first").await;
    namespace.until_serving("first", 1).await;
    let first_load = namespace.steady_load(&namespace.gateway_url("first"), OVERLOAD);
    namespace.until("first", |status| status["readyReplicas"] == 4).await;
    apply("second").await;
    let holder = format!("held by {}/first (4)", namespace.name);
    namespace.until("second", |it| it["reason"] == "NoGpu" && it["message"].to_string().contains(&holder)).await;

    let began = Instant::now();
    platform.apply("GpuPool", "main", pool(&namespace, &gpu, 0)).await;
    let second_load = namespace.steady_load(&namespace.gateway_url("second"), OVERLOAD);
    until_counts([2, 2]).await;
    println!("They were even after {:?}.", began.elapsed());
    assert!(began.elapsed() < Duration::from_mins(2));
    platform.until_reason("gpupool/main", "Full").await;
    let is_explained = |status: &Value| condition(status, "ScalingLimited")["message"].to_string().contains("evenly");
    namespace.until("first", is_explained).await;

    let before = pods().await;
    let leader = namespace.leader().await["metadata"]["name"].take();
    namespace.kubectl(&format!("-n weir-system delete pod {}", leader.as_str().unwrap())).await;
    sleep(Duration::from_secs(20)).await;
    // Now neither knows the past, and each goes through its first minute.
    namespace.restart("operator").await;
    sleep(Duration::from_secs(80)).await;
    assert_eq!(pods().await, before);

    platform.apply("GpuPool", "main", pool(&namespace, &gpu, 3)).await;
    until_counts([1, 3]).await;
    first_load.stop().await;
    second_load.stop().await;
}
