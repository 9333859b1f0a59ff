//! The API's paths and answers.

use std::sync::Arc;

use axum::Json;
use axum::extract::Query;
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use kube::Resource;
use kube::core::SelectorExt;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weir_crds::InferenceService;

use super::authenticate::User;
use super::authorize::{Access, Authorizer};
use super::group::{GROUP, VERSION};
use super::selector;
use crate::model::snapshot::{Metric, Subject};
use crate::serve::snapshots::{Posted, Snapshots};

const PODS: &str = "pods";
const SERVICES: &str = "inferenceservices.serving.weir.dev";

pub struct Server {
    pub snapshots: Arc<Snapshots>,
    pub authorizer: Authorizer,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Options {
    #[serde(default)]
    label_selector: String,
    #[serde(default)]
    metric_label_selector: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct List<'a> {
    kind: &'static str,
    api_version: String,
    metadata: Value,
    items: Vec<Item<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Item<'a> {
    described_object: Reference<'a>,
    metric: &'a Value,
    timestamp: &'a str,
    value: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Reference<'a> {
    api_version: &'a str,
    kind: &'a str,
    namespace: &'a str,
    name: &'a str,
}

/// Answered as a Kubernetes `Status`.
struct Refusal(StatusCode, String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self(code, message) = self;
        let reason = code.canonical_reason().unwrap_or_default().replace(' ', "");
        let status = json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
            "code": code.as_u16(), "reason": reason, "message": message,
        });
        (code, Json(status)).into_response()
    }
}

fn not_found(message: String) -> Refusal {
    Refusal(StatusCode::NOT_FOUND, message)
}

impl Server {
    pub(super) async fn answer(&self, user: Option<User>, method: &Method, uri: &Uri) -> Response {
        self.route(user, method, uri).await.into_response()
    }

    async fn route(&self, user: Option<User>, method: &Method, uri: &Uri) -> Result<Response, Refusal> {
        let user = user.ok_or(Refusal(StatusCode::UNAUTHORIZED, "Unauthorized".into()))?;
        if method != Method::GET {
            return Err(Refusal(StatusCode::METHOD_NOT_ALLOWED, "this API is read-only".into()));
        }
        let segments = uri.path().trim_matches('/').split('/');
        let segments: Vec<_> = segments.map(|segment| percent_decode_str(segment).decode_utf8_lossy()).collect();
        let version = json!({"groupVersion": format!("{GROUP}/{VERSION}"), "version": VERSION});
        match segments.iter().map(AsRef::as_ref).collect::<Vec<&str>>()[..] {
            // The aggregator reads discovery as a user with no rights, and an HPA finds no API if that is refused.
            ["apis", GROUP] => {
                let group = json!({"kind": "APIGroup", "apiVersion": "v1", "name": GROUP, "versions": [version], "preferredVersion": version});
                Ok(Json(group).into_response())
            }
            ["apis", GROUP, VERSION] => Ok(Json(resources()).into_response()),
            ["apis", GROUP, VERSION, "namespaces", namespace, resource, name, metric] => {
                let access = Access {
                    namespace: namespace.into(),
                    resource: resource.into(),
                    name: name.into(),
                    metric: metric.into(),
                };
                self.authorize(&user, &access).await?;
                values(&self.snapshots.in_namespace(namespace), resource, name, metric, uri)
            }
            _ => Err(not_found("the server could not find the requested resource".into())),
        }
    }

    async fn authorize(&self, user: &User, access: &Access) -> Result<(), Refusal> {
        match self.authorizer.allows(user, access).await {
            Ok(true) => Ok(()),
            Ok(false) => Err(Refusal(
                StatusCode::FORBIDDEN,
                format!("User {:?} cannot get this in the API group {GROUP:?}", user.name),
            )),
            Err(error) => {
                tracing::warn!("cannot authorise a read of the custom metrics API: {error:#}");
                Err(Refusal(StatusCode::SERVICE_UNAVAILABLE, "the request could not be authorised".into()))
            }
        }
    }
}

fn metrics_of(resource: &str) -> &'static [Metric] {
    match resource {
        PODS => Metric::OF_PODS,
        SERVICES => &Metric::OF_SERVICES,
        _ => &[],
    }
}

fn resources() -> Value {
    let names = [PODS, SERVICES]
        .map(|resource| metrics_of(resource).iter().map(move |metric| format!("{resource}/{}", metric.name())));
    let resources = names.into_iter().flatten().map(
        |name| json!({"name": name, "singularName": "", "namespaced": true, "kind": "MetricValueList", "verbs": ["get"]}),
    );
    json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": format!("{GROUP}/{VERSION}"), "resources": Value::from_iter(resources)})
}

