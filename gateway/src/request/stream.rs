//! A pod's answer on its way to the client. Dropping it closes the pod's connection and frees the slot.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::Response;
use http_body_util::Either;
use hyper::body::{Body, Frame, SizeHint};
use weir_protocol::error::ApiError;
use weir_relay::api::events::EventFilter;
use weir_relay::http::message::is_stream;
use weir_relay::http::upstream::UpstreamBody;
use weir_relay::http::whole::Whole;

use crate::catalog::queue::Ticket;

/// The body of any answer: the gateway's own, or a pod's.
pub type AnswerBody = Either<Whole, Relayed>;

/// The body of a pod's answer.
pub struct Relayed {
    /// `None` once the pod's answer has ended.
    pod: Option<UpstreamBody>,
    /// Read already, and not yet passed on.
    first: Bytes,
    /// For a stream, which is passed on in whole events, so that an error can follow any of them.
    events: Option<EventFilter>,
    ticket: Option<Ticket>,
}

impl Relayed {
    /// A stream must have been read up to its first token, into `first`.
    pub fn response(response: Response<UpstreamBody>, first: Bytes, ticket: Option<Ticket>) -> Response<AnswerBody> {
        let is_stream = is_stream(&response);
        if let Some(ticket) = &ticket
            && response.status().is_success()
        {
            ticket.first_token();
        }
        let events = is_stream.then(|| EventFilter::new(false));
        // An unstreamed answer has left its slot before its head is sent.
        let ticket = if is_stream { ticket } else { None };
        response.map(|body| Either::Right(Self { pod: Some(body), first, events, ticket }))
    }

    fn relay(&mut self, piece: Bytes) -> Bytes {
        let Some(events) = &mut self.events else { return piece };
        let whole = events.whole_events(piece);
        // Before the client sees the end, so that its next request never finds this one still in the slot.
        if whole.trim_ascii_end().ends_with(b"[DONE]") {
            self.ticket = None;
        }
        whole
    }
}

impl Body for Relayed {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let this = self.get_mut();
        let first = std::mem::take(&mut this.first);
        let mut bytes = if first.is_empty() { first } else { this.relay(first) };
        while bytes.is_empty() {
            let Some(pod) = &mut this.pod else { return Poll::Ready(None) };
            bytes = match ready!(Pin::new(pod).poll_frame(context)) {
                Some(Ok(frame)) => this.relay(frame.into_data().unwrap_or_default()),
                end => {
                    this.pod = None;
                    match (&mut this.events, end, this.ticket.take()) {
                        (None, end, _) => return Poll::Ready(end),
                        (Some(_), Some(_broken), Some(_unfinished)) => ApiError::cut_short().event().into(),
                        (Some(events), ..) => events.rest(),
                    }
                }
            };
        }
        Poll::Ready(Some(Ok(Frame::data(bytes))))
    }

    fn size_hint(&self) -> SizeHint {
        self.pod.as_ref().filter(|_| self.events.is_none()).map(Body::size_hint).unwrap_or_default()
    }
}
