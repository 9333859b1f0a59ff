//! A client's socket. It tells the deadlines what the client does, and reserves the memory of the connection's buffers.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep};

use super::deadlines::Activity;
use super::memory::{Budget, Reservation};
use super::whole::MAX_BUFFER_BYTES;

/// What a connection takes before its buffers grow.
pub const CONNECTION_BYTES: usize = 24 << 10;
const FIRST_BUFFER_BYTES: usize = 8 << 10;
const RETRY_PERIOD: Duration = Duration::from_millis(500);

pub struct Socket {
    stream: TcpStream,
    activity: Arc<Activity>,
    memory: Reservation,
    is_unread: bool,
    next_try: Option<Pin<Box<Sleep>>>,
    read_since_write: usize,
    /// The sizes that hyper's buffers have reached. They never shrink.
    read_buffer: usize,
    write_buffer: usize,
}

impl Socket {
    /// `None` if there is no memory for another connection.
    pub fn new(stream: TcpStream, activity: Arc<Activity>, budget: &Arc<Budget>) -> Option<Self> {
        let mut memory = budget.reservation();
        if !memory.grow(CONNECTION_BYTES) {
            return None;
        }
        stream.set_nodelay(true).ok()?;
        Some(Self {
            stream,
            activity,
            memory,
            is_unread: false,
            next_try: None,
            read_since_write: 0,
            read_buffer: FIRST_BUFFER_BYTES,
            write_buffer: FIRST_BUFFER_BYTES,
        })
    }

    fn note_read(&mut self, bytes: usize) -> io::Result<()> {
        self.activity.note_input();
        self.read_since_write = (self.read_since_write + bytes).min(MAX_BUFFER_BYTES);
        if self.read_since_write > self.read_buffer {
            if !self.memory.grow(self.read_since_write - self.read_buffer) {
                return Err(io::ErrorKind::OutOfMemory.into());
            }
            self.read_buffer = self.read_since_write;
        }
        Ok(())
    }

    /// Linux calls a full socket writable only once a third of it is free, which can be a megabyte. So that a slow
    /// reader is not taken for a stopped one, the write is tried now and then regardless.
    fn poll_write_regardless(&mut self, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.next_try.get_or_insert_with(|| Box::pin(sleep(RETRY_PERIOD))).as_mut().poll(context));
            self.next_try = None;
            match SockRef::from(&self.stream).send(bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                sent => return Poll::Ready(sent),
            }
        }
    }

    fn note_write(&mut self, buffered: usize, is_unread: bool) {
        self.read_since_write = 0;
        if buffered > self.write_buffer {
            // Twice, since the connection that the answer comes from has buffered as much. An answer is never cut
            // for it: an overdrawn budget refuses others, and shortens the deadlines.
            self.memory.overdraw(2 * (buffered - self.write_buffer));
            self.write_buffer = buffered;
        }
        if is_unread != self.is_unread {
            self.is_unread = is_unread;
            self.activity.set_unread(is_unread);
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        Poll::Ready(self.note_read(buffer.filled().len() - before))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let mut written = Pin::new(&mut self.stream).poll_write(context, bytes);
        if written.is_pending() {
            written = self.poll_write_regardless(context, bytes);
        }
        self.note_write(bytes.len(), written.is_pending());
        written
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
