//! A count that the policy sets.

use serde_json::json;

use crate::harness::namespace::Namespace;
use crate::harness::resources::{condition, fake};

#[tokio::test]
async fn auto_follows_the_load_ignores_the_manifest_and_never_writes_the_spec() {
    let namespace = Namespace::new("auto").await;
    let manifest = fake("chat", json!({"replicas": 1, "scaling": {"maxReplicas": 3, "scaleDownDelay": "5s"}}));
    namespace.apply(&manifest).await;
    namespace.until_serving("chat", 1).await;
    let history = namespace.watch();
    let load = namespace.steady_load(&namespace.gateway_url("chat"), "--clients 16 --tokens 50");
    let status = namespace
        .until("chat", |status| status["readyReplicas"] == 3 && condition(status, "ScalingLimited")["status"] == "True")
        .await;
    assert!(condition(&status, "ScalingActive")["message"].as_str().unwrap().contains("spec.replicas is ignored"));
    for _ in 0..5 {
        namespace.apply(&manifest).await;
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    }
    let counts = history.changes("desiredReplicas");
    load.stop().await;
    assert!(counts.is_sorted_by_key(|count| count.as_u64()) && counts.ends_with(&[3.into()]), "{counts:?}");

    let status = namespace.until_serving("chat", 1).await;
    let capacity = status["load"]["capacityTokensPerSecond"].as_f64().unwrap();
    assert!((50.0..=101.0).contains(&capacity), "the engine makes 100 tokens/s, and status says {capacity}");
    assert_eq!(namespace.get("infer chat").await["metadata"]["generation"], 1);
}
