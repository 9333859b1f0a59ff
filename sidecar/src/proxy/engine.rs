//! The connection to the engine, and whether it is up.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{Request, Response, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::{Client, Error};
use hyper_util::rt::{TokioExecutor, TokioTimer};

use super::state::Proxy;

/// vLLM and SGLang close a connection that has been idle for 5 s. Ours goes first, so no request meets that close.
const IDLE_CONNECTION_LIMIT: Duration = Duration::from_secs(3);
const PROBE_PERIOD: Duration = Duration::from_millis(500);
const PROBE_PERIOD_UNTIL_UP: Duration = Duration::from_millis(100);
const PROBE_TIMEOUT: Duration = Duration::from_secs(30);

/// `Starting` until the first healthy answer, then `Up` or `Down` by the latest probe that ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EngineState {
    Starting,
    Up,
    Down,
}

pub struct Engine {
    authority: Authority,
    client: Client<HttpConnector, Full<Bytes>>,
}

impl Engine {
    pub fn new(authority: Authority) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let mut builder = Client::builder(TokioExecutor::new());
        builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_CONNECTION_LIMIT);
        Self { authority, client: builder.build(connector) }
    }

    /// Sends `request` to its own path on the engine.
    pub async fn send(&self, mut request: Request<Full<Bytes>>) -> Result<Response<Incoming>, Error> {
        let mut parts = std::mem::take(request.uri_mut()).into_parts();
        parts.scheme = Some(Scheme::HTTP);
        parts.authority = Some(self.authority.clone());
        parts.path_and_query.get_or_insert(PathAndQuery::from_static("/"));
        *request.uri_mut() = Uri::from_parts(parts).expect("scheme, authority and path are all set");
        self.client.request(request).await
    }

    pub async fn get(&self, path: &'static str) -> Result<Response<Incoming>, Error> {
        let mut request = Request::default();
        *request.uri_mut() = Uri::from_static(path);
        self.send(request).await
    }
}

pub async fn watch(proxy: Arc<Proxy>) {
    loop {
        let probe = tokio::time::timeout(PROBE_TIMEOUT, proxy.engine.get("/health")).await;
        let before = *proxy.engine_state.borrow();
        let state = match probe {
            Ok(Ok(response)) if response.status().is_success() => EngineState::Up,
            // A slow answer is a busy engine, not a dead one.
            Err(_timeout) => before,
            Ok(_) if before == EngineState::Starting => before,
            Ok(_) => EngineState::Down,
        };
        if state != before {
            tracing::info!(?state, "the engine's state changed");
            proxy.engine_state.send_replace(state);
        }
        tokio::time::sleep(if state == EngineState::Up { PROBE_PERIOD } else { PROBE_PERIOD_UNTIL_UP }).await;
    }
}
