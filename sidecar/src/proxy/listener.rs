//! Accepts clients' connections, and closes them gently when the pod goes.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use tokio::net::TcpListener;

use super::drain::Phase;
use super::routes;
use super::state::Proxy;

/// Above the most requests that can be in flight. A connection past it is closed at once.
const MAX_CONNECTIONS: usize = 16_384;
/// Longer than clients and load balancers keep an idle connection, so that they close first.
const IDLE_LIMIT: Duration = Duration::from_secs(620);
/// Bounds a request's headers, and what is buffered for a client that reads slowly.
const MAX_BUFFER_BYTES: usize = 64 << 10;

pub async fn serve(mut listener: TcpListener, proxy: Arc<Proxy>) {
    let connections = GracefulShutdown::new();
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_LIMIT).max_buf_size(MAX_BUFFER_BYTES);
    loop {
        let (socket, _) = tokio::select! {
            accepted = axum::serve::Listener::accept(&mut listener) => accepted,
            () = proxy.lifecycle.reached(Phase::Closing) => break,
        };
        if connections.count() >= MAX_CONNECTIONS || socket.set_nodelay(true).is_err() {
            continue;
        }
        let proxy = proxy.clone();
        let service = service_fn(move |request| {
            let proxy = proxy.clone();
            async move { Ok::<_, Infallible>(routes::answer(&proxy, request).await) }
        });
        tokio::spawn(connections.watch(http.serve_connection(TokioIo::new(socket), service)));
    }
    drop(listener);
    connections.shutdown().await;
    proxy.lifecycle.advance(Phase::Drained);
}
