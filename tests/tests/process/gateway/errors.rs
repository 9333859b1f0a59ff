//! Engines that answer with errors or hang, while their `/health` stays well.

use std::time::Duration;

use futures::future::join_all;
use serde_json::json;
use weir_protocol::health::{Level, Reason};
use weir_testkit::engine::{ErrorFault, Faults};

use super::harness::{Gateway, assert_whole, service, stream};
use crate::harness::{PATIENCE, Pod, text};
use crate::support::{eventually, metric};

fn failing(status: u16, delay_millis: u64, as_event: bool) -> Faults {
    let error = ErrorFault { status, delay: Duration::from_millis(delay_millis), as_event };
    Faults { error: Some(error), ..Faults::default() }
}

#[tokio::test]
async fn one_failing_pod_of_four_costs_no_request_and_says_so_itself() {
    let faults = [failing(500, 0, false), failing(500, 0, true), failing(500, 700, false), failing(503, 0, false)];
    let run = async |fault: Faults| {
        let pods = join_all((0..4).map(|_| Pod::start("", "--slots 4"))).await;
        pods[0].set_faults(fault).await;
        let gateway = Gateway::of(service(4, &pods, json!({}))).await;
        let round = async || {
            for answer in join_all((0..8).map(|_| text(gateway.chat(stream(20))))).await {
                assert!(answer.matches("wé").count() == 20 && !answer.contains("error"), "{answer}");
            }
            pods[0].report().await
        };
        let report = eventually(PATIENCE, round, |report| report.verdict.reason == Reason::EngineFailing).await;
        assert_eq!((report.verdict.level, report.totals.failed), (Level::Critical, 0));
        assert_eq!(gateway.until(|_| true).await.failed, 0);

        pods[0].set_faults(Faults::default()).await;
        eventually(PATIENCE * 2, round, |report| report.verdict.level == Level::Ok).await;
    };
    join_all(faults.map(run)).await;
}

#[tokio::test]
async fn with_no_pod_to_turn_to_the_caller_gets_the_engine_error_and_each_failure_counts_once() {
    let pod = Pod::start("", "--slots 1").await;
    pod.set_faults(failing(500, 0, true)).await;
    let gateway = Gateway::of(service(1, [&pod], json!({}))).await;
    for streamed in [true, false, true] {
        for request in [gateway.chat(json!({"stream": streamed})), pod.chat(json!({"stream": streamed}))] {
            assert!(text(request).await.contains("It broke."));
        }
    }
    let report = pod.report().await;
    assert_eq!((report.verdict.reason, report.totals.failed), (Reason::EngineFailing, 3));
    assert_eq!(gateway.until(|_| true).await.failed, 3);
    assert_eq!(metric(&pod.metrics().await, "weir_failed_requests_total", ""), Some(6.0));
}

#[tokio::test]
async fn a_client_mistake_is_not_retried_is_no_failure_and_is_no_demand() {
    let pods = [Pod::start("", "--slots 1").await, Pod::start("", "--slots 1").await];
    join_all(pods.iter().map(|pod| pod.set_faults(failing(400, 0, true)))).await;
    let gateway = Gateway::of(service(1, &pods, json!({}))).await;
    for streamed in [true, false].repeat(6) {
        for request in [gateway.chat(json!({"stream": streamed})), pods[0].chat(json!({"stream": streamed}))] {
            assert!(text(request).await.contains("It broke."));
        }
    }
    let queue = gateway.until(|_| true).await;
    assert_eq!((queue.failed, queue.not_demand, queue.not_demand_bytes), (0, 12, queue.arrived_bytes));
    assert_eq!(metric(&text(gateway.admin("/metrics")).await, "weir_gateway_retries_total", ""), Some(0.0));
    let report = pods[0].report().await;
    assert_eq!((report.verdict.level, report.totals.arrived, report.totals.engine_failures), (Level::Ok, 0, 0));
}

#[tokio::test]
async fn a_request_waits_while_the_engine_says_that_it_is_full() {
    for status in [429, 503] {
        let pod = Pod::start("", "--slots 2").await;
        pod.set_faults(failing(status, 0, false)).await;
        let gateway = Gateway::of(service(2, [&pod], json!({}))).await;
        let direct = tokio::spawn(text(pod.chat(stream(1))));
        let through_gateway = gateway.begin(gateway.chat(stream(1))).await;
        let refused = async || metric(&text(gateway.admin("/metrics")).await, "weir_gateway_refused_offers_total", "");
        eventually(PATIENCE, refused, |offers| *offers >= Some(10.0)).await;
        assert_eq!(pod.report().await.verdict.level, Level::Ok, "two requests are a handful");
        pod.set_faults(Faults::default()).await;
        assert_whole(&direct.await.unwrap());
        assert_whole(&through_gateway.await.unwrap());
    }
}

#[tokio::test]
async fn an_engine_that_says_it_is_full_for_ever_is_silent_through_a_gateway_and_without_one() {
    let check = async |through_gateway: bool| {
        let pod = Pod::start("", "--slots 2").await;
        pod.set_faults(failing(503, 0, false)).await;
        let gateway = Gateway::of(service(2, [&pod], json!({}))).await;
        let answer = tokio::spawn(text(if through_gateway { gateway.chat(stream(1)) } else { pod.chat(stream(1)) }));
        pod.until(|report| report.verdict.reason == Reason::EngineSilent).await;
        pod.set_faults(Faults::default()).await;
        assert_whole(&answer.await.unwrap());
        pod.until(|report| report.verdict.level == Level::Ok).await;
    };
    tokio::join!(check(true), check(false));
}

#[tokio::test]
async fn a_pod_that_hangs_on_unstreamed_requests_says_so_and_gets_no_more() {
    let pods = [Pod::start("", "--slots 8").await, Pod::start("", "--slots 8").await];
    let [hung, sound] = &pods;
    text(hung.chat(json!({}))).await;
    hung.set_faults(Faults { frozen: true, ..Faults::default() }).await;
    let _held = [hung.hold(hung.chat(json!({}))).await, hung.hold(hung.chat(json!({}))).await];
    hung.until(|report| report.verdict.reason == Reason::EngineSilent).await;

    let gateway = Gateway::of(service(8, &pods, json!({}))).await;
    tokio::time::timeout(PATIENCE, join_all((0..6).map(|_| text(gateway.chat(json!({})))))).await.unwrap();
    assert_eq!(sound.seen().await.started, 6);
    hung.set_faults(Faults::default()).await;
    hung.until(|report| report.verdict.level == Level::Ok).await;
}
