//! The operator's plain HTTP port: probes, `/stats` and `/metrics`. Everything is read from the board.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::Path;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde::Serialize;
use serde_json::json;
use tokio::sync::watch;
use weir_crds::InferenceServiceStatus;

use crate::board::{Board, Metric, Posted};
use crate::metrics::Metrics;

#[derive(Serialize)]
struct Stats<'a> {
    namespace: &'a str,
    name: &'a str,
    metrics: BTreeMap<&'static str, f64>,
    #[serde(flatten)]
    status: &'a InferenceServiceStatus,
}

/// Ready means that the caches are full. A replica that does not lead is ready too.
pub fn router(board: Arc<Board>, metrics: Arc<Metrics>, ready: watch::Receiver<bool>) -> Router {
    let (for_all, for_one) = (board.clone(), board.clone());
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
    let exposition = async move || match metrics.render(&board) {
        Ok(text) => ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response(),
        Err(failure) => error(StatusCode::INTERNAL_SERVER_ERROR, &failure.to_string()),
    };
    let ready = async move || if *ready.borrow() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    Router::new()
        .route("/livez", get("ok"))
        .route("/readyz", get(ready))
        .route("/stats", get(all))
        .route("/stats/{namespace}/{name}", get(one))
        .route("/metrics", get(exposition))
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
