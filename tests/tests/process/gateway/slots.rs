//! Each pod's slots, as its sidecar tells them.

use futures::future::join_all;
use serde_json::json;
use tokio::net::TcpListener;

use super::harness::{Gateway, address, assert_whole, service, stream};
use crate::harness::{Pod, text};
use crate::support::metric;

#[tokio::test]
async fn pods_of_different_sizes_are_each_filled_to_their_own_slots() {
    let large = Pod::start("", "--slots 8").await;
    let small = Pod::start("", "--slots 1").await;
    let gateway = Gateway::of(json!({"pods": [address(&large), address(&small)]})).await;
    for _ in 0..12 {
        gateway.begin(gateway.chat(stream(1_000_000))).await;
    }
    large.until(|report| report.running == 8).await;
    small.until(|report| report.running == 1).await;
    gateway.until(|queue| queue.queued == 3).await;
    let metrics = text(gateway.admin("/metrics")).await;
    assert_eq!(metric(&metrics, "weir_gateway_refused_offers_total", ""), Some(0.0));
}

#[tokio::test]
async fn pods_that_hang_keep_neither_the_gateway_from_starting_nor_other_pods_from_serving() {
    let pod = Pod::start("", "--slots 1").await;
    // Their connections are never accepted. Probing them all takes longer than the start may wait.
    let listeners = join_all((0..100).map(|_| TcpListener::bind("127.0.0.1:0"))).await;
    let hanging: Vec<_> = listeners.iter().map(|listener| listener.as_ref().unwrap().local_addr().unwrap()).collect();
    let services =
        json!({"team/broken": {"pods": hanging}, "team/chat": {"pods": [address(&pod)], "queue": {"maxLength": 0}}});
    let gateway = Gateway::start(&services, "").await;
    assert_whole(&text(gateway.chat(stream(1))).await);
    let queue = gateway.until(|queue| queue.arrived == 1).await;
    assert_eq!((queue.wakes, queue.refused), (0, 0));
}

#[tokio::test]
async fn with_the_right_token_a_request_is_an_offer_and_without_it_is_still_served() {
    let pod = Pod::start("", "--slots 1 --gateway-token clé").await;
    for (token, direct_arrivals) in [("clé\n", 0), ("wrong", 1)] {
        let gateway = Gateway::of(service(1, [&pod], json!({"token": token}))).await;
        assert_whole(&text(gateway.chat(stream(1))).await);
        assert_eq!(pod.until(|report| report.in_flight() == 0).await.totals.arrived, direct_arrivals);
    }
}
