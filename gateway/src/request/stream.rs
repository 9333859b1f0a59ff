//! A pod's answer on its way to the client. Dropping it closes the pod's connection and frees the slot.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::Response;
use hyper::body::{Body, Frame, SizeHint};
use weir_protocol::offer::{PACE_HEADER, USED_HEADER, Used};
use weir_relay::api::errors::ErrorKind;
use weir_relay::api::events::{EventFilter, find_error};
use weir_relay::api::used;
use weir_relay::http::body::AnswerBody;
use weir_relay::http::message::take_header;
use weir_relay::http::upstream::UpstreamBody;
use weir_relay::http::whole::MAX_BUFFER_BYTES;
use weir_scaler::route::Ending;

use super::attempt::{Answer, Begun};
use super::tab::Tab;
use crate::catalog::queue::Ticket;

/// A request that has a slot.
pub struct Serving {
    pub ticket: Ticket,
    pub tab: Tab,
}

impl Serving {
    fn set_used(&mut self, used: Used) {
        self.tab.set_used(&mut self.ticket, used);
    }

    /// Until the sidecar tells, each piece of a stream counts as a token.
    fn count_piece(&mut self) {
        let used = self.tab.used();
        self.set_used(Used { generated: used.generated.saturating_add(1), ..used });
    }

    fn end(self, ending: Ending) {
        self.tab.trail.ended((ending != Ending::Served).then_some("engine_failed"));
        self.ticket.end(ending);
    }
}

/// The body of a pod's answer.
pub struct Relayed {
    /// `None` once the pod's answer has ended.
    pod: Option<UpstreamBody>,
    /// Read already, and not yet passed on.
    first: Bytes,
    /// For a stream, which is passed on in whole events, so that an error can follow any of them.
    events: Option<EventFilter>,
    /// `None` once the stream has told how it ends.
    serving: Option<Serving>,
    /// The sidecar has told what the stream has used.
    is_told: bool,
}

impl Relayed {
    /// An error has no `serving`, and nobody has read its pace.
    pub fn response(answer: Answer, mut serving: Option<Serving>) -> Response<AnswerBody> {
        let Answer { mut response, stream } = answer;
        if serving.is_none() {
            response.headers_mut().remove(PACE_HEADER);
        }
        let (events, first) = match stream {
            Some(Begun { format, first }) => (Some(EventFilter::with_limit(format, MAX_BUFFER_BYTES)), first),
            None => (None, Bytes::new()),
        };
        // An unstreamed answer has left its slot before its head is sent.
        if let Some(mut serving) = serving.take_if(|_| events.is_none()) {
            if let Some(used) = take_header(response.headers_mut(), USED_HEADER) {
                serving.set_used(used);
            }
            serving.end(Ending::Served);
        }
        response.map(|body| AnswerBody::flowing(Self { pod: Some(body), first, events, serving, is_told: false }))
    }

    fn relay(&mut self, piece: Bytes) -> Bytes {
        let Some(events) = &mut self.events else { return piece };
        let mut whole = events.whole_events(piece);
        match (used::take(&mut whole), &mut self.serving) {
            (Some(used), Some(serving)) => {
                serving.set_used(used);
                self.is_told = true;
            }
            (None, Some(serving)) if !self.is_told && !whole.is_empty() => serving.count_piece(),
            _ => {}
        }
        let format = events.format;
        let ending = match find_error(format, &whole) {
            Some(ErrorKind::Invalid) => Ending::Served,
            Some(_) if whole.ends_with(format.cut_event().as_bytes()) => Ending::Cut,
            Some(ErrorKind::Full | ErrorKind::Failed) => Ending::Erred,
            None if format.ends_stream(&whole) => Ending::Served,
            None => return whole,
        };
        // Before the client sees the end, so that its next request never finds this one still in the slot.
        if let Some(serving) = self.serving.take() {
            serving.end(ending);
        }
        whole
    }

    /// The last bytes of a stream whose pod has no more.
    fn conclude(&mut self, is_broken: bool) -> Bytes {
        let Some(events) = &mut self.events else { return Bytes::new() };
        match self.serving.take() {
            Some(Serving { ticket, tab }) if is_broken => {
                tab.trail.ended(Some("engine_failed"));
                ticket.lose_pod();
                // The blank line ends an event that was passed on in part.
                return format!("\n\n{}", events.format.cut_event()).into();
            }
            Some(serving) => serving.end(Ending::Served),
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
