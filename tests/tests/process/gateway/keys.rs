//! A key that a service asks for is enforced, or nothing is served.

use std::sync::Arc;

use futures::future::join_all;
use parking_lot::Mutex;
use serde_json::json;
use tempfile::TempDir;
use tokio::net::{TcpListener, TcpStream};

use super::harness::{Gateway, address, assert_whole, service, stream};
use crate::harness::{PATIENCE, Pod, refusal, text};
use crate::support::eventually;

/// With the folder that holds its one key.
async fn checking_pod(key: &str) -> (Pod, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("alice"), key).unwrap();
    let pod = Pod::start("", &format!("--slots 1 --api-keys-dir {}", folder.path().display())).await;
    (pod, folder)
}

/// The root's list of models leaves out a service that needs a key.
async fn until_keyed(gateway: &Gateway) {
    eventually(PATIENCE, async || text(gateway.process.get("/v1/models")).await, |list| !list.contains("team/chat"))
        .await;
}

/// One address, behind which one sidecar can take another's place.
struct FixedAddress {
    address: String,
    target: Arc<Mutex<String>>,
}

impl FixedAddress {
    async fn of(pod: &Pod) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let target = Arc::new(Mutex::new(address(pod).to_owned()));
        let fixed = Self { address: listener.local_addr().unwrap().to_string(), target: target.clone() };
        tokio::spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let target = target.lock().clone();
                tokio::spawn(async move {
                    let mut sidecar = TcpStream::connect(target).await?;
                    tokio::io::copy_bidirectional(&mut client, &mut sidecar).await
                });
            }
        });
        fixed
    }

    async fn replace(&self, old: &mut Pod, new: &Pod) {
        *self.target.lock() = address(new).to_owned();
        old.sidecar.kill().await;
    }
}

#[tokio::test]
async fn keys_that_no_sidecar_has_accepted_ask_for_one_pod_and_are_no_demand() {
    let (pod, _keys) = checking_pod("right").await;
    let with = |pods: &[&Pod]| json!({"team/chat": service(1, pods.iter().copied(), json!({"needsKey": true}))});
    let gateway = Gateway::start(&with(&[]), "").await;
    let strangers = tokio::spawn(join_all((0..20).map(|_| refusal(gateway.chat(stream(1)).bearer_auth("wrong")))));
    let alice = tokio::spawn(text(gateway.chat(stream(1)).bearer_auth("right")));
    let queue = gateway.until(|queue| queue.unverified == 21).await;
    assert_eq!((queue.wakes, queue.arrived, queue.queued, queue.refused), (1, 0, 0, 0));

    gateway.set(&with(&[&pod]));
    assert_whole(&alice.await.unwrap());
    assert_eq!(strangers.await.unwrap(), vec![(401, "invalid_api_key".to_owned()); 20]);
    assert_eq!((gateway.until(|queue| queue.unverified == 0).await.arrived, pod.seen().await.started), (1, 1));
}

#[tokio::test]
async fn a_pod_that_checks_no_key_serves_nothing_once_a_key_is_needed() {
    let open = Pod::start("", "--slots 1").await;
    let (checking, _keys) = checking_pod("right").await;
    let gateway = Gateway::of(json!({"pods": [address(&open)]})).await;
    assert_whole(&text(gateway.chat(stream(1))).await);

    gateway.set(&json!({"team/chat": {"pods": [address(&open)], "needsKey": true}}));
    until_keyed(&gateway).await;
    let stranger = tokio::spawn(refusal(gateway.chat(stream(1)).bearer_auth("made-up")));
    let alice = tokio::spawn(text(gateway.chat(stream(1)).bearer_auth("right")));
    let unqueued = || {
        let models = gateway.process.get("/team/chat/v1/models");
        let tokenizer = gateway.process.post("/team/chat/v1/tokenize").body("{}");
        join_all([models, tokenizer].map(|request| refusal(request.bearer_auth("made-up"))))
    };
    assert_eq!(unqueued().await, vec![(503, "engine_unavailable".to_owned()); 2]);
    assert_eq!(gateway.until(|queue| queue.unverified == 2).await.wakes, 0);

    gateway.set(&json!({"team/chat": {"pods": [address(&open), address(&checking)], "needsKey": true}}));
    assert_whole(&alice.await.unwrap());
    assert_eq!(stranger.await.unwrap(), (401, "invalid_api_key".into()));
    assert_eq!(unqueued().await, vec![(401, "invalid_api_key".to_owned()); 2]);
    let models = text(gateway.process.get("/team/chat/v1/models").bearer_auth("right")).await;
    assert!(models.contains("fake"), "{models}");
    for answer in join_all((0..5).map(|_| text(gateway.chat(stream(5)).bearer_auth("right")))).await {
        assert_whole(&answer);
    }
    assert_eq!([open.seen().await.started, checking.seen().await.started], [1, 6]);
}

#[tokio::test]
async fn a_request_that_was_waiting_when_a_key_became_needed_reaches_only_a_pod_that_checks() {
    let open = Pod::start("", "--slots 1").await;
    let (checking, _keys) = checking_pod("right").await;
    let gateway = Gateway::of(service(1, [&open], json!({}))).await;
    let running = gateway.begin(gateway.chat(stream(1_000_000))).await;
    open.until(|report| report.running == 1).await;
    let waiting = gateway.begin(gateway.chat(stream(1))).await;

    gateway.set(&json!({"team/chat": service(1, [&open], json!({"needsKey": true}))}));
    until_keyed(&gateway).await;
    running.abort();
    open.until(|report| report.in_flight() == 0).await;
    gateway.set(&json!({"team/chat": service(1, [&open, &checking], json!({"needsKey": true}))}));
    assert!(waiting.await.unwrap().contains("invalid_api_key"));
    assert_eq!([open.seen().await.started, checking.seen().await.started], [1, 0]);
}

#[tokio::test]
async fn a_sidecar_that_stops_checking_keys_accepts_no_new_key_and_is_used_again_once_it_checks() {
    let (mut first, _first_keys) = checking_pod("right").await;
    let mut open = Pod::start("", "--slots 1").await;
    let (last, _last_keys) = checking_pod("new").await;
    let fixed = FixedAddress::of(&first).await;
    let gateway = Gateway::of(json!({"pods": [fixed.address], "needsKey": true})).await;
    assert_whole(&text(gateway.chat(stream(1)).bearer_auth("right")).await);

    fixed.replace(&mut first, &open).await;
    let stranger = tokio::spawn(refusal(gateway.chat(stream(1)).bearer_auth("made-up")));
    let alice = tokio::spawn(text(gateway.chat(stream(1)).bearer_auth("new")));
    gateway.until(|queue| queue.unverified == 2).await;

    fixed.replace(&mut open, &last).await;
    assert_whole(&alice.await.unwrap());
    assert_eq!(stranger.await.unwrap(), (401, "invalid_api_key".into()));
    assert_eq!(open.seen().await.started, 0);
}

#[tokio::test]
async fn a_sidecar_that_stops_checking_keys_is_found_out_while_only_known_keys_come() {
    let (mut checking, _keys) = checking_pod("right").await;
    let open = Pod::start("", "--slots 1").await;
    let fixed = FixedAddress::of(&checking).await;
    let gateway = Gateway::of(json!({"pods": [fixed.address], "needsKey": true, "queue": {"maxWait": "1s"}})).await;
    let status = async || gateway.chat(json!({})).bearer_auth("right").send().await.unwrap().status();
    assert_eq!(status().await, 200);

    fixed.replace(&mut checking, &open).await;
    eventually(PATIENCE, status, |status| status == &503).await;
}
