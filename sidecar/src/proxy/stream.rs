//! A streamed answer on its way to the client. Dropping it closes the engine's connection and frees the slot.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming};
use weir_protocol::error::ApiError;

use super::answer::Outcome;
use super::events::{Event, EventFilter};
use super::ticket::Ticket;

pub struct MeteredStream {
    /// `None` once the engine's answer has ended.
    engine: Option<Incoming>,
    filter: EventFilter,
    /// `None` from `[DONE]` on, so that a client's next request never finds its last one still in the slot.
    ticket: Option<Ticket>,
}

impl MeteredStream {
    pub fn new(engine: Incoming, hide_usage: bool, ticket: Ticket) -> Self {
        Self { engine: Some(engine), filter: EventFilter::new(hide_usage), ticket: Some(ticket) }
    }

    fn relay(&mut self, piece: Bytes) -> Bytes {
        self.filter.feed(piece, |event| match (event, &mut self.ticket) {
            (Event::Data(reading), Some(ticket)) => ticket.streamed(&reading),
            (Event::Done, ticket) => drop(ticket.take().map(|ticket| ticket.end(Outcome::Stop))),
            (Event::Data(_), None) => {}
        })
    }

    /// An answer that ends with no finish reason and no `[DONE]` was cut, and the client is told so.
    fn conclude(&mut self) -> Bytes {
        self.engine = None;
        match self.ticket.take() {
            Some(ticket) if !ticket.has_outcome() => {
                ticket.end(Outcome::Error);
                let error = ApiError::new(502, "engine_failed", "The engine stopped in the middle of the answer.");
                format!("data: {}\n\n", error.body()).into()
            }
            _ => self.filter.rest(),
        }
    }
}

impl Body for MeteredStream {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        while let Some(engine) = &mut self.engine {
            let bytes = match ready!(Pin::new(engine).poll_frame(context)) {
                Some(Ok(frame)) => self.relay(frame.into_data().unwrap_or_default()),
                Some(Err(_)) | None => self.conclude(),
            };
            if !bytes.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(bytes))));
            }
        }
        Poll::Ready(None)
    }
}
