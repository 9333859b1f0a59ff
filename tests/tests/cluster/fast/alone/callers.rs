//! A Caller, from its first key to its bill, and an alias.

use serde_json::{Value, json};

use crate::harness::callers::{Platform, platform_object, plugin, total};
use crate::harness::commands::{PATIENCE, in_cluster, run, testkit};
use crate::harness::namespace::Namespace;
use crate::harness::resources::fake;
use crate::support::eventually;

#[tokio::test]
async fn a_service_is_closed_to_all_but_its_caller_who_is_billed_and_held_to_its_month() {
    let namespace = Namespace::alone("callers").await;
    let platform = Platform(&namespace);
    namespace.apply(&fake("chat", json!({}))).await;
    namespace.apply(&platform_object("Caller", "misplaced", json!({}))).await;
    platform.apply("ModelAlias", "big", json!({"targets": [{"service": format!("{}/chat", namespace.name)}]})).await;
    let key = platform.add_caller("team-a", json!({"models": ["big", format!("{}/chat", namespace.name)]})).await;
    let others = platform.add_caller("team-b", json!({"models": ["b/*"]})).await;
    namespace.until_rolled_out("chat", 1).await;
    let restarts = namespace.restart_counts("chat").await;
    namespace.patch("infer chat", &json!({"spec": {"access": "Callers"}})).await;
    namespace.until_rolled_out("chat", 1).await;

    assert_eq!(namespace.codes_for_key("chat", "made-up").await, [Some(401); 2]);
    assert_eq!(namespace.codes_for_key("chat", &others).await, [Some(404), Some(401)]);
    assert_eq!(namespace.codes_for_key("chat", &key).await, [Some(200), Some(401)]);
    let url = "http://weir-gateway.weir-system.svc/v1/chat/completions";
    let ask = async || testkit(&["send", "--key", &key, url, r#"{"model":"big","max_tokens":84}"#]).await.unwrap();
    assert!(ask().await.starts_with("200"));
    assert_eq!(namespace.restart_counts("chat").await, restarts);
    platform.until_reason("modelalias/big", "Ready").await;
    assert_eq!(namespace.get("caller misplaced").await["status"]["reason"], "WrongNamespace");

    // The last usage of a service that is deleted is stored too.
    namespace.kubectl("delete infer chat").await;
    let is_billed = |rows: &Vec<Value>| total(rows, "generatedTokens") == 100.0;
    let rows = eventually(PATIENCE, async || platform.usage("chat").await, is_billed).await;
    let lines: Vec<_> = rows.iter().map(|row| json!([row["caller"], row["requests"], row["promptTokens"]])).collect();
    assert_eq!(lines, [json!(["team-a", 2, 2]), json!(["(idle)", 0, 0])]);
    assert!(plugin("usage -o csv --gpu-hour-price 2 --caller team-a").await.contains(",2,2,0,100,"));
    platform.until_reason("modelalias/big", "TargetMissing").await;
    namespace.patch("-n weir-system caller team-a", &json!({"spec": {"limits": {"tokensPerMonth": 102}}})).await;
    platform.until_reason("caller/team-a", "QuotaUsed").await;
}

#[tokio::test]
async fn an_alias_wakes_its_sleeping_target_while_its_fallback_answers() {
    let namespace = Namespace::alone("alias").await;
    let platform = Platform(&namespace);
    let scaling = json!({"minReplicas": 0, "maxReplicas": 1, "idleTimeout": "10s"});
    namespace.apply(&fake("target", json!({"scaling": scaling}))).await;
    namespace.apply(&fake("spare", json!({}))).await;
    let [target, spare] = ["target", "spare"].map(|name| format!("{}/{name}", namespace.name));
    platform.apply("ModelAlias", "big", json!({"targets": [{"service": target}], "fallback": [spare]})).await;
    namespace.until_serving("spare", 1).await;
    namespace.until("target", |status| status["reason"] == "ScaledToZero").await;

    let url = "http://weir-gateway.weir-system.svc/v1/chat/completions";
    assert!(testkit(&["send", url, r#"{"model":"big"}"#]).await.unwrap().starts_with("200"));
    namespace.until("target", |status| status["desiredReplicas"] == 1).await;

    let misplaced = run(in_cluster("kubectl").args(["weir", "key", "create", "team", "-n", &namespace.name]), "").await;
    assert!(misplaced.unwrap_err().contains("Give Weir's own with -n"));
}
