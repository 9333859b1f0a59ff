//! Callers, aliases, pools and usage. They are the whole cluster's, so a test that has any must be alone.

use serde_json::{Value, json};
use weir_testkit::tally::Tally;

use crate::harness::commands::{in_cluster, run, testkit};
use crate::harness::namespace::Namespace;
use crate::harness::resources::pod_address;

/// Removes every Caller, alias and pool when it is dropped.
pub struct Platform<'a>(pub &'a Namespace);

pub fn platform_object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "serving.weir.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// What `kubectl weir` prints.
pub async fn plugin(arguments: &str) -> String {
    run(in_cluster("kubectl").arg("weir").args(arguments.split(' ')), "").await.unwrap()
}

pub async fn tally(urls: &[String], flags: &str) -> Tally {
    let urls = urls.iter().flat_map(|url| ["--url", url]);
    let arguments: Vec<_> = ["tally"].into_iter().chain(urls).chain(flags.split(' ')).collect();
    serde_json::from_str(&testkit(&arguments).await.unwrap()).unwrap()
}

impl Platform<'_> {
    pub async fn apply(&self, kind: &str, name: &str, spec: Value) {
        let object = platform_object(kind, name, spec).to_string();
        run(&mut self.0.command("-n weir-system apply -f -"), &object).await.unwrap();
    }

    /// Returns the key of a new Caller. Unless `spec` says otherwise, it may use the test's namespace.
    pub async fn add_caller(&self, name: &str, mut spec: Value) -> String {
        if spec["models"].is_null() {
            spec["models"] = json!([format!("{}/*", self.0.name)]);
        }
        self.apply("Caller", name, spec).await;
        plugin(&format!("key create {name}")).await.trim_end().into()
    }

    pub async fn until_reason(&self, object: &str, reason: &str) {
        self.0
            .kubectl(&format!("-n weir-system wait {object} --for jsonpath={{.status.reason}}={reason} --timeout 2m"))
            .await;
    }

    /// The service's base URL at each of the two gateways.
    pub async fn urls(&self, service: &str) -> [String; 2] {
        let pods = self.0.list("-n weir-system pods -l app.kubernetes.io/component=gateway").await;
        let url = |pod: &Value| format!("http://{}/{}/{service}/v1", pod_address(pod, 8080), self.0.name);
        pods.iter().map(url).collect::<Vec<_>>().try_into().unwrap()
    }

    /// The rows of one service.
    pub async fn usage(&self, service: &str) -> Vec<Value> {
        let mut rows: Vec<Value> = serde_json::from_str(&plugin("usage -o json").await).unwrap();
        rows.retain(|row| row["service"] == format!("{}/{service}", self.0.name));
        rows
    }
}

pub fn total(rows: &[Value], field: &str) -> f64 {
    rows.iter().map(|row| row[field].as_f64().unwrap()).sum()
}

impl Drop for Platform<'_> {
    fn drop(&mut self) {
        self.0.command("-n weir-system delete callers,modelaliases,gpupools --all").into_std().output().unwrap();
    }
}
