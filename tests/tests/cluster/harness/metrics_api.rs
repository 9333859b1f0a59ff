//! Weir's server of the custom metrics API.

use serde_json::Value;

use crate::harness::commands::{run, testkit};
use crate::harness::namespace::Namespace;

pub const METRICS_API: &str = "/apis/custom.metrics.k8s.io/v1beta2";
pub const HOST: &str = "weir-operator.weir-system.svc";

pub async fn bundle(namespace: &Namespace) -> String {
    namespace
        .kubectl(r#"get apiservice v1beta2.custom.metrics.k8s.io -o go-template={{.spec.caBundle|base64decode}}"#)
        .await
}

/// Asks it directly and not through the aggregator, and returns the status code and the body.
pub async fn ask(ca: &str, identity: Option<&str>, headers: &[&str], path: &str) -> Result<(u16, Value), String> {
    let mut arguments = vec!["send".into(), format!("https://{HOST}{METRICS_API}{path}"), format!("--ca={ca}")];
    arguments.extend(identity.map(|pem| format!("--identity={pem}")));
    arguments.extend(headers.iter().map(|header| format!("--header=X-Remote-{header}")));
    let answer = testkit(&arguments.iter().map(String::as_str).collect::<Vec<_>>()).await?;
    let (code, body) = answer.split_once(' ').unwrap();
    Ok((code.parse().unwrap(), serde_json::from_str(body).unwrap()))
}

impl Namespace {
    /// The answer of the custom metrics API at a path within this namespace.
    pub async fn custom_metric(&self, path: &str) -> Result<Value, String> {
        let mut get = self.command(&format!("get --raw {METRICS_API}/namespaces/{}/{path}", self.name));
        Ok(serde_json::from_str(&run(&mut get, "").await?).unwrap())
    }
}
