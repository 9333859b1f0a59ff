//! Validates a request. Unknown fields are ignored; a known one that cannot be honoured is refused by name.

use std::fmt::Display;
use std::ops::RangeInclusive;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use weir_protocol::error::ApiError;

use crate::job::Sampling;
use crate::llama::Prompt;
use crate::template::Message;

const MAX_STOPS: usize = 64;
const MAX_STOP_BYTES: usize = 1024;
/// OpenAI's default on the text route. A chat runs to the end of the context.
const DEFAULT_TEXT_TOKENS: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Chat,
    Text,
}

#[derive(Debug)]
pub struct Request {
    pub prompt: Prompt,
    pub max_tokens: u32,
    pub stop: Vec<String>,
    pub sampling: Sampling,
    pub stream: bool,
    pub include_usage: bool,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Texts {
    One(String),
    Many(Vec<String>),
}

impl From<Texts> for Vec<String> {
    fn from(texts: Texts) -> Self {
        match texts {
            Texts::One(text) => vec![text],
            Texts::Many(texts) => texts,
        }
    }
}

#[derive(Deserialize)]
struct StreamOptions {
    include_usage: Option<bool>,
}

struct Fields(Map<String, Value>);

impl Fields {
    /// `null` is the same as leaving the field out.
    fn take<T: DeserializeOwned>(&mut self, name: &str, expected: impl Display) -> Result<Option<T>, ApiError> {
        serde_json::from_value(self.0.remove(name).unwrap_or_default()).map_err(|_| must_be(name, expected))
    }

    fn number<T: DeserializeOwned + PartialOrd + Display>(
        &mut self,
        name: &str,
        range: RangeInclusive<T>,
    ) -> Result<Option<T>, ApiError> {
        let expected = format!("a number from {} to {}", range.start(), range.end());
        match self.take(name, &expected)? {
            Some(number) if !range.contains(&number) => Err(must_be(name, expected)),
            number => Ok(number),
        }
    }

