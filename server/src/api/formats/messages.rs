//! Anthropic's Messages API.

use serde_json::{Value, json};
use weir_protocol::error::ApiError;

use super::blocks::{Block, Blocks, Change, Kind};
use super::{Api, MakeWriter, Piece, Subject, Writer, named_event, timings};
use crate::answer::{FinishReason, new_id};
use crate::api::fields::{Fields, must_be, unsupported};
use crate::job::Tally;

/// Claude Code begins `system` with such a line. It changes with each request, so it would defeat the prefix cache.
const BILLING_LINE: &str = "x-anthropic-billing-header";

pub struct Messages;

impl Api for Messages {
    fn prompt_field(&self) -> &'static str {
        "messages"
    }

    fn translate(&self, fields: &mut Fields) -> Result<MakeWriter, ApiError> {
        for name in ["container", "mcp_servers", "n", "best_of", "logprobs"] {
            fields.refuse(name, &[json!([])], "Leave it out.")?;
        }
        let mut messages = Vec::from_iter(system(&fields.value("system"))?);
        let theirs: Vec<Value> = fields.take("messages", "a list of messages")?.unwrap_or_default();
        for (index, message) in theirs.iter().enumerate() {
            add_message(&mut messages, message, &format!("messages[{index}]"))?;
        }
        let last = messages.last().unwrap_or(&Value::Null);
        fields.set("continue_final_message", last["role"] == "assistant" && last["tool_calls"].is_null());
        fields.set("messages", messages);
        let stops = fields.value("stop_sequences");
        fields.set("stop", stops);
        translate_tools(fields)?;
        translate_output(fields);
        Ok(Box::new(|subject| Box::new(Message { id: new_id("msg_"), subject, blocks: Blocks::default() })))
    }

    fn error_body(&self, error: &ApiError) -> Value {
        error.anthropic_body()
    }
}

fn system(system: &Value) -> Result<Option<Value>, ApiError> {
    let mut texts = texts(system, "system")?;
    if let Some(first) = texts.first_mut().filter(|first| first.starts_with(BILLING_LINE)) {
        *first = first.split_once('\n').unwrap_or_default().1;
    }
    texts.retain(|text| !text.is_empty());
    Ok((!texts.is_empty()).then(|| json!({"role": "system", "content": texts.join("\n")})))
}

fn texts<'a>(content: &'a Value, field: &str) -> Result<Vec<&'a str>, ApiError> {
    let texts = match content {
        Value::Null => Some(Vec::new()),
        Value::String(text) => Some(vec![text.as_str()]),
        Value::Array(blocks) => blocks.iter().map(|block| block["text"].as_str()).collect(),
        _ => None,
    };
    texts.ok_or_else(|| must_be(field, "a string or a list of text blocks"))
}

/// Each result of a tool becomes a message of its own.
fn add_message(messages: &mut Vec<Value>, message: &Value, field: &str) -> Result<(), ApiError> {
    let role = &message["role"];
    let Some(blocks) = message["content"].as_array() else {
        messages.push(json!({"role": role, "content": message["content"]}));
        return Ok(());
    };
    let (mut parts, mut calls, mut thoughts, mut has_results) = (Vec::new(), Vec::new(), String::new(), false);
    for (index, block) in blocks.iter().enumerate() {
        let field = format!("{field}.content[{index}]");
        match block["type"].as_str() {
            Some("text") => parts.push(json!({"type": "text", "text": block["text"]})),
            Some("thinking") => thoughts += block["thinking"].as_str().unwrap_or_default(),
            // Only the model that wrote it can read it.
            Some("redacted_thinking") => {}
            Some("tool_use") => {
                calls
                    .push(json!({"id": block["id"], "function": {"name": block["name"], "arguments": block["input"]}}));
            }
            Some("tool_result") => {
                let result = texts(&block["content"], &format!("{field}.content"))?.join("\n");
                // No template has a field for it.
                let result = if block["is_error"] == true { format!("Error: {result}") } else { result };
                messages.push(json!({"role": "tool", "tool_call_id": block["tool_use_id"], "content": result}));
                has_results = true;
            }
            _ => return Err(must_be(&format!("{field}.type"), "text, thinking, tool_use or tool_result")),
        }
    }
    if !(has_results && parts.is_empty()) {
        let calls = if calls.is_empty() { Value::Null } else { calls.into() };
        messages.push(json!({"role": role, "content": parts, "reasoning_content": thoughts, "tool_calls": calls}));
    }
    Ok(())
}

