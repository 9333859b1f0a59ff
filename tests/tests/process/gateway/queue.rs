//! Who waits, for how long, and beside whom.

use std::time::Duration;

use futures::future::join_all;
use serde_json::{Value, json};

use super::harness::{Gateway, assert_whole, service, stream};
use crate::harness::{Pod, assert_at_best_within, refusal, text, time};
use crate::support::metric;

#[tokio::test]
async fn requests_are_held_with_no_pod_and_served_by_priority_but_not_for_a_client_that_left() {
    let pod = Pod::start("", "--slots 1").await;
    let limits = json!({"queue": {"maxLength": 4}, "target": {"timeToFirstToken": "1m"}});
    let gateway = Gateway::of(service(1, [], limits.clone())).await;
    let from = |priority: &str| {
        gateway.chat(json!({"user": priority})).header("Weir-Priority", priority).header("Extra-Usage", "true")
    };
    let mut answers = Vec::new();
    for priority in ["low", "normal", "HIGH", "high"] {
        answers.push(gateway.begin(from(priority).header("Weir-Offer", r#"{"waitedMillis": 99999999}"#)).await);
    }
    assert_eq!(refusal(from("low")).await, (429, "queue_full".into()));
    answers.remove(2).abort();
    let queue = gateway.until(|queue| queue.queued == 3).await;
    assert_eq!((queue.wakes, queue.arrived, queue.refused, queue.refusing), (1, 5, 1, true));

    tokio::time::sleep(Duration::from_millis(300)).await;
    gateway.set(&json!({"team/chat": service(1, [&pod], limits)}));
    for answer in answers {
        let answer: Value = serde_json::from_str(&answer.await.unwrap()).unwrap();
        assert!((300.0..60_000.0).contains(&answer["usage"]["timing_queue_wait"].as_f64().unwrap()), "{answer}");
    }
    assert_eq!(pod.seen().await.users, ["high", "normal", "low"]);
    assert_eq!(pod.report().await.totals.arrived, 0);
}

#[tokio::test]
async fn a_full_queue_sheds_a_lower_priority_for_a_higher_one() {
    let pod = Pod::start("", "--slots 1 --max-queue 1").await;
    let gateway = Gateway::of(service(1, [], json!({"queue": {"maxLength": 1}}))).await;
    let low = gateway.begin(gateway.chat(json!({})).header("Weir-Priority", "low")).await;
    let _normal = gateway.begin(gateway.chat(json!({}))).await;
    assert!(low.await.unwrap().contains("queue_full"));
    assert_eq!(gateway.until(|queue| queue.queued == 1).await.refused, 1);

    let running = pod.hold_endless().await;
    let low = tokio::spawn(refusal(pod.chat(json!({})).header("Weir-Priority", "low")));
    pod.until(|report| report.queued == 1).await;
    let normal = tokio::spawn(text(pod.chat(stream(1))));
    assert_eq!(low.await.unwrap(), (429, "queue_full".into()));
    drop(running);
    assert_whole(&normal.await.unwrap());
}

#[tokio::test]
async fn a_wait_ends_at_its_limit_or_with_its_service() {
    let pod = Pod::start("", "--slots 1").await;
    let _busy = pod.hold_endless().await;
    let limit = json!({"queue": {"maxWait": "600ms"}});
    for entry in [service(1, [], limit.clone()), service(1, [&pod], limit)] {
        let gateway = Gateway::of(entry).await;
        assert_eq!(refusal(gateway.chat(json!({}))).await, (503, "queue_timeout".into()));
        assert_eq!(gateway.until(|queue| queue.queued == 0).await.refused, 1);
    }
    assert_eq!(
        (
            pod.report().await.totals.refused,
            metric(&pod.metrics().await, "weir_queue_wait_seconds_count", "").unwrap_or(0.0)
        ),
        (0, 0.0)
    );

    let gateway = Gateway::of(service(1, [], json!({}))).await;
    let held = gateway.begin(gateway.chat(json!({}))).await;
    gateway.set(&json!({}));
    assert!(held.await.unwrap().contains("model_not_found"));
}

#[tokio::test]
async fn two_gateways_share_the_slots_and_run_each_request_once() {
    let pods = [Pod::start("", "--slots 2").await, Pod::start("", "--slots 2").await];
    let gateways = [Gateway::of(service(2, &pods, json!({}))).await, Gateway::of(service(2, &pods, json!({}))).await];
    let request =
        |index: usize| json!({"user": index.to_string(), "stream": index.is_multiple_of(3), "max_tokens": 10});
    let answers = join_all((0..60).map(|index| text(gateways[index % 2].chat(request(index))))).await;
    assert!(answers.iter().all(|answer| answer.matches("wé").count() == 10));

    let seen = [pods[0].seen().await, pods[1].seen().await];
    let mut users: Vec<usize> = seen.iter().flat_map(|seen| &seen.users).map(|user| user.parse().unwrap()).collect();
    users.sort_unstable();
    assert_eq!((users, seen.map(|seen| seen.most_in_flight)), ((0..60).collect(), [2, 2]));
}

#[tokio::test]
async fn direct_requests_that_keep_a_pod_full_do_not_starve_the_gateways() {
    let pod = Pod::start("", "--slots 1 --max-queue 3").await;
    let gateway = Gateway::of(service(1, [&pod], json!({}))).await;
    let direct = async || {
        for _ in 0..5000 {
            text(pod.chat(json!({"max_tokens": 20}))).await;
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    let through_gateway = async {
        pod.until(|report| report.totals.refused > 0).await;
        let before = pod.seen().await.started;
        assert_whole(&text(gateway.chat(stream(1))).await);
        pod.seen().await.started - before
    };
    tokio::select! {
        _ = join_all((0..8).map(|_| direct())) => panic!("it waited for the direct requests to end"),
        // Those that were already waiting, itself, and a few for the time that it took to send.
        started = through_gateway => assert!(started <= 10, "{started} started meanwhile"),
    }
}

#[tokio::test]
async fn a_flood_is_refused_at_its_share_of_the_memory_while_another_service_is_served() {
    let pod = Pod::start("", "--slots 1").await;
    let services = json!({"team/chat": service(1, [], json!({})), "team/calm": service(1, [&pod], json!({}))});
    let gateway = Gateway::start(&services, "--max-queue-bytes 9000000").await;
    let large = || json!({"prompt": "x".repeat(1_000_000)});
    let mut held = Vec::new();
    for _ in 0..4 {
        held.push(gateway.begin(gateway.chat(large())).await);
    }
    let refused = async || assert_eq!(refusal(gateway.chat(large())).await, (429, "queue_full".into()));
    assert_at_best_within(Duration::from_millis(500), async || time(refused()).await).await;
    assert!(gateway.until(|queue| queue.queued == 4).await.refusing);
    assert!(text(gateway.process.post("/team/calm/v1/completions").json(&large())).await.contains("wé"));
}
