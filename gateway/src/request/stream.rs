//! A pod's answer on its way to the client. Dropping it closes the pod's connection and frees the slot.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::Response;
use hyper::body::{Body, Frame, SizeHint};
use weir_protocol::offer::PACE_HEADER;
use weir_relay::api::errors::ErrorKind;
use weir_relay::api::events::{EventFilter, find_error};
use weir_relay::http::body::AnswerBody;
use weir_relay::http::upstream::UpstreamBody;
use weir_relay::http::whole::MAX_BUFFER_BYTES;
use weir_scaler::route::Ending;

use super::attempt::{Answer, Begun};
use crate::catalog::queue::Ticket;

/// The body of a pod's answer.
pub struct Relayed {
    /// `None` once the pod's answer has ended.
    pod: Option<UpstreamBody>,
    /// Read already, and not yet passed on.
    first: Bytes,
    /// For a stream, which is passed on in whole events, so that an error can follow any of them.
    events: Option<EventFilter>,
    /// `None` once the stream has told how it ends.
    ticket: Option<Ticket>,
}

impl Relayed {
    /// Only an answer that is being served has a ticket.
    pub fn response(answer: Answer, mut ticket: Option<Ticket>) -> Response<AnswerBody> {
        let Answer { mut response, stream } = answer;
        response.headers_mut().remove(PACE_HEADER);
        let (events, first) = match stream {
            Some(Begun { format, first }) => (Some(EventFilter::with_limit(format, MAX_BUFFER_BYTES)), first),
            None => (None, Bytes::new()),
        };
        // An unstreamed answer has left its slot before its head is sent.
        if let Some(ticket) = ticket.take_if(|_| events.is_none()) {
            ticket.end(Ending::Served);
        }
        response.map(|body| AnswerBody::flowing(Self { pod: Some(body), first, events, ticket }))
    }

    fn relay(&mut self, piece: Bytes) -> Bytes {
        let Some(events) = &mut self.events else { return piece };
        let whole = events.whole_events(piece);
        let format = events.format;
        let ending = match find_error(format, &whole) {
            Some(ErrorKind::Invalid) => Ending::Served,
            Some(_) if whole.ends_with(format.cut_event().as_bytes()) => Ending::Cut,
            Some(ErrorKind::Full | ErrorKind::Failed) => Ending::Erred,
            None if format.ends_stream(&whole) => Ending::Served,
            None => return whole,
        };
        // Before the client sees the end, so that its next request never finds this one still in the slot.
        if let Some(ticket) = self.ticket.take() {
            ticket.end(ending);
        }
        whole
    }

    /// The last bytes of a stream whose pod has no more.
    fn conclude(&mut self, is_broken: bool) -> Bytes {
        let Some(events) = &mut self.events else { return Bytes::new() };
        match self.ticket.take() {
            Some(ticket) if is_broken => {
                ticket.lose_pod();
                // The blank line ends an event that was passed on in part.
                return format!("\n\n{}", events.format.cut_event()).into();
            }
            Some(ticket) => ticket.end(Ending::Served),
            None => {}
        }
        events.rest()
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
                    if this.events.is_none() {
                        return Poll::Ready(end);
                    }
                    this.conclude(end.is_some())
                }
            };
        }
        Poll::Ready(Some(Ok(Frame::data(bytes))))
    }

    fn size_hint(&self) -> SizeHint {
        self.pod.as_ref().filter(|_| self.events.is_none()).map(Body::size_hint).unwrap_or_default()
    }
}
