//! OpenAI's Responses API, in its stateless form.

use serde_json::{Value, json};
use weir_protocol::error::ApiError;

use super::blocks::{Block, Blocks, Change, Kind};
use super::{Api, MakeWriter, Piece, Writer, named_event, seconds_since_1970, timings};
use crate::answer::{FinishReason, new_id};
use crate::api::fields::{Fields, must_be, unsupported};
use crate::chat::text_of;
use crate::job::Tally;

/// The fields of a request that its response repeats.
const REPEATED: [&str; 10] = [
    "instructions",
    "max_output_tokens",
    "metadata",
    "parallel_tool_calls",
    "reasoning",
    "temperature",
    "text",
    "tool_choice",
    "tools",
    "top_p",
];

pub struct Responses;

impl Api for Responses {
    fn prompt_field(&self) -> &'static str {
        "input"
    }

    fn translate(&self, fields: &mut Fields) -> Result<MakeWriter, ApiError> {
        for name in ["previous_response_id", "conversation", "background", "prompt"] {
            fields.refuse(
                name,
                &[json!(false), json!("")],
                "It stores nothing. Send the whole conversation in `input`.",
            )?;
        }
        for name in ["n", "best_of", "logprobs", "top_logprobs"] {
            fields.refuse(name, &[json!(0)], "Use /v1/chat/completions.")?;
        }
        if fields
            .value("include")
            .as_array()
            .is_some_and(|names| names.contains(&json!("message.output_text.logprobs")))
        {
            return Err(unsupported("include", "For log probabilities, use /v1/chat/completions."));
        }
        let mut envelope = json!({
            "id": new_id("resp_"), "object": "response", "created_at": seconds_since_1970(), "status": "in_progress", "output": [],
            "error": null, "incomplete_details": null, "parallel_tool_calls": true, "tool_choice": "auto", "tools": [], "store": false,
        });
        for name in REPEATED.into_iter().filter(|name| fields.has(name)) {
            envelope[name] = fields.peek(name).clone();
        }

        let messages = messages(fields)?;
        fields.set("messages", messages);
        translate_tools(fields)?;
        if let Some(limit) = fields.limit("max_output_tokens")? {
            fields.set("max_tokens", limit);
        }
        let mut text = fields.take::<serde_json::Map<_, _>>("text", "an object")?.unwrap_or_default();
        fields.set("response_format", text.remove("format"));
        fields.set("verbosity", text.remove("verbosity"));
        Ok(Box::new(|subject| {
            envelope["model"] = subject.model.into();
            Box::new(Response { envelope, item_id: new_id(""), blocks: Blocks::default(), sequence_number: 0 })
        }))
    }
}

fn messages(fields: &mut Fields) -> Result<Vec<Value>, ApiError> {
    let instructions = fields.take::<String>("instructions", "a string")?.filter(|text| !text.is_empty());
    let mut messages = Vec::from_iter(instructions.map(|text| json!({"role": "system", "content": text})));
    match fields.value("input") {
        text @ Value::String(_) => messages.push(json!({"role": "user", "content": text})),
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                add_item(&mut messages, item, &format!("input[{index}]"))?;
            }
        }
        _ => return Err(must_be("input", "a string or a list of at least one item")),
    }
    Ok(messages)
}