    fn flag(&mut self, name: &str) -> Result<bool, ApiError> {
        Ok(self.take(name, "true or false")?.unwrap_or(false))
    }
}

fn must_be(name: &str, expected: impl Display) -> ApiError {
    ApiError::invalid_field(name, format_args!("must be {expected}."))
}

pub fn parse(route: Route, body: &[u8]) -> Result<Request, ApiError> {
    let mut fields = match serde_json::from_slice(body) {
        Ok(Value::Object(fields)) => Fields(fields),
        Ok(_) => return Err(ApiError::invalid("The request body must be a JSON object.")),
        Err(error) => return Err(ApiError::invalid(format!("The request body is not valid JSON: {error}."))),
    };
    refuse_unsupported(&fields.0)?;
    let (prompt, default_max_tokens) = match route {
        Route::Chat => (Prompt::Conversation(messages(&mut fields)?), u32::MAX),
        Route::Text => (Prompt::Text(text_prompt(&mut fields)?), DEFAULT_TEXT_TOKENS),
    };
    let max_tokens =
        fields.number("max_completion_tokens", 1..=u32::MAX)?.or(fields.number("max_tokens", 1..=u32::MAX)?);
    let options: Option<StreamOptions> =
        fields.take("stream_options", "an object such as {\"include_usage\": true}")?;
    Ok(Request {
        prompt,
        max_tokens: max_tokens.unwrap_or(default_max_tokens),
        stop: stop(&mut fields)?,
        sampling: sampling(&mut fields)?,
        stream: fields.flag("stream")?,
        include_usage: options.and_then(|options| options.include_usage).unwrap_or(false),
    })
}

/// Clients often send these with a value that changes nothing, which is fine.
fn refuse_unsupported(fields: &Map<String, Value>) -> Result<(), ApiError> {
    let harmless = [
        ("n", json!([1])),
        ("best_of", json!([1])),
        ("echo", json!([false])),
        ("suffix", json!([""])),
        ("logprobs", json!([false])),
        ("top_logprobs", json!([0])),
        ("logit_bias", json!([{}])),
        ("tools", json!([[]])),
        ("functions", json!([[]])),
        ("tool_choice", json!(["none", "auto"])),
        ("response_format", json!([{"type": "text"}])),
    ];
    for (name, allowed) in harmless {
        let is_allowed =
            |value: &Value| value.is_null() || allowed.as_array().is_some_and(|allowed| allowed.contains(value));
        if !fields.get(name).is_none_or(is_allowed) {
            return Err(ApiError::invalid_field(name, "is not supported by this engine. Leave it out."));
        }
    }
    Ok(())
}

fn messages(fields: &mut Fields) -> Result<Vec<Message>, ApiError> {
    const EXPECTED: &str = "a list of at least one message";
    let messages = fields.take::<Vec<Value>>("messages", EXPECTED)?.filter(|messages| !messages.is_empty());
    let messages = messages.ok_or_else(|| must_be("messages", EXPECTED))?;
    messages.iter().enumerate().map(|(index, value)| message(index, value)).collect()
}

fn message(index: usize, message: &Value) -> Result<Message, ApiError> {
    let role = match message["role"].as_str() {
        Some("system" | "developer") => "system",
        Some("user") => "user",
        Some("assistant") => "assistant",
        _ => return Err(must_be(&format!("messages[{index}].role"), "system, developer, user or assistant")),
    };
    let content = match &message["content"] {
        Value::String(text) => Some(text.clone()),
        Value::Array(parts) => {
            let texts = parts.iter().map(|part| part["text"].as_str().filter(|_| part["type"] == "text"));
            texts.collect::<Option<Vec<_>>>().map(|texts| texts.join("\n"))
        }
        _ => None,
    };
    let content =
        content.ok_or_else(|| must_be(&format!("messages[{index}].content"), "a string or a list of text parts"))?;
    Ok(Message { role, content })
}

fn text_prompt(fields: &mut Fields) -> Result<String, ApiError> {
    const EXPECTED: &str = "one string";
    let texts = fields.take::<Texts>("prompt", EXPECTED)?.map(Vec::from).unwrap_or_default();
    let [text] = texts.try_into().map_err(|_| must_be("prompt", EXPECTED))?;
    Ok(text)
}

fn stop(fields: &mut Fields) -> Result<Vec<String>, ApiError> {
    let expected = format!("at most {MAX_STOPS} strings of at most {MAX_STOP_BYTES} bytes");
    let mut stops = fields.take::<Texts>("stop", &expected)?.map(Vec::from).unwrap_or_default();
    if stops.len() > MAX_STOPS || stops.iter().any(|stop| stop.len() > MAX_STOP_BYTES) {
        return Err(must_be("stop", expected));
    }
    stops.retain(|stop| !stop.is_empty());
    Ok(stops)
}

fn sampling(fields: &mut Fields) -> Result<Sampling, ApiError> {
    let seed: Option<i64> = fields.take("seed", "a whole number")?;
    Ok(Sampling {
        temperature: fields.number("temperature", 0.0..=2.0)?.unwrap_or(1.0),
        top_p: fields.number("top_p", 0.0..=1.0)?.unwrap_or(1.0),
        top_k: fields.number("top_k", -1..=i32::MAX)?.unwrap_or(0).max(0),
        min_p: fields.number("min_p", 0.0..=1.0)?.unwrap_or(0.0),
        frequency_penalty: fields.number("frequency_penalty", -2.0..=2.0)?.unwrap_or(0.0),
        presence_penalty: fields.number("presence_penalty", -2.0..=2.0)?.unwrap_or(0.0),
        // llama.cpp takes u32::MAX to mean a random seed.
        seed: seed.map_or_else(|| fastrand::u32(..), |seed| seed.rem_euclid(u32::MAX.into()) as u32),
        ignore_eos: fields.flag("ignore_eos")?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chat_with(extra: &Value) -> Result<Request, ApiError> {
        let mut body = json!({"messages": [{"role": "user", "content": "Hi"}]});
        body.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        parse(Route::Chat, body.to_string().as_bytes())
    }

    #[test]
    fn nulls_defaults_and_unknown_fields_change_nothing() {
        let extra = json!({"n": 1, "tools": [], "stop": "", "temperature": null, "max_tokens": null, "novel": 1});
        let request = chat_with(&extra).unwrap();
        assert_eq!((request.max_tokens, request.sampling.temperature, request.stop.len()), (u32::MAX, 1.0, 0));
    }

    #[test]
    fn content_may_come_as_text_parts() {
        let parts = json!([{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]);
        let request = chat_with(&json!({"messages": [{"role": "developer", "content": parts}]})).unwrap();
        assert_eq!(request.prompt, Prompt::Conversation(vec![Message { role: "system", content: "a\nb".into() }]));
    }

    #[test]
    fn a_refusal_names_the_field() {
        for (extra, param) in [
            (json!({"messages": []}), "messages"),
            (json!({"messages": ["Hi"]}), "messages[0].role"),
            (json!({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}), "messages[0].content"),
            (json!({"max_tokens": 0}), "max_tokens"),
            (json!({"temperature": "hot"}), "temperature"),
            (json!({"top_p": 1.5}), "top_p"),
            (json!({"stop": vec!["a"; 65]}), "stop"),
            (json!({"n": 2}), "n"),
            (json!({"response_format": {"type": "json_object"}}), "response_format"),
        ] {
            let error = chat_with(&extra).unwrap_err();
            assert_eq!((error.status, error.param.as_deref()), (400, Some(param)));
        }
    }
}
