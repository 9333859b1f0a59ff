//! Our own server of the custom metrics API, asked directly and not through the aggregator.

use serde_json::{Value, json};
use weir_testkit::authority::Authority;

use crate::harness::{METRICS_API, Namespace, PATIENCE, fake, install, run, testkit};
use crate::support::eventually;

const HOST: &str = "weir-operator.weir-system.svc";
const SETTINGS: &str = "-n kube-system configmap extension-apiserver-authentication";
const SECRET: &str = "-n weir-system secret weir-operator-tls";

async fn bundle(namespace: &Namespace) -> String {
    namespace
        .kubectl(r#"get apiservice v1beta2.custom.metrics.k8s.io -o go-template={{.spec.caBundle|base64decode}}"#)
        .await
}

/// The status code and the body.
async fn ask(ca: &str, identity: Option<&str>, headers: &[&str], path: &str) -> Result<(u16, Value), String> {
    let mut arguments = vec!["send".into(), format!("https://{HOST}{METRICS_API}{path}"), format!("--ca={ca}")];
    arguments.extend(identity.map(|pem| format!("--identity={pem}")));
    arguments.extend(headers.iter().map(|header| format!("--header=X-Remote-{header}")));
    let answer = testkit(&arguments.iter().map(String::as_str).collect::<Vec<_>>()).await?;
    let (code, body) = answer.split_once(' ').unwrap();
    Ok((code.parse().unwrap(), serde_json::from_str(body).unwrap()))
}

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

#[tokio::test]
async fn the_certificate_is_renewed_or_taken_from_the_user() {
    let namespace = Namespace::alone("certificate").await;
    let (mut parameters, key) =
        (rcgen::CertificateParams::new([HOST.to_owned()]).unwrap(), rcgen::KeyPair::generate().unwrap());
    parameters.not_after = rcgen::date_time_ymd(2001, 1, 1);
    let expired = parameters.self_signed(&key).unwrap().pem();
    let before = bundle(&namespace).await;
    namespace.patch(SECRET, &json!({"stringData": {"tls.crt": expired, "tls.key": key.serialize_pem()}})).await;
    let renewed = eventually(PATIENCE, async || bundle(&namespace).await, |bundle| bundle.ends_with(&expired)).await;
    assert!(!renewed.contains(&before) && renewed.len() > expired.len());
    let is_served_under = async |ca: &str| {
        eventually(PATIENCE, async || ask(ca, None, &[], "").await, Result::is_ok).await.unwrap();
        eventually(PATIENCE, async || namespace.custom_metric("pods/*/weir_in_flight").await, Result::is_ok)
            .await
            .unwrap();
    };
    is_served_under(&renewed).await;

    let authority = Authority::new("own").unwrap();
    let own = authority.issue(HOST).unwrap();
    let data = json!({"tls.crt": own.certificate, "tls.key": own.key, "ca.crt": authority.pem()});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "own"}, "stringData": data});
    run(&mut namespace.command("-n weir-system apply -f -"), &secret.to_string()).await.unwrap();
    install("--set customMetrics.tlsSecret=own").await.unwrap();
    namespace.settle("operator").await;
    is_served_under(&authority.pem()).await;
    assert_eq!(bundle(&namespace).await, authority.pem());

    install("").await.unwrap();
    namespace.settle("operator").await;
    is_served_under(&bundle(&namespace).await).await;
}
