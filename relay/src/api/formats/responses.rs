//! OpenAI's Responses API, in its stateless form.

use http::HeaderMap;
use memchr::memmem;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use weir_protocol::error::ApiError;

use crate::api::answer::{Outcome, Reading, Usage};
use crate::api::errors::ErrorKind;
use crate::api::format::Format;
use crate::api::request::Asked;

/// An engine would keep responses in its own memory, and the next request may go to another.
const NO_STORE: &str = "Weir stores no responses. Send the whole conversation in `input`, and wait for the answer.";

pub struct Responses;

/// A response, or an event that may hold one.
#[derive(Deserialize)]
struct Fields<'a> {
    #[serde(rename = "type")]
    kind: Option<&'a str>,
    #[serde(borrow)]
    response: Option<Box<Fields<'a>>>,
    id: Option<&'a str>,
    status: Option<&'a str>,
    #[serde(borrow)]
    incomplete_details: Option<Incomplete<'a>>,
    #[serde(borrow)]
    usage: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
    #[serde(borrow)]
    output: Option<Vec<Item<'a>>>,
}

#[derive(Deserialize)]
struct Item<'a> {
    #[serde(rename = "type")]
    kind: Option<&'a str>,
}

#[derive(Deserialize)]
struct Incomplete<'a> {
    reason: Option<&'a str>,
}

#[derive(Deserialize)]
struct Counts {
    input_tokens: u32,
    output_tokens: u32,
    input_tokens_details: Option<InputDetails>,
}

#[derive(Deserialize)]
struct InputDetails {
    cached_tokens: Option<u32>,
}

impl Format for Responses {
    fn label(&self) -> &'static str {
        "response"
    }

    fn route(&self) -> &'static str {
        "/v1/responses"
    }

    fn refusal_below_route(&self) -> ApiError {
        ApiError::new(404, "no_response_store", "Weir stores no responses, and relays no route below /v1/responses.")
    }

    /// vLLM checks schemas and sampling parameters after `response.created`, and has no event for what it finds.
    fn may_break_to_refuse(&self) -> bool {
        true
    }

    fn read_request<'a>(&self, _: &HeaderMap, body: &'a [u8]) -> Result<Asked<'a>, ApiError> {
        let (asked, fields) = Asked::of_json(body)?;
        let is_set = |name: &&str| fields.text(name).is_some_and(|value| !matches!(value, "false" | r#""""#));
        if let Some(name) = ["previous_response_id", "conversation", "background"].into_iter().find(is_set) {
            return Err(ApiError::invalid_field(name, format_args!("needs a store. {NO_STORE}")));
        }
        Ok(Asked { prefix: ["instructions", "tools", "input"].map(|name| fields.text(name)), ..asked })
    }

    fn read_answer<'a>(&self, text: &'a str) -> Reading<'a> {
        let Ok(fields) = serde_json::from_str::<Fields<'_>>(text) else { return Reading::default() };
        match fields.kind {
            Some(kind) if kind.ends_with(".delta") => return Reading { outputs: 1, ..Reading::default() },
            Some("error") => return Reading::of_error(ErrorKind::of_event(fields.error.map_or(text, RawValue::get))),
            _ => {}
        }
        let is_last = matches!(fields.kind, Some("response.completed" | "response.incomplete" | "response.failed"));
        let response = fields.response.as_deref().unwrap_or(&fields);
        let reason = response.incomplete_details.as_ref().and_then(|details| details.reason);
        let calls_tool = response.output.iter().flatten().any(|item| item.kind == Some("function_call"));
        let outcome = match response.status {
            _ if response.error.is_some() => Some(Outcome::Error),
            Some("failed") => Some(Outcome::Error),
            Some("incomplete") if reason == Some("content_filter") => Some(Outcome::ContentFilter),
            Some("incomplete") => Some(Outcome::Length),
            Some("completed") if calls_tool => Some(Outcome::ToolCalls),
            _ => is_last.then_some(Outcome::Stop),
        };
        let error_kind = || response.error.map_or(ErrorKind::Failed, |error| ErrorKind::of_event(error.get()));
        Reading {
            id: response.id,
            outcome,
            error: (outcome == Some(Outcome::Error)).then(error_kind),
            usage: response.usage.and_then(|raw| Some((self.read_usage(raw)?, raw))),
            is_last,
            ..Reading::default()
        }
    }

    fn read_usage(&self, usage: &RawValue) -> Option<Usage> {
        let counts: Counts = serde_json::from_str(usage.get()).ok()?;
        let cached_tokens = counts.input_tokens_details.and_then(|details| details.cached_tokens).unwrap_or(0);
        Some(Usage { prompt_tokens: counts.input_tokens, cached_tokens, generated_tokens: counts.output_tokens })
    }

    fn ends_stream(&self, events: &[u8]) -> bool {
        // Within an answer's text, the quotes would be escaped.
        [r#""response.completed""#, r#""response.incomplete""#]
            .iter()
            .any(|kind| memmem::find(events, kind.as_bytes()).is_some())
    }

    /// The API has the fields at the top, but OpenAI's own clients raise only for `error`.
    fn error_event(&self, body: &Value) -> String {
        let error = &body["error"];
        let event = json!({
            "type": "error", "code": error["code"], "message": error["message"], "param": error["param"],
            "sequence_number": 0, "error": error,
        });
        format!("event: error\ndata: {event}\n\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_response_with_a_function_call_ends_as_tool_calls() {
        let whole = r#"{"status":"completed","output":[{"type":"reasoning"},{"type":"function_call"}]}"#;
        for text in [whole, &format!(r#"{{"type":"response.completed","response":{whole}}}"#)] {
            assert_eq!(Responses.read_answer(text).outcome, Some(Outcome::ToolCalls), "{text}");
        }
    }

    #[test]
    fn a_failure_is_known_in_each_of_its_forms() {
        for (event, expected) in [
            (r#"{"type":"error","code":"400","message":""}"#, Some(ErrorKind::Invalid)),
            (
                r#"{"type":"response.failed","response":{"status":"failed","error":{"code":"x"}}}"#,
                Some(ErrorKind::Failed),
            ),
            (r#"{"error":{"code":503}}"#, Some(ErrorKind::Full)),
            (r#"{"type":"response.created","response":{"status":"in_progress","error":null}}"#, None),
        ] {
            assert_eq!(Responses.read_answer(event).error, expected, "{event}");
        }
    }
}
