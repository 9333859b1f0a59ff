//! Resources that the schema allows and few people write.

use serde_json::json;

use crate::harness::commands::run;
use crate::harness::namespace::Namespace;
use crate::harness::resources::fake;

#[tokio::test]
async fn a_large_environment_can_be_edited_and_one_past_the_limit_is_refused_by_name() {
    let namespace = Namespace::new("large").await;
    let with = |name, value: &str| fake(name, json!({"engine": {"env": [{"name": "TEMPLATE", "value": value}]}}));
    // `kubectl apply` would copy it into an annotation.
    let too_large = with("refused", &"a".repeat(200_000));
    run(&mut namespace.command("create -f -"), &too_large.to_string()).await.unwrap();
    for letter in ["a", "b"] {
        let template = letter.repeat(90_000);
        namespace.apply(&with("chat", &template)).await;
        namespace.until_rolled_out("chat", 1).await;
        assert!(namespace.pods("chat").await[0]["spec"].to_string().contains(&template), "{letter}");
    }
    let status = namespace.until("refused", |status| status["reason"] == "InvalidSpec").await;
    assert!(status["message"].to_string().contains("engine.env"), "{status}");
}

#[tokio::test]
async fn a_word_in_status_that_this_release_does_not_know_is_rewritten() {
    let namespace = Namespace::new("words").await;
    namespace.apply(&fake("chat", json!({}))).await;
    let pod = namespace.until_rolled_out("chat", 1).await["pods"][0]["name"].take();
    let unknown = json!({"health": "Degraded", "pods": [{"name": pod, "reason": "Serving", "ready": true, "health": "Degraded"}]});
    namespace.patch("infer chat --subresource status", &json!({"status": unknown})).await;
    namespace.until("chat", |status| status["health"] == "OK" && status["pods"][0]["health"] == "OK").await;

    namespace.kubectl("scale infer chat --replicas 2").await;
    namespace.until_serving("chat", 2).await;
    namespace.load_at(&namespace.gateway_url("chat"), "--clients 1 --duration 0s").await.unwrap();
}
