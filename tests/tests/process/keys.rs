//! API keys.

use std::fs;

use serde_json::json;

use crate::harness::{PATIENCE, Pod, refusal, text};
use crate::support::{eventually, metric};

#[tokio::test]
async fn only_a_listed_key_gets_in_a_refusal_is_no_demand_and_the_list_is_reloaded() {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in [("alice", "first\n"), ("bob", "\u{feff}second\r\n"), ("blank", " \n")] {
        fs::write(folder.path().join(name), content).unwrap();
    }
    fs::create_dir(folder.path().join("..data")).unwrap();
    let pod = Pod::start("", &format!("--slots 1 --api-keys-dir {}", folder.path().display())).await;
    let with = |authorization: &str| {
        pod.chat(json!({"max_tokens": 1, "ai_service": "stranger"})).header("Authorization", authorization)
    };

    let wrong = ["", "Bearer ", "Bearer firs", "Bearer first1", "Bearer alice", "first", "Basic  first"];
    for request in wrong.map(with).into_iter().chain([pod.chat(json!({})), pod.sidecar.get("/v1/models")]) {
        assert_eq!(refusal(request).await, (401, "invalid_api_key".into()));
    }
    let (report, metrics) = (pod.report().await, pod.metrics().await);
    assert_eq!((report.totals, report.peak_in_flight, pod.seen().await.started), (Default::default(), 0, 0));
    assert_eq!(
        (metric(&metrics, "weir_unauthorized_requests_total", ""), metrics.contains("stranger")),
        (Some(9.0), false)
    );
    assert_eq!(pod.health().await["status"], "OK");

    let statuses = async || {
        let requests = ["Bearer first", "bearer second", "Bearer third"].map(|key| with(key).send());
        futures::future::join_all(requests)
            .await
            .into_iter()
            .map(|response| response.unwrap().status().as_u16())
            .collect::<Vec<_>>()
    };
    assert_eq!(statuses().await, [200, 200, 401]);
    fs::write(folder.path().join("alice"), "third").unwrap();
    eventually(PATIENCE, statuses, |statuses| *statuses == [401, 200, 200]).await;
}

#[tokio::test]
async fn without_a_key_the_totals_can_be_read_and_no_caller_or_request() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("key"), "right").unwrap();
    let pod = Pod::start("", &format!("--slots 1 --api-keys-dir {}", folder.path().display())).await;
    let ask = |tokens: u32| pod.chat(json!({"max_tokens": tokens, "ai_service": "payroll"})).bearer_auth("right");
    text(ask(1)).await;
    let _running = pod.hold(ask(100_000)).await;
    for (path, open_part) in [
        ("/v1/health", r#""running_tasks_count":1"#),
        ("/v1/tokenMetrics", "slots_total"),
        ("/tokenMetrics?id=1", "invalid_api_key"),
    ] {
        let seen_with = async |key| pod.sidecar.get(path).bearer_auth(key).send().await.unwrap().text().await.unwrap();
        let by_stranger = seen_with("wrong").await;
        assert!(by_stranger.contains(open_part) && !by_stranger.contains("payroll"), "{by_stranger}");
        assert!(seen_with("right").await.contains("payroll"), "{path}");
    }
}
