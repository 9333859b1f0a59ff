//! The custom metrics API's certificate.

use serde_json::json;
use weir_testkit::authority::Authority;

use crate::harness::commands::{PATIENCE, install, run};
use crate::harness::metrics_api::{HOST, ask, bundle};
use crate::harness::namespace::Namespace;
use crate::support::eventually;

const SECRET: &str = "-n weir-system secret weir-operator-tls";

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
    // A replica that was stopping may have been the last to register its own.
    let managed = eventually(PATIENCE, async || bundle(&namespace).await, |bundle| *bundle != authority.pem()).await;
    is_served_under(&managed).await;
}
