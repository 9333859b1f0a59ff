//! The admin port: probes, metrics and the load report. None of them queues or waits on the engine.

use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use weir_protocol::pod::REPORT_ROUTE;

use super::engine::EngineState;
use super::grpc;
use super::state::Proxy;

pub fn router(proxy: Arc<Proxy>) -> anyhow::Result<Router> {
    Ok(grpc::router()?
        .route("/livez", get(live))
        .route("/engine/metrics", get(engine_metrics))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .route(REPORT_ROUTE, get(|State(proxy): State<Arc<Proxy>>| async move { Json(proxy.report()) }))
        .with_state(proxy))
}

/// The engine's liveness probe. An engine that has exited is restarted without it.
async fn live(State(proxy): State<Arc<Proxy>>) -> (StatusCode, &'static str) {
    if *proxy.engine_state.borrow() == EngineState::Stalled {
        (StatusCode::SERVICE_UNAVAILABLE, "stalled")
    } else {
        (StatusCode::OK, "ok")
    }
}

async fn engine_metrics(State(proxy): State<Arc<Proxy>>) -> Response {
    match proxy.engine_metrics.text() {
        Some(text) => ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response(),
        None => (StatusCode::SERVICE_UNAVAILABLE, "The engine has not served its metrics lately.").into_response(),
    }
}

async fn ready(State(proxy): State<Arc<Proxy>>) -> (StatusCode, String) {
    if proxy.is_ready() {
        (StatusCode::OK, "ok".into())
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, proxy.report().verdict.message)
    }
}

async fn metrics(State(proxy): State<Arc<Proxy>>) -> Response {
    match proxy.metrics.render(&proxy.report(), &proxy.engine_metrics) {
        Ok(text) => ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}