/// A list leaves out what is not known. For one object that is an error.
fn values(services: &[Arc<Posted>], resource: &str, name: &str, metric: &str, uri: &Uri) -> Result<Response, Refusal> {
    let known = metrics_of(resource).iter().find(|known| known.name() == metric);
    let &metric =
        known.ok_or_else(|| not_found(format!("the server could not find the metric {metric:?} for {resource:?}")))?;
    let malformed = |what: &str| Refusal(StatusCode::BAD_REQUEST, format!("cannot read {what}"));
    let Query(options) = Query::<Options>::try_from_uri(uri).map_err(|_| malformed("the query"))?;
    let objects = selector::parse(&options.label_selector).ok_or_else(|| malformed("labelSelector"))?;
    let series = selector::parse(&options.metric_label_selector).ok_or_else(|| malformed("metricLabelSelector"))?;
    if !series.matches(&Default::default()) {
        return Err(not_found("Weir's metrics have no labels; remove the metric's selector".into()));
    }

    let (api_version, kind) = match resource {
        PODS => ("v1".into(), "Pod".into()),
        _ => (InferenceService::api_version(&()), InferenceService::kind(&())),
    };
    let is_asked_for =
        |subject: &&Subject| if name == "*" { objects.matches(&subject.labels) } else { subject.name == name };
    let identifier = json!({"name": metric.name(), "selector": null});
    let times: Vec<_> = services.iter().map(|posted| format!("{:.0}", posted.time)).collect();
    let (mut items, mut stale, mut exists) = (Vec::new(), false, false);
    for (posted, timestamp) in services.iter().zip(&times) {
        let (snapshot, fresh) = (&posted.snapshot, posted.is_fresh());
        let subjects = if resource == PODS { &snapshot.pods[..] } else { std::slice::from_ref(&snapshot.service) };
        for subject in subjects.iter().filter(is_asked_for) {
            (exists, stale) = (true, stale || subject.stale || !fresh);
            let described_object = Reference {
                api_version: &api_version,
                kind: &kind,
                namespace: &snapshot.namespace,
                name: &subject.name,
            };
            let value = subject.value(metric).filter(|_| fresh).map(quantity);
            items.extend(value.map(|value| Item { described_object, metric: &identifier, timestamp, value }));
        }
    }
    match (name == "*" || !items.is_empty(), exists, stale) {
        (true, ..) => {
            let api_version = format!("{GROUP}/{VERSION}");
            Ok(Json(List { kind: "MetricValueList", api_version, metadata: json!({}), items }).into_response())
        }
        (_, false, _) => Err(not_found(format!("{kind} {name:?} is not one that Weir runs in this namespace"))),
        (.., false) => Err(not_found(format!("{kind} {name:?} has no {}", metric.name()))),
        (.., true) => {
            Err(Refusal(StatusCode::SERVICE_UNAVAILABLE, format!("the load reports of {kind} {name:?} are stale")))
        }
    }
}

/// An HPA reads thousandths into 64 bits.
fn quantity(value: f64) -> String {
    match (value.min(1e12) * 1000.0).round() as u64 {
        whole if whole % 1000 == 0 => (whole / 1000).to_string(),
        thousandths => format!("{thousandths}m"),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use http_body_util::BodyExt;

    use super::*;
    use crate::model::snapshot::Snapshot;

    #[tokio::test(start_paused = true)]
    async fn what_is_stale_or_unknown_is_an_error_or_no_item_and_never_zero() {
        let server = Server { snapshots: Arc::default(), authorizer: Authorizer::new(|_, _| async { Ok(true) }) };
        let subject = |name: &str, value: Option<f64>| Subject {
            name: name.into(),
            labels: Arc::new([("pod".into(), name.into())].into()),
            values: [value, value, value, None, None, value],
            stale: value.is_none(),
        };
        let pods = vec![subject("a", Some(2.5)), subject("b", Some(0.0)), subject("silent", None)];
        server.snapshots.post(Snapshot {
            namespace: "team".into(),
            service: subject("chat", Some(3.0)),
            pods,
            ..Snapshot::default()
        });
        let read = async |path: &str| {
            let uri = format!("/apis/{GROUP}/{VERSION}/namespaces/{path}").parse().unwrap();
            let body = server.answer(Some(User::default()), &Method::GET, &uri).await.into_body().collect().await;
            let body: Value = serde_json::from_slice(&body.unwrap().to_bytes()).unwrap();
            body["items"]
                .as_array()
                .map_or(body["code"].clone(), |items| items.iter().map(|item| item["value"].clone()).collect())
        };
        for (path, expected) in [
            ("team/pods/%2A/weir_in_flight", json!(["2500m", "0"])),
            ("team/pods/*/weir_in_flight?labelSelector=pod+in+%28b%2Csilent%29&metricLabelSelector=", json!(["0"])),
            ("team/pods/*/weir_in_flight?labelSelector=%3D", json!(400)),
            ("team/pods/a/weir_in_flight?metricLabelSelector=x%3Dy", json!(404)),
            ("team/pods/silent/weir_in_flight", json!(503)),
            ("team/pods/a/weir_gpu_utilization_ratio", json!(404)),
            ("team/pods/a/weir_desired_replicas", json!(404)),
            ("team/inferenceservices.serving.weir.dev/chat/weir_desired_replicas", json!(["3"])),
            ("tea/pods/*/weir_in_flight", json!([])),
            ("tea/pods/a/weir_in_flight", json!(404)),
        ] {
            assert_eq!(read(path).await, expected, "{path}");
        }
        tokio::time::advance(Duration::from_secs(5)).await;
        assert_eq!(
            [read("team/pods/*/weir_in_flight").await, read("team/pods/a/weir_in_flight").await],
            [json!([]), json!(503)]
        );
    }
}
