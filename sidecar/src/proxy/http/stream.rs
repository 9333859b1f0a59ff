//! A streamed answer on its way to the client. Dropping it closes the engine's connection and frees the slot.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame};
use weir_protocol::error::ApiError;
use weir_relay::api::answer::Outcome;
use weir_relay::api::errors::ErrorKind;
use weir_relay::api::events::{Event, EventFilter};
use weir_relay::api::request::UsageForm;
use weir_relay::api::used;
use weir_relay::http::upstream::UpstreamBody;

use super::ticket::Ticket;
use crate::proxy::watch::health::check_after_failure;

const REFUSED: &str = "The engine dropped this request before its first token, which is how it refuses a bad schema or \
                       parameter. Send it without `stream` to see the cause.";

pub struct MeteredStream {
    /// `None` once the engine's answer has ended.
    engine: Option<UpstreamBody>,
    filter: EventFilter,
    usage: UsageForm,
    /// False within an event so long that it is passed on in pieces.
    is_between_events: bool,
    /// `None` from the stream's last event on, so that a client's next request never finds its last one still in the slot.
    ticket: Option<Ticket>,
    /// Whether the engine is still healthy, after a break that may be a refusal.
    probe: Option<Pin<Box<dyn Future<Output = Option<bool>> + Send>>>,
}

impl MeteredStream {
    pub fn new(engine: UpstreamBody, usage: UsageForm, ticket: Ticket) -> Self {
        Self {
            engine: Some(engine),
            filter: EventFilter::new(ticket.format, usage == UsageForm::Hidden),
            usage,
            is_between_events: true,
            ticket: Some(ticket),
            probe: None,
        }
    }

    fn relay(&mut self, piece: Bytes) -> Bytes {
        let mut told = None;
        let events = self.filter.feed(piece, |event| {
            let Event::Data(reading) = event else {
                let ticket = self.ticket.take()?;
                told = ticket.used_for_gateway();
                ticket.end(Outcome::Stop);
                return None;
            };
            let ticket = self.ticket.as_mut()?;
            ticket.streamed(reading);
            reading
                .usage
                .filter(|_| self.usage == UsageForm::WithTimings)
                .map(|(_, usage)| ticket.with_timings(usage.get()))
        });
        let was_between_events = self.is_between_events;
        if !events.is_empty() {
            self.is_between_events = events.ends_with(b"\n");
        }
        match told {
            Some(told) if was_between_events => used::prepend(told, &events),
            _ => events,
        }
    }

    /// Without its last event, an answer is whole only if it ended cleanly after a finish reason. Else the client is told.
    fn conclude(&mut self, cleanly: bool) -> Bytes {
        self.engine = None;
        match self.ticket.take() {
            Some(ticket) if !cleanly && ticket.format.may_break_to_refuse() && ticket.is_unanswered() => {
                self.probe = Some(Box::pin(check_after_failure(ticket.pod.clone())));
                self.ticket = Some(ticket);
                Bytes::new()
            }
            Some(ticket) if !(cleanly && ticket.has_outcome()) => {
                ticket.fail(ErrorKind::Failed);
                self.filter.format.cut_event().into()
            }
            _ => self.filter.rest(),
        }
    }

    /// A client's mistake must not count against the pod, nor be tried on another.
    fn conclude_probed(&mut self, is_healthy: bool) -> Bytes {
        self.probe = None;
        let (kind, error) = if is_healthy {
            (ErrorKind::Invalid, ApiError::invalid(REFUSED))
        } else {
            (ErrorKind::Failed, ApiError::cut_short())
        };
        if let Some(ticket) = self.ticket.take() {
            ticket.fail(kind);
        }
        self.filter.format.event_of(&error).into()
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
        let Some(probe) = &mut self.probe else { return Poll::Ready(None) };
        let is_healthy = ready!(probe.as_mut().poll(context)) == Some(true);
        Poll::Ready(Some(Ok(Frame::data(self.conclude_probed(is_healthy)))))
    }
}
