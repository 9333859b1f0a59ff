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
const PROBE_PERIOD_UNTIL_UP: Duration = Duration::from_millis(200);
/// One bad answer from an engine that is still listening may be a hiccup.
const BAD_ANSWERS_UNTIL_DOWN: u32 = 3;
const PROBE_TIMEOUT: Duration = Duration::from_secs(30);

/// `Starting` until the first healthy answer, then `Up` or `Down` by the latest probe that ended.
/// Only an engine that is up can stall. It is up again when it makes progress, or by way of `Down` when it restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EngineState {
    Starting,
    Up,
    Stalled,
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
    let mut bad_answers = 0;
    loop {
        let probe = tokio::time::timeout(PROBE_TIMEOUT, proxy.engine.get("/health")).await;
        let before = *proxy.engine_state.borrow();
        let healthy = matches!(&probe, Ok(Ok(response)) if response.status().is_success());
        let refused = matches!(&probe, Ok(Err(error)) if error.is_connect());
        // A slow answer is a busy engine, not a dead one.
        bad_answers = if healthy { 0 } else { u32::saturating_add(bad_answers, probe.is_ok().into()) };
        let state = match before {
            EngineState::Starting | EngineState::Down if healthy => EngineState::Up,
            EngineState::Up | EngineState::Stalled if refused || bad_answers >= BAD_ANSWERS_UNTIL_DOWN => {
                EngineState::Down
            }
            unchanged => unchanged,
        };
        proxy.set_engine_state(state);
        tokio::time::sleep(if healthy { PROBE_PERIOD } else { PROBE_PERIOD_UNTIL_UP }).await;
    }
}
