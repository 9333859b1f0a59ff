//! Serves an admin port, on few and small connections.

use std::collections::VecDeque;

use axum::Router;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::task::AbortHandle;

use super::whole::MAX_BUFFER_BYTES;

/// Past this the oldest is closed. Refusing the newest would let idle connections fail the kubelet's probes.
const MAX_CONNECTIONS: usize = 64;
const MAX_STREAMS_PER_CONNECTION: u32 = 4;

pub async fn serve(mut listener: TcpListener, router: Router) {
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1().max_buf_size(MAX_BUFFER_BYTES);
    http.http2().max_concurrent_streams(MAX_STREAMS_PER_CONNECTION);
    let mut connections = VecDeque::<AbortHandle>::new();
    loop {
        let (socket, _) = axum::serve::Listener::accept(&mut listener).await;
        connections.retain(|task| !task.is_finished());
        if connections.len() == MAX_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
        }
        let connection = http.serve_connection(TokioIo::new(socket), TowerToHyperService::new(router.clone()));
        connections.push_back(tokio::spawn(connection.into_owned()).abort_handle());
    }
}
