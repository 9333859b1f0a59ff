//! The operator's plain HTTP port: probes, the status page, `/stats` and `/metrics`. Everything is read from the snapshots.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use tokio::sync::watch;
use weir_crds::InferenceServiceStatus;

use crate::model::snapshot::Metric;
use crate::serve::metrics::Metrics;
use crate::serve::page;
use crate::serve::snapshots::{Posted, Snapshots};

#[derive(Serialize)]
struct Stats<'a> {
    namespace: &'a str,
    name: &'a str,
    metrics: BTreeMap<&'static str, f64>,
    #[serde(flatten)]
    status: &'a InferenceServiceStatus,
}

/// Ready means that the caches are full. A replica that does not lead is ready too.
pub fn router(
    snapshots: Arc<Snapshots>,
    metrics: Arc<Metrics>,
    ready: watch::Receiver<bool>,
    has_page: bool,
) -> Router {
    let (for_all, for_one, for_page) = (snapshots.clone(), snapshots.clone(), snapshots.clone());
    let page = async move |Query(view): Query<page::View>| match has_page {
        true => status_page(&for_page, &view),
        false => error(StatusCode::NOT_FOUND, "The status page is switched off."),
    };
    let all = async move || {
        let posted = for_all.all();
        Json(json!({"services": posted.iter().filter_map(|posted| stats(posted)).collect::<Vec<_>>()}))
    };
    let one = async move |Path((namespace, name)): Path<(String, String)>| match for_one.get(&namespace, &name) {
        Some(posted) => stats(&posted).map_or_else(
            || error(StatusCode::SERVICE_UNAVAILABLE, "The figures of this service are stale."),
            |stats| Json(stats).into_response(),
        ),
        None => error(StatusCode::NOT_FOUND, "No such InferenceService."),
    };
    let exposition = async move || match metrics.render(&snapshots) {
        Ok(text) => ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response(),
        Err(failure) => error(StatusCode::INTERNAL_SERVER_ERROR, &failure.to_string()),
    };
    let ready = async move || if *ready.borrow() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    Router::new()
        .route("/", get(page))
        .route("/livez", get("ok"))
        .route("/readyz", get(ready))
        .route("/stats", get(all))
        .route("/stats/{namespace}/{name}", get(one))
        .route("/metrics", get(exposition))
}

fn status_page(snapshots: &Snapshots, view: &page::View) -> Response {
    let headers = [(CONTENT_SECURITY_POLICY, page::CONTENT_SECURITY_POLICY), (CACHE_CONTROL, "no-store")];
    match page::render(snapshots, view, Timestamp::now()) {
        Ok(html) => (headers, Html(html)).into_response(),
        Err(failure) => error(StatusCode::INTERNAL_SERVER_ERROR, &failure.to_string()),
    }
}

fn stats(posted: &Posted) -> Option<Stats<'_>> {
    let snapshot = &posted.snapshot;
    let known =
        Metric::OF_SERVICES.into_iter().filter_map(|metric| Some((metric.name(), snapshot.service.value(metric)?)));
    posted.is_fresh().then(|| Stats {
        namespace: &snapshot.namespace,
        name: &snapshot.service.name,
        metrics: known.collect(),
        status: &snapshot.status,
    })
}

fn error(status: StatusCode, message: &str) -> Response {
    (status, Json(json!({"error": message}))).into_response()
}
