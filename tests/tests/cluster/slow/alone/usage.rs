//! Usage through restarts of everything.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;
use weir_testkit::engine::Seen;

use crate::harness::callers::{Platform, total};
use crate::harness::commands::{PATIENCE, testkit};
use crate::harness::namespace::Namespace;
use crate::harness::resources::{condition, fake, pod_address};
use crate::support::{eventually, metric, read};

#[tokio::test]
async fn usage_equals_the_engines_counts_and_the_pods_lifetimes_after_restarts_under_load() {
    let namespace = Namespace::alone("usage").await;
    let platform = Platform(&namespace);
    let keys = [platform.add_caller("one", json!({})).await, platform.add_caller("two", json!({})).await];
    let gpu = namespace.add_gpus(4).await;
    let engine = json!({
        "slots": 2, "resources": {"limits": {gpu: 2}},
        "command": ["weir-testkit", "engine", "--listen", "[::]:8000"],
    });
    namespace.apply(&fake("chat", json!({"replicas": 2, "engine": engine}))).await;
    namespace.until_serving("chat", 2).await;
    let pods = namespace.pods("chat").await;

    let through_gateway =
        |key: &String| namespace.steady_load(&namespace.gateway_url("chat"), &format!("--clients 1 --key {key}"));
    let loads = [
        through_gateway(&keys[0]),
        through_gateway(&keys[1]),
        namespace.steady_load(&namespace.url("chat"), "--clients 1"),
    ];
    // Kubernetes tells times in whole seconds, so a hundredth of a pod's life must be more than that.
    for _ in 0..3 {
        sleep(Duration::from_secs(45)).await;
        tokio::join!(namespace.restart("gateway"), namespace.restart("operator"));
    }
    sleep(Duration::from_secs(20)).await;
    for load in loads {
        load.stop().await;
    }
    let mut counted = [0.0; 3];
    for pod in &pods {
        let answer = testkit(&["send", &format!("http://{}/seen", pod_address(pod, 8000))]).await.unwrap();
        let seen: Seen = serde_json::from_str(&answer[4..]).unwrap();
        for (sum, count) in counted.iter_mut().zip([seen.started.into(), seen.prompt_tokens, seen.generated_tokens]) {
            *sum += count as f64;
        }
    }

    // The pods go before the next regular collection, and while the operators restart again.
    namespace.kubectl("scale infer chat --replicas 0").await;
    let lifetime = async |pod: &Value| {
        let name = pod["metadata"]["name"].as_str().unwrap();
        namespace.kubectl(&format!("wait pod {name} --for delete --timeout 2m")).await;
        let scheduled = condition(&pod["status"], "PodScheduled")["lastTransitionTime"].as_str().unwrap();
        humantime::parse_rfc3339(scheduled).unwrap().elapsed().unwrap().as_secs_f64()
    };
    let (one, other, ()) = tokio::join!(lifetime(&pods[0]), lifetime(&pods[1]), namespace.restart("operator"));
    let held = 2.0 * (one + other);
    let is_whole = |rows: &Vec<Value>| (total(rows, "gpuSeconds") / held - 1.0).abs() < 0.01;
    let rows = eventually(PATIENCE, async || (held, platform.usage("chat").await), |(_, rows)| is_whole(rows)).await.1;
    println!("The pods held {held:.1} GPU-seconds, and the engines counted {counted:?}. {}", json!(rows));
    assert_eq!(["requests", "promptTokens", "generatedTokens"].map(|field| total(&rows, field)), counted);
    assert_eq!(rows.iter().map(|row| &row["caller"]).collect::<Vec<_>>(), ["one", "two", "(idle)", "(no caller)"]);
    assert!(rows.iter().all(|row| row["gpuSeconds"].as_f64().unwrap() > held / 50.0));

    let leader = namespace.leader().await["metadata"]["name"].take();
    let path = format!("get --raw /api/v1/namespaces/weir-system/pods/{}:8080/proxy/metrics", leader.as_str().unwrap());
    let labels = format!(r#"caller="one",inference_service="chat",namespace="{}""#, namespace.name);
    let exported = async || metric(&namespace.kubectl(&path).await, "weir_usage_generated_tokens_total", &labels);
    eventually(PATIENCE, exported, |tokens| *tokens == rows[0]["generatedTokens"].as_f64()).await;
    let (served, manual) = (namespace.kubectl(&path).await, read("docs/metrics.md"));
    let served = served.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    let of_usage = |name: &&str| name.starts_with("weir_usage_");
    assert_eq!(served.filter(of_usage).collect::<BTreeSet<_>>(), manual.split('`').filter(of_usage).collect());
}
