//! Aliases: which service gets a request, and when the next one does.

use reqwest::RequestBuilder;
use serde_json::{Value, json};
use weir_testkit::engine::{ErrorFault, Faults};

use super::harness::{Gateway, assert_whole, caller, closed, closed_pod, service, stream};
use crate::harness::{Pod, chat_body, refusal, text};

fn ask(gateway: &Gateway, mut fields: Value) -> RequestBuilder {
    fields["model"] = "big:latest".into();
    gateway.process.post("/v1/chat/completions").json(&chat_body(fields))
}

/// `team/chat` is the target, and `team/spare` the fallback.
fn with_fallback(target: Value, spare: &Pod) -> Value {
    let alias = json!({"targets": [{"service": "team/chat"}], "fallback": ["team/missing", "team/spare"]});
    json!({"team/chat": target, "team/spare": service(1, [spare], json!({})), "aliases": {"big": alias}})
}

#[tokio::test]
async fn a_conversation_stays_on_one_target_which_a_caller_reaches_only_through_the_alias() {
    let pods = [closed_pod("", "--slots 1").await, closed_pod("", "--slots 1").await];
    let alias = json!({"name": "big:latest", "targets": [{"service": "team/one"}, {"service": "team/two"}]});
    let file = json!({
        "team/one": closed(1, [&pods[0]]), "team/two": closed(1, [&pods[1]]),
        "aliases": {"big": alias}, "callers": {"a": caller("a", json!({"models": ["big:latest"]}))},
    });
    let gateway = Gateway::start(&file, "").await;
    for conversation in 0..12 {
        let mut messages = vec![json!({"role": "system", "content": "Be brief."})];
        for turn in 0..3 {
            messages.push(json!({"role": "user", "content": format!("Question {conversation}.{turn}")}));
            let fields = json!({"messages": messages, "user": conversation.to_string(), "max_tokens": 1});
            assert_eq!(ask(&gateway, fields).bearer_auth("a").send().await.unwrap().status(), 200);
        }
    }
    let (one, two) = (pods[0].seen().await, pods[1].seen().await);
    assert!(one.users.iter().all(|user| !two.users.contains(user)), "{one:?} {two:?}");
    assert_eq!([one.model.unwrap(), two.model.unwrap()], ["one", "two"]);
    assert_eq!(refusal(gateway.process.get("/team/one/v1/models").bearer_auth("a")).await.0, 404);
    assert_eq!(refusal(ask(&gateway, json!({}))).await.0, 401);
}

#[tokio::test]
async fn the_fallback_gets_what_the_target_fails_or_has_no_room_for_and_nothing_else() {
    let (pod, spare) = (Pod::start("", "--slots 1").await, Pod::start("", "--slots 1").await);
    let file = with_fallback(service(1, [&pod], json!({"queue": {"maxLength": 0}})), &spare);
    let gateway = Gateway::start(&file, "").await;
    let running = gateway.begin(ask(&gateway, stream(1_000_000))).await;
    assert_whole(&text(ask(&gateway, stream(2)).bearer_auth("for-another-team")).await);
    running.abort();
    pod.until(|report| report.running == 0).await;

    assert_eq!(ask(&gateway, json!({"max_tokens": "many"})).send().await.unwrap().status(), 400);
    let cut = text(ask(&gateway, json!({"stream": true, "fault": "cut"}))).await;
    assert!(cut.contains("engine_failed"), "{cut}");
    assert_eq!(spare.seen().await.started, 1);

    pod.set_faults(Faults { error: Some(ErrorFault { status: 500, ..ErrorFault::default() }), ..Faults::default() })
        .await;
    assert_whole(&text(ask(&gateway, stream(2))).await);
    let seen = spare.seen().await;
    assert_eq!((seen.started, seen.model.as_deref(), seen.authorization), (2, Some("spare"), None));
}

#[tokio::test]
async fn a_sleeping_target_is_woken_while_the_fallback_answers_and_a_request_leaves_one_that_loses_its_pods() {
    let (pod, spare) = (Pod::start("", "--slots 1").await, Pod::start("", "--slots 1").await);
    let asleep = with_fallback(service(1, [], json!({})), &spare);
    let gateway = Gateway::start(&asleep, "").await;
    assert_whole(&text(ask(&gateway, stream(2))).await);
    assert_eq!(gateway.until(|queue| queue.wakes > 0 && queue.unverified > 0).await.arrived, 0);

    gateway.set(&with_fallback(service(1, [&pod], json!({})), &spare));
    let _running = gateway.chat(stream(1_000_000)).send().await.unwrap();
    let waiting = gateway.begin(ask(&gateway, stream(2))).await;
    gateway.set(&asleep);
    assert_whole(&waiting.await.unwrap());
    assert_eq!((pod.seen().await.started, spare.seen().await.started), (1, 2));
}

#[tokio::test]
async fn a_request_that_kills_engines_reaches_only_two_however_many_services_an_alias_has() {
    let mut file = json!({"aliases": {"big": {"targets": [{"service": "team/0"}], "fallback": ["team/1", "team/2"]}}});
    let mut pods = Vec::new();
    for index in 0..3 {
        let pod = Pod::start("", "--slots 1").await;
        pod.set_faults(Faults { doomed: true, ..Faults::default() }).await;
        file[format!("team/{index}")] = service(1, [&pod], json!({"queue": {"maxWait": "1s"}}));
        pods.push(pod);
    }
    let gateway = Gateway::start(&file, "").await;
    assert!(ask(&gateway, json!({})).send().await.unwrap().status().is_server_error());
    assert_eq!(pods[2].seen().await.started, 0);
}

#[tokio::test]
async fn a_key_that_one_service_refuses_is_tried_at_the_next() {
    let keys = tempfile::tempdir().unwrap();
    std::fs::write(keys.path().join("team"), "right").unwrap();
    let keyed = Pod::start("", &format!("--slots 1 --api-keys-dir {}", keys.path().display())).await;
    let spare = Pod::start("", "--slots 1").await;
    let gateway = Gateway::start(&with_fallback(service(1, [&keyed], json!({"needsKey": true})), &spare), "").await;
    for key in ["placeholder", "right"] {
        assert_whole(&text(ask(&gateway, stream(1)).bearer_auth(key)).await);
    }
    assert_eq!((keyed.seen().await.started, spare.seen().await.started), (1, 1));

    // The other way round, and with a fallback that sleeps, the client gets the target's own error.
    let mut file = with_fallback(service(1, [&spare], json!({})), &keyed);
    file["team/spare"]["needsKey"] = true.into();
    for fallback in [file["team/spare"].clone(), service(1, [], json!({}))] {
        file["team/spare"] = fallback;
        let gateway = Gateway::start(&file, "").await;
        let failing = ask(&gateway, json!({"fault": "fail"})).bearer_auth("placeholder");
        assert_eq!(failing.send().await.unwrap().status(), 500);
    }
}
