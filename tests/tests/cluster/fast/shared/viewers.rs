//! Who may read the operator's lists of services.

use serde_json::json;

use crate::harness::commands::{PATIENCE, testkit};
use crate::harness::namespace::Namespace;
use crate::harness::resources::fake;
use crate::support::eventually;

#[tokio::test]
async fn only_those_who_may_list_every_service_see_the_page_and_the_stats() {
    let namespace = Namespace::new("viewers").await;
    let name = &namespace.name;
    namespace.apply(&fake("private-model", json!({"replicas": 0}))).await;
    let token_of = async |account: &str, binding: &str| {
        namespace.kubectl(&format!("create serviceaccount {account}")).await;
        let subject = format!("--serviceaccount {name}:{account}");
        namespace.kubectl(&format!("create {binding} {name}-{account} --clusterrole view {subject}")).await;
        namespace.kubectl(&format!("create token {account}")).await.trim().to_owned()
    };
    let tenant = token_of("tenant", "rolebinding").await;
    let platform = token_of("platform", "clusterrolebinding").await;
    let get = async |path: &str, flags: &[&str]| {
        let url = format!("http://weir-operator.weir-system.svc:8080{path}");
        testkit(&[&["send", url.as_str()], flags].concat()).await.unwrap()
    };

    for path in [format!("/?find={name}/"), "/stats".into()] {
        let is_shown = |answer: &String| answer.starts_with("200 ") && answer.contains("private-model");
        eventually(PATIENCE, async || get(&path, &["--key", &platform]).await, is_shown).await;
        for (flags, status) in [(&[][..], "401 "), (&["--key", "made-up"], "401 "), (&["--key", &tenant], "403 ")] {
            let answer = get(&path, flags).await;
            assert!(answer.starts_with(status) && !answer.contains("private-model"), "{answer}");
        }
    }
    let figures = get(&format!("/stats/{name}/private-model"), &[]).await;
    assert!(figures.starts_with("200 ") && figures.contains("metrics") && !figures.contains("message"), "{figures}");
    namespace.kubectl(&format!("delete clusterrolebinding {name}-platform")).await;
}
