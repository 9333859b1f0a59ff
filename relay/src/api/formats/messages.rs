//! Anthropic's Messages API.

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

/// Claude Code begins `system` with such a line. It changes with each request, and engines drop it.
const BILLING_LINE: &str = "\"x-anthropic-billing-header";

pub struct Messages;

/// A message, or an event that may hold one or a change to one.
#[derive(Deserialize)]
struct Fields<'a> {
    #[serde(rename = "type")]
    kind: Option<&'a str>,
    #[serde(borrow)]
    message: Option<Box<Fields<'a>>>,
    #[serde(borrow)]
    delta: Option<Delta<'a>>,
    id: Option<&'a str>,
    stop_reason: Option<&'a str>,
    #[serde(borrow)]
    usage: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Delta<'a> {
    #[serde(borrow, alias = "thinking", alias = "partial_json")]
    text: Option<&'a RawValue>,
    stop_reason: Option<&'a str>,
}

/// The cached tokens are beside `input_tokens`, not among them.
#[derive(Deserialize)]
struct Counts {
    input_tokens: Option<u32>,
    cache_read_input_tokens: Option<u32>,
    cache_creation_input_tokens: Option<u32>,
    output_tokens: Option<u32>,
}

impl Format for Messages {
    fn label(&self) -> &'static str {
        "message"
    }

    fn route(&self) -> &'static str {
        "/v1/messages"
    }

    fn counting_route(&self) -> Option<&'static str> {
        Some("/v1/messages/count_tokens")
    }

    fn read_request<'a>(&self, _: &HeaderMap, body: &'a [u8]) -> Result<Asked<'a>, ApiError> {
        let (asked, fields) = Asked::of_json(body)?;
        let system = fields.text("system").map(after_billing_line);
        Ok(Asked { prefix: [system, fields.text("tools"), fields.text("messages")], ..asked })
    }

    fn read_answer<'a>(&self, text: &'a str) -> Reading<'a> {
        let Ok(fields) = serde_json::from_str::<Fields<'_>>(text) else { return Reading::default() };
        if let Some(error) = fields.error {
            return Reading::of_error(ErrorKind::of_event(error.get()));
        }
        if fields.kind == Some("content_block_delta") {
            let output = fields.delta.and_then(|delta| delta.text).filter(|text| text.get() != r#""""#);
            let lone_text = output.filter(|text| text.get().starts_with('"'));
            return Reading {
                outputs: output.is_some().into(),
                choices: output.iter().len(),
                lone_text,
                ..Reading::default()
            };
        }
        let message = fields.message.as_deref().unwrap_or(&fields);
        let stop_reason = message.stop_reason.or(fields.delta.as_ref().and_then(|delta| delta.stop_reason));
        Reading {
            id: message.id,
            outcome: stop_reason.map(outcome),
            usage: message.usage.and_then(|raw| Some((self.read_usage(raw)?, raw))),
            is_last: fields.kind == Some("message_stop"),
            ..Reading::default()
        }
    }

    fn read_usage(&self, usage: &RawValue) -> Option<Usage> {
        let counts: Counts = serde_json::from_str(usage.get()).ok()?;
        let prompt = [counts.input_tokens, counts.cache_read_input_tokens, counts.cache_creation_input_tokens];
        Some(Usage {
            prompt_tokens: prompt.into_iter().flatten().fold(0, u32::saturating_add),
            cached_tokens: counts.cache_read_input_tokens.unwrap_or(0),
            generated_tokens: counts.output_tokens.unwrap_or(0),
        })
    }

    fn ends_stream(&self, events: &[u8]) -> bool {
        // Within an answer's text, the line break would be escaped.
        memmem::find(events, b"event: message_stop\n").is_some()
    }

    fn error_body(&self, error: &ApiError) -> Value {
        error.anthropic_body()
    }

    /// Anthropic's clients skip an event that has no name.
    fn error_event(&self, body: &Value) -> String {
        format!("event: error\ndata: {}\n\n", json!({"type": "error", "error": body["error"]}))
    }
}

fn outcome(stop_reason: &str) -> Outcome {
    match stop_reason {
        "end_turn" | "stop_sequence" => Outcome::Stop,
        "max_tokens" | "model_context_window_exceeded" => Outcome::Length,
        "tool_use" => Outcome::ToolCalls,
        "refusal" => Outcome::ContentFilter,
        _ => Outcome::Other,
    }
}

/// `system` is JSON text.
fn after_billing_line(system: &str) -> &str {
    let Some((_, line_and_rest)) = system.split_once(BILLING_LINE) else { return system };
    line_and_rest.split_once(['"', '\\']).map_or(system, |(_, rest)| rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_billing_line_is_no_part_of_the_prefix() {
        for system in [r#"[{"type":"text","text":"@"},{"type":"text","text":"Be brief."}]"#, r#""@\nBe brief.""#] {
            let [one, other] =
                ["cch=1;", "cch=2;"].map(|id| system.replace('@', &format!("x-anthropic-billing-header: {id}")));
            assert_eq!(after_billing_line(&one), after_billing_line(&other));
            assert!(after_billing_line(&one).contains("Be brief."));
        }
    }

    #[test]
    fn cached_tokens_are_added_to_the_prompt_which_a_later_event_may_leave_out() {
        let usage = |event| Messages.read_answer(event).usage.map(|(usage, _)| usage);
        let counts = r#"{"input_tokens":5,"cache_read_input_tokens":100,"cache_creation_input_tokens":20}"#;
        let start = format!(r#"{{"type":"message_start","message":{{"usage":{counts}}}}}"#);
        let end = usage(r#"{"type":"message_delta","delta":{},"usage":{"output_tokens":7}}"#).unwrap();
        assert_eq!(end.after(usage(&start)), Usage { prompt_tokens: 125, cached_tokens: 100, generated_tokens: 7 });
    }
}
