//! A streamed answer on its way to the client. Dropping it closes the engine's connection and frees the slot.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame};
use weir_relay::api::answer::Outcome;
use weir_relay::api::errors::ErrorKind;
use weir_relay::api::events::{Event, EventFilter};
use weir_relay::api::request::UsageForm;
use weir_relay::http::upstream::UpstreamBody;

use super::ticket::Ticket;

pub struct MeteredStream {
    /// `None` once the engine's answer has ended.
    engine: Option<UpstreamBody>,
    filter: EventFilter,
    usage: UsageForm,
    /// `None` from the stream's last event on, so that a client's next request never finds its last one still in the slot.
    ticket: Option<Ticket>,
}

impl MeteredStream {
    pub fn new(engine: UpstreamBody, usage: UsageForm, ticket: Ticket) -> Self {
        Self {
            engine: Some(engine),
            filter: EventFilter::new(ticket.format, usage == UsageForm::Hidden),
            usage,
            ticket: Some(ticket),
        }
    }

    fn relay(&mut self, piece: Bytes) -> Bytes {
        self.filter.feed(piece, |event| {
            let Event::Data(reading) = event else {
                self.ticket.take()?.end(Outcome::Stop);
                return None;
            };
            let ticket = self.ticket.as_mut()?;
            ticket.streamed(reading);
            reading
                .usage
                .filter(|_| self.usage == UsageForm::WithTimings)
                .map(|(_, usage)| ticket.with_timings(usage.get()))
        })
    }

    /// Without its last event, an answer is whole only if it ended cleanly after a finish reason. Else the client is told.
    fn conclude(&mut self, cleanly: bool) -> Bytes {
        self.engine = None;
        match self.ticket.take() {
            Some(ticket) if !(cleanly && ticket.has_outcome()) => {
                ticket.fail(ErrorKind::Failed);
                self.filter.format.cut_event().into()
            }
            _ => self.filter.rest(),
        }
    }
}

impl Body for MeteredStream {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        while let Some(engine) = &mut self.engine {
            let polled = Pin::new(engine).poll_frame(context);
            if let Some(ticket) = &self.ticket {
                ticket.set_awaiting_engine(polled.is_pending());
            }
            let bytes = match ready!(polled) {
                Some(Ok(frame)) => self.relay(frame.into_data().unwrap_or_default()),
                end => self.conclude(end.is_none()),
            };
            if !bytes.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(bytes))));
            }
        }
        Poll::Ready(None)
    }
}
