//! The chart's options for a locked-down cluster.

use serde_json::{Value, json};

use crate::harness::commands::{PATIENCE, install, run};
use crate::harness::namespace::Namespace;
use crate::harness::resources::fake;
use crate::support::eventually;

#[tokio::test]
async fn it_serves_only_its_namespaces_with_policies_and_through_a_proxy() {
    let namespace = Namespace::alone("scope").await;
    let scope = format!(
        "--set watchNamespaces={{{},weir-test}} --set networkPolicies.enabled=true,operator.statusPage=false",
        namespace.name
    );
    install(&format!("{scope} --set hub.url=http://hub.invalid --set hub.proxy=http://mirror.weir-test.svc"))
        .await
        .unwrap();
    namespace.settle("operator").await;
    let spec = fake("chat", json!({"model": {"source": "hf://a/b/notes.txt"}}));
    run(&mut namespace.command("-n default apply -f -"), &spec.to_string()).await.unwrap();
    namespace.apply(&spec).await;
    namespace.until_serving("chat", 1).await;
    namespace.load_at(&namespace.gateway_url("chat"), "--clients 1 --duration 0s").await.unwrap();

    assert_eq!(namespace.get("-n default infer chat").await["status"], json!({"observedGeneration": -1}));
    namespace.kubectl("-n default delete infer chat").await;
    for account in ["operator", "gateway"] {
        let question =
            format!("-n default auth can-i list infer --as system:serviceaccount:weir-system:weir-{account}");
        assert!(run(&mut namespace.command(&question), "").await.is_err());
    }

    let question = "auth can-i list nodes --as system:serviceaccount:weir-system:weir-operator";
    assert!(run(&mut namespace.command(question), "").await.is_err());

    for (flag, allowed) in [("", true), ("-n default", false), ("-n weir-system", false)] {
        let question = format!("{flag} auth can-i get secrets --as system:serviceaccount:weir-system:weir-operator");
        assert_eq!(run(&mut namespace.command(&question), "").await.is_ok(), allowed, "{flag}");
    }

    let page = "get --raw /api/v1/namespaces/weir-system/services/weir-operator:http/proxy/";
    assert!(run(&mut namespace.command(page), "").await.unwrap_err().contains("NotFound"));

    let policy = async || namespace.get("networkpolicy chat").await["spec"].take();
    let before = policy().await;
    assert_eq!(before["podSelector"]["matchLabels"], json!({"serving.weir.dev/service": "chat"}));
    let peers = |rule: usize| {
        let peers = before["ingress"][rule]["from"].as_array().unwrap().iter();
        peers.map(|peer| peer["podSelector"]["matchLabels"]["app.kubernetes.io/component"].clone()).collect::<Value>()
    };
    assert_eq!([peers(0), peers(1)], [json!([null, "gateway"]), json!(["operator"])]);
    assert_eq!(namespace.list("-n weir-system networkpolicies").await.len(), 2);
    namespace.patch("networkpolicy chat", &json!({"spec": {"ingress": [{}]}})).await;
    eventually(PATIENCE, &policy, |restored| *restored == before).await;

    install("").await.unwrap();
    eventually(PATIENCE, &policy, Value::is_null).await;
    namespace.settle("operator").await;
    namespace.settle("gateway").await;
}
