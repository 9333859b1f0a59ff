//! Callers' limits, over two gateways.

use futures::future::join_all;
use reqwest::Response;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::harness::{Gateway, caller, closed, closed_pod, stream};
use crate::harness::{PATIENCE, Pod, http, refusal, text};
use crate::support::{eventually, metric};

/// The caller `a` has these limits, and `free` has none.
fn file(pod: &Pod, limits: Value) -> Value {
    let callers = json!({"a": caller("a", json!({"limits": limits})), "free": caller("free", json!({}))});
    json!({"team/chat": closed(64, [pod]), "callers": callers})
}

async fn start(limits: Value) -> (Pod, [Gateway; 2]) {
    let pod = closed_pod("--slots 64 --tokens-per-second 1000", "--slots 64").await;
    let gateways = [Gateway::start(&json!({}), "").await, Gateway::start(&json!({}), "").await];
    Gateway::join(gateways.each_ref(), file(&pod, limits)).await;
    (pod, gateways)
}

async fn ask(gateway: &Gateway, fields: Value) -> Response {
    gateway.chat(fields).bearer_auth("a").send().await.unwrap()
}

fn header<'a>(response: &'a Response, name: &str) -> &'a str {
    response.headers()[name].to_str().unwrap()
}

#[tokio::test]
async fn a_minutes_requests_are_counted_over_both_gateways_and_those_over_the_limit_are_no_demand() {
    let (pod, gateways) = start(json!({"requestsPerMinute": 20})).await;
    let first = ask(&gateways[0], stream(1)).await;
    let told = ["limit", "remaining", "reset"].map(|name| header(&first, &format!("x-ratelimit-{name}-requests")));
    assert_eq!(told, ["20", "19", "60s"]);

    join_all((0..60).map(|index| ask(&gateways[index % 2], json!({"max_tokens": 1})))).await;
    assert!(pod.seen().await.started <= 20);
    // Two gateways that both reached for the last room have both let go of it.
    for index in 0..20 {
        ask(&gateways[index % 2], json!({"max_tokens": 1})).await;
    }
    assert_eq!(pod.seen().await.started, 20);

    let refused = ask(&gateways[1], stream(1)).await;
    assert_eq!((refused.status().as_u16(), header(&refused, "x-ratelimit-remaining-requests")), (429, "0"));
    assert!((20..=60).contains(&header(&refused, "retry-after").parse::<u32>().unwrap()));
    assert!(refused.text().await.unwrap().contains("requestsPerMinute of 20"));
    let (mut arrived, mut limited) = (0, 0.0);
    for gateway in &gateways {
        let queue = gateway.until(|_| true).await;
        assert_eq!(queue.refused, 0);
        arrived += queue.arrived;
        limited +=
            metric(&text(gateway.admin("/metrics")).await, "weir_gateway_limited_total", "requestsPerMinute").unwrap();
    }
    assert_eq!((arrived, limited), (20, 62.0));
    assert_eq!(gateways[0].chat(stream(1)).bearer_auth("free").send().await.unwrap().status(), 200);
}

#[tokio::test]
async fn parallel_requests_stay_within_concurrent_and_a_place_is_free_at_once_at_either_gateway() {
    let (pod, gateways) = start(json!({"concurrent": 3})).await;
    let mut held = join_all((0..30).map(|index| ask(&gateways[index % 2], stream(1_000_000)))).await;
    for gateway in gateways.iter().cycle().take(4) {
        held.push(ask(gateway, stream(1_000_000)).await);
    }
    held.retain(|response| response.status() == 200);
    assert_eq!((held.len(), pod.seen().await.most_in_flight), (3, 3));

    held.pop();
    pod.until(|report| report.running == 2).await;
    for index in 0..10 {
        let fields = json!({"max_tokens": 1, "stream": index % 3 == 0});
        let response = ask(&gateways[index % 2], fields).await;
        assert_eq!(response.status(), 200);
        response.bytes().await.unwrap();
    }
}

#[tokio::test]
async fn tokens_are_reserved_at_the_start_and_settled_to_the_engines_counts() {
    let (pod, gateways) = start(json!({"tokensPerMinute": 100_000})).await;
    for (index, fields) in
        [stream(40), json!({"max_tokens": 30}), json!({}), json!({"fault": "fail"})].into_iter().enumerate()
    {
        ask(&gateways[index % 2], fields).await.bytes().await.unwrap();
    }
    let seen = pod.seen().await;
    let too_large = async || ask(&gateways[0], stream(200_000)).await;
    let refused = too_large().await;
    assert_eq!(header(&refused, "x-should-retry"), "false");
    let remaining = 100_000 - seen.prompt_tokens - seen.generated_tokens;
    assert_eq!(header(&refused, "x-ratelimit-remaining-tokens"), remaining.to_string());
    assert!(refused.text().await.unwrap().contains("lower its max_tokens"));

    let running = ask(&gateways[1], stream(90_000)).await;
    assert_eq!(refusal(gateways[0].chat(stream(20_000)).bearer_auth("a")).await, (429, "rate_limit_exceeded".into()));
    drop(running);
    eventually(PATIENCE, async || ask(&gateways[0], stream(20_000)).await.status(), |status| *status == 200).await;
}

#[tokio::test]
async fn a_month_that_is_used_up_is_final() {
    let (_pod, gateways) = start(json!({"tokensPerMonth": 200})).await;
    assert_eq!(ask(&gateways[0], json!({"max_tokens": 150})).await.status(), 200);
    let refused = ask(&gateways[1], json!({"max_tokens": 100})).await;
    assert_eq!(header(&refused, "x-should-retry"), "false");
    assert_eq!(refused.json::<Value>().await.unwrap()["error"]["code"], "insufficient_quota");
}

#[tokio::test]
async fn a_gateway_that_hangs_holds_up_no_other_and_a_stranger_cannot_spend_for_a_caller() {
    let (_pod, gateways) = start(json!({"concurrent": 1})).await;
    let forged = json!({"bootId": "x", "spent": {}, "purpose": "Question"});
    let posted =
        http().post(format!("{}/spending", gateways[0].process.url("admin"))).bearer_auth("guess").json(&forged);
    assert_eq!(posted.send().await.unwrap().status(), 401);

    let _running = ask(&gateways[1], stream(1_000_000)).await;
    assert_eq!(ask(&gateways[0], json!({})).await.status(), 429);
    gateways[1].process.signal(Signal::STOP);
    eventually(PATIENCE, async || ask(&gateways[0], json!({})).await.status(), |status| *status == 200).await;
    gateways[1].process.signal(Signal::CONT);
    let status = async || ask(&gateways[0], json!({})).await.status();
    eventually(PATIENCE, status, |status| *status == 429).await;
}

#[tokio::test]
async fn a_new_gateway_learns_what_was_spent_at_one_that_has_gone() {
    // The requests that ask what remains are too large to be admitted.
    let limits = json!({"requestsPerMinute": 1, "tokensPerMinute": 1000});
    let (pod, [mut gone, stays]) = start(limits.clone()).await;
    assert_eq!(ask(&gone, json!({})).await.status(), 200);
    gone.process.kill().await;
    let new = Gateway::start(&json!({}), "").await;
    Gateway::join([&stays, &new], file(&pod, limits.clone())).await;
    let remaining =
        async || header(&ask(&new, stream(2_000_000_000)).await, "x-ratelimit-remaining-requests").to_owned();
    eventually(PATIENCE, remaining, |remaining| remaining == "0").await;
    assert_eq!(pod.seen().await.started, 1);
}
