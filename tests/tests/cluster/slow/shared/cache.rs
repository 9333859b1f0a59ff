//! Downloads into a claim that replicas share.

use serde_json::{Value, json};

use crate::harness::commands::PATIENCE;
use crate::harness::disruption::signal_container;
use crate::harness::models::{bytes_sent, claim_with};
use crate::harness::namespace::Namespace;
use crate::harness::resources::fake;
use crate::support::{eventually, test_model};

#[tokio::test]
async fn three_replicas_share_a_download_that_is_killed_halfway_and_a_wake_downloads_nothing() {
    let namespace = Namespace::new("cache").await;
    claim_with(&namespace, "notes.txt").await;
    let size = std::fs::metadata(test_model()).unwrap().len();
    let sent = async || bytes_sent(&namespace, "slow/1000").await;
    let before = sent().await;
    namespace
        .apply(&fake(
            "chat",
            json!({"replicas": 3, "model": {"source": "hf://slow/1000/smollm2.gguf", "cacheClaim": "models"}}),
        ))
        .await;
    let downloader = |status: &Value| status["pods"].as_array()?.iter().find(|pod| pod["modelBytes"] == size).cloned();
    let status = namespace.until("chat", |status| downloader(status).is_some()).await;
    assert!(status["message"].to_string().contains("% of 138."), "{status}");

    eventually(PATIENCE, &sent, |sent| sent - before > size * 2 / 5).await;
    let pod = namespace.get(&format!("pod {}", downloader(&status).unwrap()["name"].as_str().unwrap())).await;
    signal_container(&pod, "fetch", "KILL").await;
    namespace.until_serving("chat", 3).await;
    let downloaded = sent().await;
    assert!((size..size * 5 / 4).contains(&(downloaded - before)), "{downloaded}");
    assert!(namespace.pods("chat").await.iter().all(|pod| pod["status"]["containerStatuses"][0]["restartCount"] == 0));

    namespace.kubectl("scale infer chat --replicas 0").await;
    eventually(PATIENCE, async || namespace.list("pods").await.len(), |&left| left == 0).await;
    namespace.kubectl("scale infer chat --replicas 1").await;
    namespace.until_serving("chat", 1).await;
    assert_eq!(sent().await, downloaded);
}