/// The thoughts, the text and the calls of one turn are items apart, and make one message.
fn add_item(messages: &mut Vec<Value>, item: &Value, field: &str) -> Result<(), ApiError> {
    let wrong = |name: &str, expected: &str| must_be(&format!("{field}.{name}"), expected);
    let text = |name: &str| content(&item[name]).ok_or_else(|| wrong(name, "a string or a list of text parts"));
    let string = |name: &str| item[name].as_str().ok_or_else(|| wrong(name, "a string"));
    match (item["type"].as_str().unwrap_or("message"), item["role"].as_str()) {
        ("message", Some("assistant")) => assistant_turn(messages, &["content"])["content"] = text("content")?,
        ("message", Some(role @ ("user" | "system" | "developer"))) => {
            messages.push(json!({"role": role, "content": text("content")?}))
        }
        ("message", _) => return Err(wrong("role", "system, developer, user or assistant")),
        ("reasoning", _) => {
            let thoughts = [&item["content"], &item["summary"]].map(text_of).into_iter().find(|text| !text.is_empty());
            if let Some(thoughts) = thoughts {
                assistant_turn(messages, &["reasoning_content", "content", "tool_calls"])["reasoning_content"] =
                    thoughts.into();
            }
        }
        ("function_call", _) => {
            let call = json!({"id": item["call_id"], "function": {"name": string("name")?, "arguments": string("arguments")?}});
            match &mut assistant_turn(messages, &[])["tool_calls"] {
                Value::Array(calls) => calls.push(call),
                none => *none = json!([call]),
            }
        }
        ("function_call_output", _) => {
            messages.push(
                json!({"role": "tool", "tool_call_id": string("call_id")?, "content": text_of(&text("output")?)}),
            );
        }
        _ => return Err(wrong("type", "message, reasoning, function_call or function_call_output")),
    }
    Ok(())
}

/// The last message if it is the assistant's and has none of the fields `unset`, or else a new one.
fn assistant_turn<'a>(messages: &'a mut Vec<Value>, unset: &[&str]) -> &'a mut Value {
    let goes_on = |last: &Value| last["role"] == "assistant" && unset.iter().all(|name| last[name].is_null());
    if !messages.last().is_some_and(goes_on) {
        messages.push(json!({"role": "assistant"}));
    }
    let last = messages.len() - 1;
    &mut messages[last]
}

fn content(content: &Value) -> Option<Value> {
    let part =
        |part: &Value| Some(json!({"type": "text", "text": part["text"].as_str().or(part["refusal"].as_str())?}));
    match content {
        Value::String(_) => Some(content.clone()),
        other => other.as_array()?.iter().map(part).collect(),
    }
}

fn translate_tools(fields: &mut Fields) -> Result<(), ApiError> {
    let tools: Vec<Value> = fields.take("tools", "a list of functions")?.unwrap_or_default();
    fields.set("tools", tools.iter().map(|tool| json!({"type": tool["type"], "function": tool})).collect::<Value>());
    if fields.peek("tool_choice")["type"] == "function" {
        let function = fields.value("tool_choice");
        fields.set("tool_choice", json!({"function": function}));
    }
    Ok(())
}

struct Response {
    envelope: Value,
    /// What the ids of its items share.
    item_id: String,
    blocks: Blocks,
    sequence_number: usize,
}

impl Response {
    fn item_id(&self, index: usize) -> String {
        let prefix = match self.blocks.list[index].kind {
            Kind::Thought => "rs",
            Kind::Text => "msg",
            Kind::Call { .. } => "fc",
        };
        format!("{prefix}_{}{index}", self.item_id)
    }

    fn item(&self, index: usize, is_done: bool) -> Value {
        let Block { kind, text } = &self.blocks.list[index];
        let is_cut = index + 1 == self.blocks.list.len() && self.blocks.reason == Some(FinishReason::Length);
        let status = match (is_done, is_cut) {
            (false, _) => "in_progress",
            (true, true) => "incomplete",
            (true, false) => "completed",
        };
        let (id, text) = (self.item_id(index), if is_done { text.as_str() } else { "" });
        let content = Vec::from_iter(part(kind, text).filter(|_| is_done));
        match kind {
            Kind::Thought => {
                json!({"id": id, "type": "reasoning", "status": status, "summary": [], "content": content})
            }
            Kind::Text => {
                json!({"id": id, "type": "message", "status": status, "role": "assistant", "content": content})
            }
            Kind::Call { id: call_id, name } => {
                json!({"id": id, "type": "function_call", "status": status, "call_id": call_id, "name": name, "arguments": text})
            }
        }
    }

