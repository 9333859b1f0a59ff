//! Connections to an engine, or from a gateway to a sidecar.
//!
//! A connection has no task of its own: the request that uses it drives it. A token then costs one wake-up, not
//! three, and dropping the answer closes the socket at once.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use http::header::HOST;
use http::uri::Authority;
use http::{HeaderValue, Request, Response, Uri};
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::client::conn::http1::{Builder, Connection, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio::time::Instant;

use super::whole::{MAX_BUFFER_BYTES, Whole};

/// vLLM and SGLang close a connection that has been idle for 5 s. Ours goes first, so no request meets that close.
const IDLE_LIMIT: Duration = Duration::from_secs(3);

/// A kept connection that fails this soon was already being closed, as llama-server does after a stream.
const CLOSING_RACE: Duration = Duration::from_secs(1);

/// A pod that has just gone may answer nothing at all.
const CONNECT_LIMIT: Duration = Duration::from_secs(2);
/// Nor does one whose node has died. The kernel's probes find that out within this time.
const SILENT_PEER_LIMIT: Duration = Duration::from_secs(15);
const PROBE_PERIOD: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub enum UpstreamError {
    Unreachable,
    NoAnswer,
}

/// Oldest first.
type Idle = Arc<Mutex<VecDeque<(Instant, Link)>>>;

pub struct Upstream {
    address: String,
    host: HeaderValue,
    is_remote: bool,
    idle: Idle,
}

struct Link {
    sender: SendRequest<Whole>,
    /// `None` once it has closed.
    connection: Option<Box<Connection<TokioIo<TcpStream>, Whole>>>,
}

impl Link {
    fn drive(&mut self, context: &mut Context<'_>) {
        self.connection.take_if(|connection| Pin::new(connection).poll(context).is_ready());
    }
}

impl Upstream {
    pub fn new(authority: &Authority) -> anyhow::Result<Self> {
        let address = format!("{}:{}", authority.host(), authority.port_u16().unwrap_or(80));
        Ok(Self { host: address.parse()?, address, is_remote: false, idle: Idle::default() })
    }

    /// For a sidecar on any node.
    pub fn remote(address: std::net::SocketAddr) -> anyhow::Result<Self> {
        Ok(Self { is_remote: true, ..Self::new(&address.to_string().parse()?)? })
    }

    pub async fn send(&self, mut request: Request<Whole>) -> Result<Response<UpstreamBody>, UpstreamError> {
        // Keeping a large body for a second try would cost more than a new connection does.
        if request.body().size_hint().lower() <= MAX_BUFFER_BYTES as u64 {
            return self.send_copy(&mut request).await;
        }
        request.headers_mut().insert(HOST, self.host.clone());
        Box::pin(self.connect_and_exchange(request, UpstreamError::Unreachable)).await
    }

    /// Leaves the request with the caller, to be sent again.
    pub async fn send_copy(&self, request: &mut Request<Whole>) -> Result<Response<UpstreamBody>, UpstreamError> {
        request.headers_mut().insert(HOST, self.host.clone());
        let mut unconnected = UpstreamError::Unreachable;
        let now = Instant::now();
        if let Some(link) = self.reuse(now) {
            match self.exchange(link, request.clone()).await {
                Err(error) if now.elapsed() < CLOSING_RACE => unconnected = error,
                result => return result,
            }
        }
        // Boxed, or its size would be copied with every request's future.
        Box::pin(self.connect_and_exchange(request.clone(), unconnected)).await
    }

    async fn connect_and_exchange(
        &self,
        request: Request<Whole>,
        unconnected: UpstreamError,
    ) -> Result<Response<UpstreamBody>, UpstreamError> {
        self.exchange(self.connect().await.map_err(|_| unconnected)?, request).await
    }

    async fn exchange(&self, mut link: Link, request: Request<Whole>) -> Result<Response<UpstreamBody>, UpstreamError> {
        let mut response = pin!(link.sender.send_request(request));
        let response = poll_fn(|context| {
            link.drive(context);
            response.as_mut().poll(&mut unwoken())
        });
        let response = response.await.map_err(|_| UpstreamError::NoAnswer)?;
        Ok(response.map(|body| UpstreamBody { body, link: Some(link), idle: self.idle.clone() }))
    }

    pub async fn get(&self, path: &'static str) -> Result<Response<UpstreamBody>, UpstreamError> {
        let mut request = Request::default();
        *request.uri_mut() = Uri::from_static(path);
        self.send(request).await
    }

    /// A sidecar's probes come through here too, so its old connections are closed even with no traffic.
    fn reuse(&self, now: Instant) -> Option<Link> {
        let mut idle = self.idle.lock();
        close_old(&mut idle, now);
        std::iter::from_fn(|| idle.pop_back()).find_map(|(_, mut link)| {
            // Notices if the engine has closed it meanwhile.
            link.drive(&mut unwoken());
            link.sender.is_ready().then_some(link)
        })
    }

    async fn connect(&self) -> anyhow::Result<Link> {
        let connecting = TcpStream::connect(&self.address);
        let socket = if self.is_remote {
            let socket = tokio::time::timeout(CONNECT_LIMIT, connecting).await??;
            let options = SockRef::from(&socket);
            options.set_tcp_keepalive(&TcpKeepalive::new().with_time(PROBE_PERIOD).with_interval(PROBE_PERIOD))?;
            options.set_tcp_user_timeout(Some(SILENT_PEER_LIMIT))?;
            socket
        } else {
            connecting.await?
        };
        socket.set_nodelay(true)?;
        let (sender, connection) =
            Builder::new().writev(false).max_buf_size(MAX_BUFFER_BYTES).handshake(TokioIo::new(socket)).await?;
        Ok(Link { sender, connection: Some(Box::new(connection)) })
    }
}

fn close_old(idle: &mut VecDeque<(Instant, Link)>, now: Instant) {
    while idle.pop_front_if(|(since, _)| now - *since > IDLE_LIMIT).is_some() {}
}

/// For what becomes ready only when this same task drives the connection, and so needs no wake-up.
fn unwoken() -> Context<'static> {
    Context::from_waker(Waker::noop())
}

/// An answer's body. Read to its end, it gives its connection back.
pub struct UpstreamBody {
    body: Incoming,
    link: Option<Link>,
    idle: Idle,
}

impl UpstreamBody {
    /// Reads a short body that is not wanted, so that the connection can be used again.
    pub async fn discard(self) {
        let _ = Limited::new(self, MAX_BUFFER_BYTES).collect().await;
    }
}

impl Body for UpstreamBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Self { body, link, idle } = self.get_mut();
        if link.is_none() {
            return Poll::Ready(None);
        }
        let mut polled = Pin::new(&mut *body).poll_frame(&mut unwoken());
        if let Some(link) = link.as_mut().filter(|_| polled.is_pending()) {
            link.drive(context);
            polled = Pin::new(&mut *body).poll_frame(&mut unwoken());
        }
        let frame = ready!(polled);
        // A server that passes on a body of known length does not poll past its last byte.
        if frame.is_none() || body.is_end_stream() {
            let (mut idle, now) = (idle.lock(), Instant::now());
            close_old(&mut idle, now);
            idle.extend(link.take().map(|link| (now, link)));
        }
        Poll::Ready(frame)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
