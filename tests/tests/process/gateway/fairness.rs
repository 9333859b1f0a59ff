//! Callers that wait for the same pod, at two gateways.

use std::time::Duration;

use futures::future::join_all;
use serde_json::{Value, json};
use weir_testkit::tally;

use super::harness::{Gateway, assert_whole, caller, closed, closed_pod};
use crate::harness::{Pod, text};

async fn start(slots: u32, callers: Value) -> (Pod, [Gateway; 2]) {
    let pod = closed_pod(&format!("--slots {slots}"), &format!("--slots {slots}")).await;
    let mut entry = closed(slots, [&pod]);
    entry["queue"] = json!({"maxLength": 16});
    let file = json!({"team/chat": entry, "callers": callers});
    (pod, [Gateway::start(&file, "").await, Gateway::start(&file, "").await])
}

fn load(gateways: &[Gateway], key: &str, clients: usize, tokens: u32, seconds: u64) -> tally::Args {
    let urls = gateways.iter().map(|gateway| format!("{}/team/chat/v1", gateway.process.url("inference"))).collect();
    let duration = Duration::from_secs(seconds);
    tally::Args { urls, key: key.into(), priority: "high".into(), clients, duration, tokens }
}

#[tokio::test]
async fn a_quiet_caller_gets_the_next_slot_while_another_fills_both_queues_at_high_priority() {
    for slots in [1, 4] {
        let callers =
            json!({"flood": caller("flood", json!({"maxPriority": "high"})), "quiet": caller("quiet", json!({}))});
        let (pod, gateways) = start(slots, callers).await;
        let flood = load(&gateways, "flood", 80, 30, 600);
        let quiet = async {
            for gateway in &gateways {
                gateway.until(|queue| queue.refused > 0).await;
            }
            let mut overtaken = Vec::new();
            for gateway in gateways.iter().cycle().take(8) {
                // Until the flood has been served more than the quiet caller.
                let after_last = pod.seen().await.started;
                while pod.seen().await.started < after_last + 2 {
                    tokio::time::sleep(Duration::from_millis(20)).await;
                }
                let before = pod.seen().await.started;
                let mut answer =
                    gateway.chat(json!({"stream": true, "max_tokens": 2})).bearer_auth("quiet").send().await.unwrap();
                overtaken.push(pod.seen().await.started - before - 1);
                let first = String::from_utf8(answer.chunk().await.unwrap().unwrap().to_vec()).unwrap();
                assert_whole(&(first + &answer.text().await.unwrap()));
            }
            overtaken
        };
        tokio::select! {
            // The slots come free together. So one round may start while it is on its way, and one with it. In the order of
            // arrival, more than 32 would go first.
            overtaken = quiet => assert!(overtaken.iter().all(|&count| count <= 2 * slots), "{slots} slots: {overtaken:?}"),
            ended = tally::run(&flood) => panic!("{ended:?}"),
        }
    }
}

#[tokio::test]
async fn two_floods_get_tokens_by_their_shares_whatever_their_sizes_and_gateways() {
    for (is_apart, tokens_of_b) in [(false, 25), (true, 25), (true, 10)] {
        let callers = json!({"a": caller("a", json!({"share": 3})), "b": caller("b", json!({}))});
        let (_pod, gateways) = start(4, callers).await;
        let (of_a, of_b) = if is_apart { gateways.split_at(1) } else { (&gateways[..], &gateways[..]) };
        let loads = [load(of_a, "a", 14, 10, 10), load(of_b, "b", 14, tokens_of_b, 10)];
        let tokens: Vec<_> = join_all(loads.iter().map(tally::run))
            .await
            .into_iter()
            .map(|it| it.unwrap().tokens_in_time as f64)
            .collect();
        let part_of_a = tokens[0] / (tokens[0] + tokens[1]);
        assert!((0.725..0.775).contains(&part_of_a), "apart: {is_apart}, {tokens:?}");
    }
}

#[tokio::test]
async fn a_caller_gets_no_higher_priority_than_it_is_given() {
    let (pod, [gateway, _]) = start(1, json!({"a": caller("a", json!({}))})).await;
    let ask = |user: &str, tokens: u32, priority: &str| {
        gateway.chat(json!({"user": user, "max_tokens": tokens})).bearer_auth("a").header("weir-priority", priority)
    };
    let running = gateway.chat(json!({"stream": true, "max_tokens": 1_000_000})).bearer_auth("a").send().await.unwrap();
    let mut waiting = Vec::new();
    for priority in ["low", "normal", "high"] {
        waiting.push(gateway.begin(ask(priority, 1, priority)).await);
    }
    drop(running);
    join_all(waiting).await;
    text(ask("last", 1, "low")).await;
    assert_eq!(pod.seen().await.users, ["normal", "high", "low", "last"]);
}