    /// Each is the end of an event's type, and its own fields.
    fn events_of(&self, change: Change) -> (usize, Vec<(String, Value)>) {
        let (Change::Opened(index) | Change::Grew(index, _) | Change::Closed(index)) = change;
        let Block { kind, text } = &self.blocks.list[index];
        let (stem, whole) = match kind {
            Kind::Thought => ("reasoning_text", json!({"text": text})),
            Kind::Text => ("output_text", json!({"text": text, "logprobs": []})),
            Kind::Call { name, .. } => ("function_call_arguments", json!({"name": name, "arguments": text})),
        };
        let mut events = Vec::new();
        match change {
            Change::Opened(_) => {
                events.push(("output_item.added".into(), json!({"item": self.item(index, false)})));
                events.extend(part(kind, "").map(|part| ("content_part.added".into(), json!({"part": part}))));
            }
            Change::Grew(_, more) => events.push((format!("{stem}.delta"), json!({"delta": more, "logprobs": []}))),
            Change::Closed(_) => {
                events.push((format!("{stem}.done"), whole));
                events.extend(part(kind, text).map(|part| ("content_part.done".into(), json!({"part": part}))));
                events.push(("output_item.done".into(), json!({"item": self.item(index, true)})));
            }
        }
        (index, events)
    }

    fn event(&mut self, kind: &str, mut event: Value) -> String {
        event["type"] = kind.into();
        event["sequence_number"] = self.sequence_number.into();
        self.sequence_number += 1;
        named_event(&event)
    }
}

/// A call has none.
fn part(kind: &Kind, text: &str) -> Option<Value> {
    match kind {
        Kind::Thought => Some(json!({"type": "reasoning_text", "text": text})),
        Kind::Text => Some(json!({"type": "output_text", "text": text, "annotations": [], "logprobs": []})),
        Kind::Call { .. } => None,
    }
}

impl Writer for Response {
    fn add(&mut self, _: usize, piece: Piece) {
        self.blocks.add(piece);
    }

    fn whole(&mut self, total: Tally) -> Value {
        let mut response = self.envelope.take();
        response["output"] = (0..self.blocks.list.len()).map(|index| self.item(index, true)).collect();
        response["status"] = "completed".into();
        if self.blocks.reason == Some(FinishReason::Length) {
            response["status"] = "incomplete".into();
            response["incomplete_details"] = json!({"reason": "max_output_tokens"});
        }
        response["usage"] = json!({
            "input_tokens": total.prompt_tokens,
            "input_tokens_details": {"cached_tokens": total.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": total.completion_tokens,
            "output_tokens_details": {"reasoning_tokens": total.thought_tokens},
            "total_tokens": total.prompt_tokens + total.completion_tokens,
        });
        response["timings"] = timings(total);
        response
    }

    fn opening(&mut self) -> String {
        ["response.created", "response.in_progress"]
            .map(|kind| self.event(kind, json!({"response": self.envelope})))
            .concat()
    }

    fn events(&mut self, _: usize, total: Option<Tally>) -> String {
        let mut written = String::new();
        for change in std::mem::take(&mut self.blocks.changes) {
            let (index, events) = self.events_of(change);
            for (kind, mut event) in events {
                event["item_id"] = self.item_id(index).into();
                event["output_index"] = index.into();
                event["content_index"] = 0.into();
                written += &self.event(&format!("response.{kind}"), event);
            }
        }
        if let Some(total) = total {
            let response = self.whole(total);
            let kind = format!("response.{}", response["status"].as_str().unwrap_or_default());
            written += &self.event(&kind, json!({"response": response}));
        }
        written
    }

    /// The API has the fields at the top, but OpenAI's own clients raise only for `error`.
    fn error_event(&mut self, error: &ApiError) -> String {
        let fields =
            json!({"code": error.code, "message": error.message, "param": error.param, "error": error.body()["error"]});
        self.event("error", fields)
    }
}
