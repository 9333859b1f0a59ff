//! The gateway's queue, as pods are added.

use serde_json::{Value, json};

use crate::harness::commands::PATIENCE;
use crate::harness::namespace::Namespace;
use crate::harness::resources::fake;
use crate::support::eventually;

#[tokio::test]
async fn new_pods_take_over_the_backlog_which_is_counted_once_and_no_request_runs_twice() {
    let namespace = Namespace::new("backlog").await;
    namespace.apply(&fake("chat", json!({"engine": {"slots": 2}}))).await;
    let url = namespace.until_serving("chat", 1).await["url"].take();
    assert_eq!(url, namespace.gateway_url("chat"));
    let load = namespace.load_at(url.as_str().unwrap(), "--clients 40 --duration 0s --tokens 500");
    let value = async |path: &str| namespace.custom_metric(path).await.map(|mut list| list["items"][0]["value"].take());
    let both = async || {
        [value("inferenceservices.serving.weir.dev/chat/weir_in_flight").await, value("pods/*/weir_queue_depth").await]
    };
    // Two end every five seconds.
    let is_whole = |seen: &[_; 2]| {
        [40, 38, 36].iter().any(|all| *seen == [*all, all - 2].map(|count| Ok(json!(count.to_string()))))
    };
    let _ = eventually(PATIENCE, both, is_whole).await;
    assert_eq!(namespace.until("chat", |status| status["health"] == "Critical").await["reason"], "Overloaded");

    namespace.kubectl("scale infer chat --replicas 4").await;
    load.await.unwrap();
    let mut answered = Vec::new();
    for pod in namespace.list("pods").await {
        let path = format!(
            "/api/v1/namespaces/{}/pods/{}:9090/proxy/report",
            namespace.name,
            pod["metadata"]["name"].as_str().unwrap()
        );
        let report: Value = serde_json::from_str(&namespace.kubectl(&format!("get --raw {path}")).await).unwrap();
        answered.push(report["totals"]["answered"].as_u64().unwrap());
    }
    assert!(
        answered.len() == 4 && answered.iter().sum::<u64>() == 40 && answered.iter().all(|&count| count >= 2),
        "{answered:?}"
    );
}
