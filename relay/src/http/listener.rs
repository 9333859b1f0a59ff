//! Accepts clients' connections, and closes them gently when the pod goes.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::header::CONNECTION;
use http::{HeaderValue, Request, Response};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};
use weir_protocol::error::ApiError;

use super::body::AnswerBody;
use super::deadlines::{Activity, Connections, SWEEP_PERIOD, Stage};
use super::heap::Heap;
use super::lifecycle::{Lifecycle, Phase};
use super::memory::Budget;
use super::message::error_response;
use super::socket::Socket;
use super::whole::MAX_BUFFER_BYTES;

const SWEEP_PERIOD_WHILE_CLOSING: Duration = Duration::from_millis(20);

/// A program that takes inference requests.
pub trait Proxy: Send + Sync + 'static {
    fn lifecycle(&self) -> &Lifecycle;

    fn answer(
        self: &Arc<Self>,
        request: Request<Incoming>,
    ) -> impl Future<Output = Result<Response<AnswerBody>, ApiError>> + Send;
}

/// A connection that does not fit in `memory` is closed at once. One whose client takes no output for `reader_timeout`
/// is closed then.
pub async fn serve(mut listener: TcpListener, proxy: Arc<impl Proxy>, memory: Arc<Budget>, reader_timeout: Duration) {
    let mut connections = Connections::new(reader_timeout);
    let mut heap = Heap::tune();
    let mut sweeps = interval(SWEEP_PERIOD);
    sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            (stream, _) = axum::serve::Listener::accept(&mut listener) => {
                let activity = Arc::new(Activity::default());
                if let Some(socket) = Socket::new(stream, activity.clone(), &memory) {
                    let task = tokio::spawn(serve_connection(socket, proxy.clone(), activity.clone()));
                    connections.add(Instant::now(), &activity, task.abort_handle());
                }
            }
            _ = sweeps.tick() => {
                connections.sweep(Instant::now(), memory.is_tight());
                heap.trim_after_fall(memory.used_of_whole());
            }
            () = proxy.lifecycle().reached(Phase::Closing) => break,
        }
    }
    drop(listener);
    while !connections.are_all_closed() {
        sleep(SWEEP_PERIOD_WHILE_CLOSING).await;
        connections.sweep(Instant::now(), memory.is_tight());
    }
    proxy.lifecycle().advance(Phase::Drained);
}

/// An answer's body, which leaves its connection idle when it is dropped.
struct Serving {
    body: AnswerBody,
    activity: Arc<Activity>,
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.activity.enter(Stage::Idle);
    }
}

impl Body for Serving {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

async fn serve_connection(socket: Socket, proxy: Arc<impl Proxy>, activity: Arc<Activity>) -> hyper::Result<()> {
    let service = service_fn(|request| async {
        activity.enter(Stage::Serving);
        let mut response = proxy.answer(request).await.unwrap_or_else(|error| error_response(&error));
        if proxy.lifecycle().phase() != Phase::Serving {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok::<_, Infallible>(response.map(|body| Serving { body, activity: activity.clone() }))
    });
    let mut http = http1::Builder::new();
    // Events are small, so copying them into one buffer costs less than a vectored write.
    http.writev(false).max_buf_size(MAX_BUFFER_BYTES).header_read_timeout(None);
    let mut connection = http.serve_connection(TokioIo::new(socket), service);

    // Polled once in each phase, only to be woken by the next. Polling it for every token would take a lock each time.
    let mut closing = pin!(proxy.lifecycle().reached(Phase::Closing));
    let mut polled_in = None;
    let mut is_closing = false;
    poll_fn(|context| {
        let phase = Some(proxy.lifecycle().phase());
        if !is_closing && phase != polled_in {
            polled_in = phase;
            is_closing = closing.as_mut().poll(context).is_ready();
            if is_closing {
                Pin::new(&mut connection).graceful_shutdown();
            }
        }
        Pin::new(&mut connection).poll(context)
    })
    .await
}
