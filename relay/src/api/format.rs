//! What a proxy must know of an API format. Each default is what most of OpenAI's routes do.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Response};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use weir_protocol::error::ApiError;

use super::answer::{Reading, Usage};
use super::choices;
use super::request::Asked;
use crate::http::body::AnswerBody;
use crate::http::message::error_response_with;

pub trait Format: Sync {
    /// The `request_type` label of its metrics.
    fn label(&self) -> &'static str;

    fn route(&self) -> &'static str;

    /// A route that takes the same request and only counts its tokens.
    fn counting_route(&self) -> Option<&'static str> {
        None
    }

    /// The answer on any other route below its own.
    fn refusal_below_route(&self) -> ApiError {
        ApiError { message: format!("Weir relays no such route below {}.", self.route()), ..ApiError::unknown_route() }
    }

    /// Whether its work is all in reading the request.
    fn is_all_prefill(&self) -> bool {
        false
    }

    /// Whether an engine may refuse a bad request by breaking its stream off, as if it had died.
    fn may_break_to_refuse(&self) -> bool {
        false
    }

    /// Checks a request's body. No error quotes it.
    fn read_request<'a>(&self, _headers: &HeaderMap, body: &'a [u8]) -> Result<Asked<'a>, ApiError> {
        Ok(Asked::of_json(body)?.0)
    }

    /// Says what the body is. `curl -d` calls it a form, and vLLM and SGLang refuse that.
    fn label_body(&self, headers: &mut HeaderMap) {
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    }

    /// Reads a whole answer, or the data of one event. Text of another form reads as empty: the client still gets it.
    fn read_answer<'a>(&self, text: &'a str) -> Reading<'a> {
        choices::read(text)
    }

    fn read_usage(&self, usage: &RawValue) -> Option<Usage> {
        choices::usage(usage)
    }

    /// Whether these whole events hold a stream's last. It parses nothing, since it is asked for every token.
    fn ends_stream(&self, events: &[u8]) -> bool {
        events.trim_ascii_end().ends_with(b"[DONE]")
    }

    /// An object with the error under `error`.
    fn error_body(&self, error: &ApiError) -> Value {
        error.body()
    }

    /// Such a body as an event that the format's clients raise.
    fn error_event(&self, body: &Value) -> String {
        format!("data: {body}\n\n")
    }
}

impl dyn Format {
    pub fn read<'a>(&self, text: &'a [u8]) -> Reading<'a> {
        // As text, so that each field is not checked for UTF-8 again.
        str::from_utf8(text).map(|text| self.read_answer(text)).unwrap_or_default()
    }

    /// Reads only the `usage`, from a piece of an answer that is too large to hold.
    pub fn read_piece<'a>(&self, piece: &'a [u8]) -> Reading<'a> {
        const KEY: &[u8] = br#""usage""#;
        let usage = memchr::memmem::rfind(piece, KEY).and_then(|start| {
            let value = piece[start + KEY.len()..].trim_ascii_start().strip_prefix(b":")?;
            let raw = <&RawValue>::deserialize(&mut serde_json::Deserializer::from_slice(value)).ok()?;
            Some((self.read_usage(raw)?, raw))
        });
        Reading { usage, ..Reading::default() }
    }

    pub fn error_response(&self, error: &ApiError) -> Response<AnswerBody> {
        error_response_with(error, &self.error_body(error))
    }

    pub fn event_of(&self, error: &ApiError) -> String {
        self.error_event(&self.error_body(error))
    }

    /// The event with which Weir ends a stream that has broken off.
    pub fn cut_event(&self) -> String {
        self.event_of(&ApiError::cut_short())
    }
}
