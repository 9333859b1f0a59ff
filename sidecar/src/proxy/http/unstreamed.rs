//! An unstreamed answer. It is held whole if memory allows, which frees its slot at once and lets a gateway retry it.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::Response;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame};
use weir_protocol::error::ApiError;
use weir_protocol::offer::USED_HEADER;
use weir_relay::api::answer::Outcome;
use weir_relay::api::errors::ErrorKind;
use weir_relay::api::json;
use weir_relay::api::request::{UsageForm, with_field};
use weir_relay::http::body::AnswerBody;
use weir_relay::http::memory::Reservation;
use weir_relay::http::message::put_header;
use weir_relay::http::upstream::UpstreamBody;
use weir_relay::http::whole::{MAX_BUFFER_BYTES, Whole};

use super::ticket::Ticket;

/// Engines put `usage` first or last, so this much of each end is kept of an answer that is not held.
const EDGE_BYTES: usize = 4096;

pub async fn meter(
    response: Response<UpstreamBody>,
    usage: UsageForm,
    mut ticket: Ticket,
    mut memory: Reservation,
) -> Result<Response<AnswerBody>, ApiError> {
    let (mut head, mut engine) = response.into_parts();
    if let Some(error) = ErrorKind::of_status(head.status.as_u16()) {
        ticket.fail(error);
        return Ok(Response::from_parts(head, AnswerBody::flowing(engine)));
    }
    let mut held = Vec::new();
    let Ok(is_whole) = hold(&mut engine, &mut held, &mut memory).await else {
        ticket.fail(ErrorKind::Failed);
        return Err(ApiError::cut_short());
    };
    if !is_whole {
        let beginning = memory.attach_to(held.into()).into();
        let body = PassedOn { beginning: Some(beginning), engine, edges: Edges::default(), ticket: Some(ticket) };
        return Ok(Response::from_parts(head, AnswerBody::flowing(body)));
    }
    let reading = ticket.format.read(&held);
    ticket.answered(&reading);
    if let Some((_, counts)) = reading.usage.filter(|_| usage == UsageForm::WithTimings) {
        let span = json::span(&held, counts);
        let timed = ticket.with_timings(counts.get());
        held.splice(span, timed.into_bytes());
    }
    if let Some(used) = ticket.used_for_gateway() {
        put_header(&mut head.headers, USED_HEADER, &used);
    }
    if ticket.is_flex {
        held = with_field(&held, "service_tier", |_| "flex".into()).unwrap_or(held);
    }
    ticket.end(Outcome::Stop);
    Ok(Response::from_parts(head, AnswerBody::whole(memory.attach_to(held.into()))))
}

/// Reads for as long as memory allows, and returns whether that was to the end. A short answer always fits.
async fn hold(engine: &mut UpstreamBody, held: &mut Vec<u8>, memory: &mut Reservation) -> hyper::Result<bool> {
    let mut fits = |bytes: usize| bytes <= MAX_BUFFER_BYTES || memory.grow_to(bytes);
    let declared = usize::try_from(engine.size_hint().lower()).unwrap_or(usize::MAX);
    if !fits(declared) {
        return Ok(false);
    }
    held.reserve_exact(declared);
    while let Some(frame) = engine.frame().await {
        held.extend_from_slice(&frame?.into_data().unwrap_or_default());
        if !fits(held.len()) {
            return Ok(false);
        }
    }
    Ok(true)
}

#[derive(Default)]
struct Edges {
    first: Vec<u8>,
    last: Vec<u8>,
}

impl Edges {
    fn note(&mut self, piece: &[u8]) {
        self.first.extend_from_slice(&piece[..piece.len().min(EDGE_BYTES - self.first.len())]);
        self.last.extend_from_slice(&piece[piece.len().saturating_sub(EDGE_BYTES)..]);
        self.last.drain(..self.last.len().saturating_sub(EDGE_BYTES));
    }
}

/// An answer that goes to its client as it comes, and keeps its slot until then.
struct PassedOn {
    beginning: Option<Whole>,
    engine: UpstreamBody,
    edges: Edges,
    ticket: Option<Ticket>,
}

impl PassedOn {
    fn poll_piece(&mut self, context: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        if let Some(beginning) = &mut self.beginning
            && let Poll::Ready(Some(Ok(frame))) = Pin::new(beginning).poll_frame(context)
        {
            return Poll::Ready(Some(Ok(frame)));
        }
        self.beginning = None;
        Pin::new(&mut self.engine).poll_frame(context)
    }

    fn conclude(&mut self, cleanly: bool) {
        let Some(mut ticket) = self.ticket.take() else { return };
        if !cleanly {
            return ticket.fail(ErrorKind::Failed);
        }
        ticket.answered(&ticket.format.read_piece(&self.edges.first));
        ticket.answered(&ticket.format.read_piece(&self.edges.last));
        ticket.end(Outcome::Stop);
    }
}

impl Body for PassedOn {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let polled = self.poll_piece(context);
        if let Some(ticket) = &self.ticket {
            ticket.set_awaiting_engine(polled.is_pending());
        }
        let frame = ready!(polled);
        match &frame {
            Some(Ok(frame)) => self.edges.note(frame.data_ref().map_or(&[][..], |bytes| bytes)),
            end => self.conclude(end.is_none()),
        }
        Poll::Ready(frame)
    }
}
