//! Accepts clients' connections, and closes them gently when the pod goes.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONNECTION;
use http::{HeaderValue, Request, Response};
use http_body_util::Either;
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use weir_protocol::error::ApiError;

use super::lifecycle::{Lifecycle, Phase};
use super::message::error_response;
use super::whole::{MAX_BUFFER_BYTES, Whole};

/// Longer than clients and load balancers keep an idle connection, so that they close first.
const IDLE_LIMIT: Duration = Duration::from_secs(620);

/// A program that takes inference requests.
pub trait Proxy: Send + Sync + 'static {
    /// The body of an answer that is passed on as it comes.
    type Stream: Body<Data = Bytes, Error: std::error::Error + Send + Sync> + Send + Unpin + 'static;
    /// Above the most requests that can be in flight. A connection past it is closed at once.
    const MAX_CONNECTIONS: u32;

    fn lifecycle(&self) -> &Lifecycle;

    fn answer(
        self: &Arc<Self>,
        request: Request<Incoming>,
    ) -> impl Future<Output = Result<Response<Either<Whole, Self::Stream>>, ApiError>> + Send;
}

pub async fn serve<P: Proxy>(mut listener: TcpListener, proxy: Arc<P>) {
    let connections = Arc::new(Semaphore::new(P::MAX_CONNECTIONS as usize));
    loop {
        let (socket, _) = tokio::select! {
            accepted = axum::serve::Listener::accept(&mut listener) => accepted,
            () = proxy.lifecycle().reached(Phase::Closing) => break,
        };
        if let Ok(permit) = connections.clone().try_acquire_owned()
            && socket.set_nodelay(true).is_ok()
        {
            tokio::spawn(serve_connection(socket, proxy.clone(), permit));
        }
    }
    drop(listener);
    let _all_closed = connections.acquire_many(P::MAX_CONNECTIONS).await;
    proxy.lifecycle().advance(Phase::Drained);
}

async fn serve_connection(
    socket: TcpStream,
    proxy: Arc<impl Proxy>,
    _permit: OwnedSemaphorePermit,
) -> hyper::Result<()> {
    let service = service_fn(|request| async {
        let mut response = proxy.answer(request).await.unwrap_or_else(|error| error_response(&error));
        if proxy.lifecycle().phase() != Phase::Serving {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok::<_, Infallible>(response)
    });
    let mut http = http1::Builder::new();
    // Events are small, so copying them into one buffer costs less than a vectored write.
    http.writev(false).max_buf_size(MAX_BUFFER_BYTES).timer(TokioTimer::new()).header_read_timeout(IDLE_LIMIT);
    let mut connection = http.serve_connection(TokioIo::new(socket), service);

    // Polled once, only to be woken by it. Polling it for every token would take a lock each time.
    let mut closing = pin!(proxy.lifecycle().reached(Phase::Closing));
    let mut registered = false;
    let mut told = false;
    poll_fn(|context| {
        if !registered {
            registered = true;
            let _ = closing.as_mut().poll(context);
        }
        if !told && proxy.lifecycle().phase() >= Phase::Closing {
            told = true;
            Pin::new(&mut connection).graceful_shutdown();
        }
        Pin::new(&mut connection).poll(context)
    })
    .await
}
