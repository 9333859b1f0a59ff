//! Whom the custom metrics API believes, and what it lets them read.

use serde_json::json;
use weir_testkit::authority::Authority;

use crate::harness::metrics_api::{ask, bundle};
use crate::harness::namespace::Namespace;
use crate::harness::resources::fake;

const SETTINGS: &str = "-n kube-system configmap extension-apiserver-authentication";

#[tokio::test]
async fn only_the_aggregator_is_believed_and_each_read_is_authorised() {
    let namespace = Namespace::new("guarded").await;
    namespace.apply(&fake("chat", json!({}))).await;
    namespace.kubectl("create rolebinding viewer --clusterrole view --user viewer").await;
    // The cluster is told of a second front-proxy CA, as during a rotation, so that the test can act as an aggregator.
    let (trusted, foreign) = (Authority::new("trusted").unwrap(), Authority::new("foreign").unwrap());
    let settings = namespace.get(SETTINGS).await["data"].take();
    let authorities = format!("{}{}", settings["requestheader-client-ca-file"].as_str().unwrap(), trusted.pem());
    namespace.patch(SETTINGS, &json!({"data": {"requestheader-client-ca-file": authorities}})).await;
    namespace.until_serving("chat", 1).await;

    let ca = bundle(&namespace).await;
    let [proxy, impostor, bystander] =
        [(&trusted, "front-proxy-client"), (&foreign, "front-proxy-client"), (&trusted, "another")]
            .map(|(authority, name)| authority.issue(name).unwrap().identity());
    let admin = ["User:admin", "Group:system:masters"];
    // The Service picks either replica, and each reads the settings every 10 s.
    tokio::time::sleep(std::time::Duration::from_secs(11)).await;
    let here = |path: &str| format!("/namespaces/{}/{path}", namespace.name);
    let chat = here("inferenceservices.serving.weir.dev/chat/weir_in_flight");
    for (identity, headers, path, expected) in [
        (Some(&proxy), &admin[..], &chat, 200),
        (Some(&proxy), &["User:viewer"], &chat, 200),
        (None, &[], &chat, 401),
        (None, &admin, &chat, 401),
        (None, &admin, &String::new(), 401),
        (Some(&impostor), &admin, &chat, 401),
        (Some(&bystander), &admin, &chat, 401),
        (Some(&proxy), &[], &chat, 401),
        (Some(&proxy), &["User:stranger"], &chat, 403),
        (Some(&proxy), &["User:viewer"], &"/namespaces/default/pods/*/weir_in_flight".into(), 403),
        (Some(&proxy), &admin, &here("pods/*/absent"), 404),
        (Some(&proxy), &admin, &here("pods/absent/weir_in_flight"), 404),
        (Some(&proxy), &admin, &here("inferenceservices.serving.weir.dev/absent/weir_in_flight"), 404),
    ] {
        let (code, body) = ask(&ca, identity.map(String::as_str), headers, path).await.unwrap();
        assert_eq!(code, expected, "{headers:?} {path} {body}");
        assert_eq!(body["kind"], if code == 200 { "MetricValueList" } else { "Status" });
        assert!(code == 200 || body["code"] == code);
    }
}
