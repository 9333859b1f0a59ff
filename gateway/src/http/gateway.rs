//! The running gateway, as its two ports see it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::header::{CONNECTION, ORIGIN};
use http::{HeaderName, HeaderValue, Request, Response, StatusCode};
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::time::Instant;
use weir_protocol::error::ApiError;
use weir_relay::http::body::AnswerBody;
use weir_relay::http::lifecycle::{Lifecycle, Phase};
use weir_relay::http::listener::Proxy;
use weir_relay::http::memory::Budget;

use super::origins::Origins;
use super::routes;
use crate::callers::directory::Directory;
use crate::callers::peers::Peers;
use crate::catalog::services::Catalog;
use crate::metrics::Metrics;
use crate::request::shared::Shared;
use crate::trail::{self, Trails};

const ANTHROPIC_VERSION: HeaderName = HeaderName::from_static("anthropic-version");

pub struct Gateway {
    pub lifecycle: Lifecycle,
    pub shared: Arc<Shared>,
    pub trails: Trails,
    origins: Origins,
    has_started: AtomicBool,
    last_arrival: Mutex<Instant>,
}

impl Gateway {
    pub fn new(queue_memory: Arc<Budget>, origins: Origins, trails: Trails) -> anyhow::Result<Self> {
        let callers = Arc::new(Directory::new(queue_memory.clone()));
        let peers = Peers::start(callers.clone());
        let catalog = Arc::new(Catalog::new(queue_memory));
        Ok(Self {
            lifecycle: Lifecycle::default(),
            shared: Arc::new(Shared { catalog, keys: Arc::default(), callers, peers, metrics: Metrics::new()? }),
            trails,
            origins,
            has_started: AtomicBool::new(false),
            last_arrival: Mutex::new(Instant::now()),
        })
    }

    /// Every service is known, and the gateway listens.
    pub fn mark_started(&self) {
        self.has_started.store(true, Ordering::Relaxed);
    }

    pub fn has_started(&self) -> bool {
        self.has_started.load(Ordering::Relaxed)
    }

    pub fn is_ready(&self) -> bool {
        self.has_started() && self.lifecycle.phase() == Phase::Serving
    }

    /// The time since the last request came.
    pub fn quiet_for(&self) -> Duration {
        self.last_arrival.lock().elapsed()
    }
}

impl Proxy for Gateway {
    fn lifecycle(&self) -> &Lifecycle {
        &self.lifecycle
    }

    async fn answer(self: &Arc<Self>, request: Request<Incoming>) -> Result<Response<AnswerBody>, ApiError> {
        *self.last_arrival.lock() = Instant::now();
        let id = trail::request_id(request.headers());
        // Such a client looks for the id under another name.
        let is_anthropics = request.headers().contains_key(ANTHROPIC_VERSION);
        let trail = self.trails.begin(&id);
        // A copy, since a slice would hold on to the connection's buffer.
        let origin = request.headers().get(ORIGIN).and_then(|origin| HeaderValue::from_bytes(origin.as_bytes()).ok());
        let intercepted =
            origin.as_ref().and_then(|it| self.origins.intercept(it, request.method(), request.headers()));
        let mut response = match intercepted {
            Some(response) => {
                trail.ended(None);
                response
            }
            None => routes::serve(&self.shared, &self.trails, &trail, request).await,
        };
        trail.note(|facts| facts.status = facts.status.or(Some(response.status().as_u16())));
        if is_anthropics {
            response.headers_mut().insert("request-id", id.clone());
        }
        response.headers_mut().insert(trail::ID_HEADER, id);
        if let Some(origin) = origin {
            self.origins.mark(origin, response.headers_mut());
        }
        if response.status() == StatusCode::TOO_MANY_REQUESTS {
            // A flood must not keep the connections that other services need.
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        self.shared.metrics.count_answer(response.status());
        Ok(response)
    }
}
