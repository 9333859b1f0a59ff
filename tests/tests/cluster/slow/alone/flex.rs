//! A batch beside ordinary requests.

use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::callers::Platform;
use crate::harness::commands::{PATIENCE, in_cluster, run};
use crate::harness::namespace::Namespace;
use crate::harness::resources::fake;
use crate::support::{eventually, metric};

const LINES: u32 = 60;

#[tokio::test]
async fn a_batch_makes_no_request_wait_adds_no_replica_ends_and_has_its_own_line_of_usage() {
    let namespace = Namespace::alone("flex").await;
    let platform = Platform(&namespace);
    let key = platform.add_caller("night", json!({})).await;
    namespace.apply(&fake("chat", json!({"engine": {"slots": 4}, "scaling": {"maxReplicas": 3}}))).await;
    let pod = namespace.until_serving("chat", 1).await["pods"][0]["name"].take();
    let history = namespace.watch();

    let folder = tempfile::tempdir().unwrap();
    let (input, output) = (folder.path().join("night.jsonl"), folder.path().join("night.output.jsonl"));
    let line = |id: u32| {
        let body = json!({"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 200});
        format!("{}\n", json!({"custom_id": id.to_string(), "url": "/v1/chat/completions", "body": body}))
    };
    std::fs::write(&input, (0..LINES).map(line).collect::<String>()).unwrap();
    let mut batch = in_cluster("kubectl");
    batch.args(["weir", "batch", "-n", &namespace.name, "--service", "chat"]).arg(&input).env("WEIR_API_KEY", key);
    let answers = async || std::fs::read_to_string(&output).unwrap_or_default().lines().count();
    let beside = async {
        eventually(PATIENCE, answers, |&done| done > 0).await;
        namespace.load_at(&namespace.gateway_url("chat"), "--clients 1 --duration 10s --tokens 20").await.unwrap();
        assert!(answers().await < LINES as usize, "the backlog did not last");
    };
    let (ended, ()) = tokio::join!(tokio::time::timeout(Duration::from_mins(3), run(&mut batch, "")), beside);
    ended.unwrap().unwrap();
    assert_eq!(answers().await, LINES as usize);

    // A flex request holds its slot for two seconds, so a wait for one would show.
    let path = format!("/api/v1/namespaces/{}/pods/{}:9090/proxy/metrics", namespace.name, pod.as_str().unwrap());
    let metrics = namespace.kubectl(&format!("get --raw {path}")).await;
    let [waited, requests] = ["sum", "count"].map(|part| {
        let labels = r#"ai_service="not-specified",request_type="chat""#;
        metric(&metrics, &format!("weir_queue_wait_seconds_{part}"), labels).unwrap()
    });
    println!("{requests} ordinary requests waited {waited} s in all.");
    assert!(requests >= 10.0 && waited / requests < 0.05);
    assert_eq!((history.changes("health"), history.changes("replicas")), (vec!["OK".into()], vec![1.into()]));

    let is_billed = |row: &Value| row["caller"] == "night" && row["tier"] == "flex" && row["requests"] == LINES;
    let rows = eventually(PATIENCE, async || platform.usage("chat").await, |rows| rows.iter().any(is_billed)).await;
    assert_eq!(rows[0]["generatedTokens"], LINES * 200);
}
