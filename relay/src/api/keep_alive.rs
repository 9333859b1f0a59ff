//! Keeps a stream's connection from looking idle to load balancers while the request waits.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, Response};
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Frame};
use serde_json::{Value, json};
use tokio::time::{Instant, Sleep, sleep};
use weir_protocol::error::ApiError;

use super::format::Format;
use crate::http::body::AnswerBody;
use crate::http::message::{forbid_buffering, is_stream};
use crate::http::whole::MAX_BUFFER_BYTES;

/// Until then, an error can still have its own status.
const LONGEST_SILENCE: Duration = Duration::from_secs(12);
/// A comment follows each such period with no output, so a token need not move the timer.
const PERIOD: Duration = Duration::from_secs(LONGEST_SILENCE.as_secs() / 2);
const COMMENT: &[u8] = b": keep-alive\n\n";

type Coming<T> = Pin<Box<dyn Future<Output = T> + Send>>;
pub type Answer = Result<Response<AnswerBody>, ApiError>;

/// For a streamed request. If its answer is slow to come, this begins the stream without it.
pub async fn keep_alive(format: &'static dyn Format, mut answer: Coming<Answer>) -> Answer {
    let mut timer = Box::pin(sleep(LONGEST_SILENCE));
    let early = tokio::select! {
        biased;
        answer = &mut answer => Some(answer?),
        () = &mut timer => None,
    };
    let response = match early {
        Some(response) if !is_stream(&response) => return Ok(response),
        Some(response) => response.map(Source::Flowing),
        None => {
            let mut response = Response::new(Source::Awaited(Box::pin(as_events(format, answer))));
            response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
            response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
            forbid_buffering(response.headers_mut());
            response
        }
    };
    if !timer.is_elapsed() {
        timer.as_mut().reset(Instant::now() + PERIOD);
    }
    Ok(response
        .map(|source| AnswerBody::flowing(KeptAlive { source, timer, has_sent: false, is_between_events: true })))
}

/// The answer's own events, or its error as an event that the format's clients raise.
async fn as_events(format: &'static dyn Format, answer: Coming<Answer>) -> AnswerBody {
    let response = match answer.await {
        Ok(response) if is_stream(&response) => return response.into_body(),
        Ok(response) => response,
        Err(error) => return AnswerBody::whole(format.event_of(&error)),
    };
    let status = response.status();
    let body = Limited::new(response.into_body(), MAX_BUFFER_BYTES).collect().await.ok();
    let body: Value = body.and_then(|body| serde_json::from_slice(&body.to_bytes()).ok()).unwrap_or_default();
    // SGLang puts the fields of an error at the top.
    let event = match [&body["error"], &body].into_iter().find(|error| error["message"].is_string()) {
        Some(error) => format.error_event(&json!({"error": error})),
        None => format.event_of(&ApiError::new(
            502,
            "engine_failed",
            format!("The engine answered {status}, with no stream."),
        )),
    };
    AnswerBody::whole(event)
}

enum Source {
    Awaited(Coming<AnswerBody>),
    Flowing(AnswerBody),
}

struct KeptAlive {
    source: Source,
    timer: Pin<Box<Sleep>>,
    /// Since the timer last ran out.
    has_sent: bool,
    /// False within an event so long that it is passed on in pieces.
    is_between_events: bool,
}

impl KeptAlive {
    fn poll_source(&mut self, context: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        loop {
            match &mut self.source {
                Source::Awaited(body) => self.source = Source::Flowing(ready!(body.as_mut().poll(context))),
                Source::Flowing(body) => return Pin::new(body).poll_frame(context),
            }
        }
    }
}

impl Body for KeptAlive {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        if let Poll::Ready(frame) = self.poll_source(context) {
            if let Some(Ok(frame)) = &frame
                && let Some(bytes) = frame.data_ref()
            {
                self.has_sent = true;
                self.is_between_events = bytes.ends_with(b"\n\n") || bytes.ends_with(b"\n\r\n");
            }
            return Poll::Ready(frame);
        }
        loop {
            ready!(self.timer.as_mut().poll(context));
            self.timer.as_mut().reset(Instant::now() + PERIOD);
            let was_silent = !std::mem::take(&mut self.has_sent);
            if was_silent && self.is_between_events {
                return Poll::Ready(Some(Ok(Frame::data(Bytes::from_static(COMMENT)))));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::formats::chat::Chat;

    /// The status, and each piece of the body with the second at which it came.
    async fn received(seconds: u64, answer: Answer) -> Result<(u16, Vec<(u64, String)>), ApiError> {
        let start = Instant::now();
        let late = async move {
            sleep(Duration::from_secs(seconds)).await;
            answer
        };
        let (head, mut body) = keep_alive(&Chat, Box::pin(late)).await?.into_parts();
        let mut pieces = Vec::new();
        while let Some(frame) = body.frame().await {
            let text = String::from_utf8(frame.unwrap().into_data().unwrap().into()).unwrap();
            pieces.push((start.elapsed().as_secs(), text));
        }
        Ok((head.status.as_u16(), pieces))
    }

    fn answer(status: u16, content_type: &str, body: &'static str) -> Answer {
        Ok(Response::builder().status(status).header(CONTENT_TYPE, content_type).body(AnswerBody::whole(body)).unwrap())
    }

    #[tokio::test(start_paused = true)]
    async fn a_stream_that_waits_gets_comments_and_then_its_events() {
        let (status, pieces) = received(25, answer(200, "text/event-stream", "data: 1\n\n")).await.unwrap();
        let comment = |second| (second, ": keep-alive\n\n".to_owned());
        assert_eq!((status, pieces), (200, vec![comment(12), comment(18), comment(24), (25, "data: 1\n\n".into())]));
    }

    #[tokio::test(start_paused = true)]
    async fn an_early_error_keeps_its_status_and_a_late_one_is_an_event() {
        assert_eq!(received(11, Err(ApiError::queue_full())).await, Err(ApiError::queue_full()));
        assert_eq!(received(11, answer(400, "text/plain", "no")).await, Ok((400, vec![(11, "no".into())])));
        for (late, expected) in [
            (Err(ApiError::queue_full()), "queue_full"),
            (answer(400, "application/json", "{\n\"error\": {\"message\": \"too long\"}}"), "too long"),
            (answer(400, "application/json", r#"{"message": "too long"}"#), "too long"),
            (answer(500, "text/html", "<html>"), "answered 500"),
        ] {
            let (_, pieces) = received(13, late).await.unwrap();
            let event: Value = serde_json::from_str(pieces[1].1.strip_prefix("data: ").unwrap()).unwrap();
            assert!(event["error"]["message"].is_string() && pieces[1].1.contains(expected), "{event}");
            assert_eq!(pieces[1].1.matches('\n').count(), 2);
        }
    }
}