fn translate_tools(fields: &mut Fields) -> Result<(), ApiError> {
    let tool = |(index, tool): (usize, &Value)| {
        if !tool["type"].is_null() && tool["type"] != "custom" {
            return Err(unsupported(&format!("tools[{index}].type"), "It has no tools of its own."));
        }
        let function =
            json!({"name": tool["name"], "description": tool["description"], "parameters": tool["input_schema"]});
        Ok(json!({"type": "function", "function": function}))
    };
    let tools: Vec<Value> = fields.take("tools", "a list of tools")?.unwrap_or_default();
    fields.set("tools", tools.iter().enumerate().map(tool).collect::<Result<Value, _>>()?);
    let choice = fields.value("tool_choice");
    let translated = match choice["type"].as_str() {
        _ if choice.is_null() => return Ok(()),
        Some(same @ ("auto" | "none")) => same.into(),
        Some("any") => "required".into(),
        Some("tool") => json!({"function": {"name": choice["name"]}}),
        _ => return Err(must_be("tool_choice.type", "auto, any, tool or none")),
    };
    fields.set("tool_choice", translated);
    fields.set("parallel_tool_calls", choice["disable_parallel_tool_use"] != true);
    Ok(())
}

fn translate_output(fields: &mut Fields) {
    let config = fields.value("output_config");
    let format = if config["format"].is_null() { fields.value("output_format") } else { config["format"].clone() };
    fields.set("response_format", format);
    fields.set("reasoning_effort", config["effort"].clone());
}

struct Message {
    id: String,
    subject: Subject,
    blocks: Blocks,
}

impl Message {
    fn envelope(&self, content: Value, usage: Value) -> Value {
        let mut message = json!({
            "id": self.id, "type": "message", "role": "assistant", "model": self.subject.model, "content": content, "usage": usage,
        });
        (message["stop_reason"], message["stop_sequence"]) = self.stop();
        message
    }

    /// The reason, and the stop sequence.
    fn stop(&self) -> (Value, Value) {
        let reason = match self.blocks.reason {
            None => return (Value::Null, Value::Null),
            // The others are the template's.
            Some(FinishReason::StopString(which)) if which < self.subject.stops.len() => {
                return ("stop_sequence".into(), self.subject.stops[which].as_str().into());
            }
            Some(FinishReason::Stop | FinishReason::StopString(_)) => "end_turn",
            Some(FinishReason::Length) => "max_tokens",
            Some(FinishReason::ToolCalls) => "tool_use",
        };
        (reason.into(), Value::Null)
    }

    fn event(&self, change: Change) -> Value {
        match change {
            Change::Opened(index) => {
                let empty = block(&self.blocks.list[index].kind, "");
                json!({"type": "content_block_start", "index": index, "content_block": empty})
            }
            Change::Grew(index, text) => {
                let delta = match self.blocks.list[index].kind {
                    Kind::Thought => json!({"type": "thinking_delta", "thinking": text}),
                    Kind::Text => json!({"type": "text_delta", "text": text}),
                    Kind::Call { .. } => json!({"type": "input_json_delta", "partial_json": text}),
                };
                json!({"type": "content_block_delta", "index": index, "delta": delta})
            }
            Change::Closed(index) => json!({"type": "content_block_stop", "index": index}),
        }
    }
}

fn block(kind: &Kind, text: &str) -> Value {
    match kind {
        Kind::Thought => json!({"type": "thinking", "thinking": text, "signature": ""}),
        Kind::Text => json!({"type": "text", "text": text}),
        Kind::Call { id, name } => {
            // They are no JSON if `max_tokens` has cut them short.
            let input: Value = serde_json::from_str(text).unwrap_or_else(|_| json!({}));
            json!({"type": "tool_use", "id": id, "name": name, "input": input})
        }
    }
}

/// The cached tokens are beside `input_tokens`, not among them.
fn usage(total: Tally) -> Value {
    json!({
        "input_tokens": total.prompt_tokens - total.cached_tokens,
        "cache_read_input_tokens": total.cached_tokens,
        "output_tokens": total.completion_tokens,
    })
}

impl Writer for Message {
    fn add(&mut self, _: usize, piece: Piece) {
        self.blocks.add(piece);
    }

    fn whole(&mut self, total: Tally) -> Value {
        let content = self.blocks.list.iter().map(|Block { kind, text }| block(kind, text)).collect();
        let mut message = self.envelope(content, usage(total));
        message["timings"] = timings(total);
        message
    }

    fn opening(&mut self) -> String {
        let usage = json!({"input_tokens": self.subject.prompt_tokens, "output_tokens": 0});
        named_event(&json!({"type": "message_start", "message": self.envelope(json!([]), usage)}))
    }

    fn events(&mut self, _: usize, total: Option<Tally>) -> String {
        let changes = std::mem::take(&mut self.blocks.changes);
        let mut events: Vec<_> = changes.into_iter().map(|change| self.event(change)).collect();
        if let Some(total) = total {
            let (reason, sequence) = self.stop();
            let delta = json!({"stop_reason": reason, "stop_sequence": sequence});
            events.push(json!({"type": "message_delta", "delta": delta, "usage": usage(total)}));
            events.push(json!({"type": "message_stop"}));
        }
        events.iter().map(named_event).collect()
    }

    fn error_event(&mut self, error: &ApiError) -> String {
        named_event(&error.anthropic_body())
    }
}
