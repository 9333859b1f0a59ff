//! Validates a completion request. Unknown fields are ignored; a known one that cannot be honoured is refused by name.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use weir_protocol::error::ApiError;

use super::chat;
use super::fields::{Fields, must_be};
use crate::grammar::Form;
use crate::llama::Input;
use crate::sampling::settings::Sampling;
use crate::vocabulary::{Token, Vocabulary};

const MAX_STOPS: usize = 64;
const MAX_STOP_BYTES: usize = 1024;
const MAX_CHOICES: usize = 128;
const MAX_TOP_LOGPROBS: usize = 20;
/// OpenAI's default on the text route. A chat runs to the end of the context.
const DEFAULT_TEXT_TOKENS: u32 = 16;
/// llama-server's default for `repeat_last_n`.
const REPEAT_WINDOW: i32 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Chat,
    Text,
}

#[derive(Debug)]
pub struct Request {
    pub prompts: Vec<Input>,
    pub max_tokens: u32,
    pub stop: Vec<String>,
    pub sampling: Sampling,
    pub form: Form,
    pub uses_cache: bool,
    pub echo: bool,
    pub delivery: Delivery,
}

/// What the client gets of the choices that are generated.
#[derive(Clone, Copy, Debug)]
pub struct Delivery {
    pub route: Route,
    /// For each prompt, `best_of` are generated and the `n` most likely are sent.
    pub n: usize,
    pub best_of: usize,
    pub logprobs: bool,
    pub stream: bool,
    pub include_usage: bool,
}

#[derive(Deserialize)]
struct StreamOptions {
    include_usage: Option<bool>,
}

pub fn parse(route: Route, mut fields: Fields, vocabulary: &Vocabulary) -> Result<Request, ApiError> {
    let fields = &mut fields;
    let (prompts, mut form, default_max_tokens) = match route {
        Route::Chat => chat::parse(fields).map(|(chat, form)| (vec![Input::Conversation(chat)], form, u32::MAX))?,
        Route::Text => (fields.inputs("prompt", MAX_CHOICES, Input::Text)?, Form::default(), DEFAULT_TEXT_TOKENS),
    };
    form.schema = chat::response_schema(fields)?;
    fields.refuse("suffix", &[json!("")], "Leave it out.")?;
    fields.refuse("tools", &[json!([])], "Use /v1/chat/completions.")?;
    let max_tokens =
        fields.number("max_completion_tokens", 1..=u32::MAX)?.or(fields.number("max_tokens", 1..=u32::MAX)?);
    let mut sampling = sampling(route, fields, vocabulary)?;
    let delivery = delivery(route, fields, prompts.len(), sampling.top_logprobs.is_some())?;
    if delivery.best_of > delivery.n {
        sampling.top_logprobs.get_or_insert(0);
    }
    if sampling.ignore_eos && (form.schema.is_some() || !form.tools.is_empty()) {
        return Err(ApiError::invalid_field("ignore_eos", "cannot be used with `response_format` or `tools`."));
    }
    let echo = fields.flag("echo", false)?;
    if echo && (route == Route::Chat || delivery.logprobs) {
        return Err(ApiError::invalid_field("echo", "works only on /v1/completions, and without `logprobs`."));
    }
    let (max_tokens, uses_cache) = (max_tokens.unwrap_or(default_max_tokens), fields.flag("cache_prompt", true)?);
    Ok(Request { prompts, max_tokens, stop: stop(fields)?, sampling, form, uses_cache, echo, delivery })
}

fn delivery(route: Route, fields: &mut Fields, prompts: usize, logprobs: bool) -> Result<Delivery, ApiError> {
    let n = fields.number("n", 1..=MAX_CHOICES / prompts)?.unwrap_or(1);
    let best_of = fields.number("best_of", n..=MAX_CHOICES / prompts)?.unwrap_or(n);
    let stream = fields.flag("stream", false)?;
    if stream && best_of > n {
        return Err(must_be("best_of", "equal to `n` in a stream"));
    }
    let options: Option<StreamOptions> =
        fields.take("stream_options", r#"an object such as {"include_usage": true}"#)?;
    let include_usage = options.and_then(|options| options.include_usage).unwrap_or(false);
    Ok(Delivery { route, n, best_of, logprobs, stream, include_usage })
}

fn stop(fields: &mut Fields) -> Result<Vec<String>, ApiError> {
    let stops: Option<Vec<String>> = match fields.value("stop") {
        Value::Null => Some(Vec::new()),
        Value::String(one) => Some(vec![one]),
        many => serde_json::from_value(many).ok(),
    };
    let stops = stops.filter(|stops| stops.len() <= MAX_STOPS && stops.iter().all(|stop| stop.len() <= MAX_STOP_BYTES));
    let expected = format!("at most {MAX_STOPS} strings of at most {MAX_STOP_BYTES} bytes");
    Ok(stops.ok_or_else(|| must_be("stop", expected))?.into_iter().filter(|stop| !stop.is_empty()).collect())
}

fn sampling(route: Route, fields: &mut Fields, vocabulary: &Vocabulary) -> Result<Sampling, ApiError> {
    // vLLM's name covers the whole text, and llama-server's only its end.
    let window = fields.number("repeat_last_n", -1..=i32::MAX)?.unwrap_or(REPEAT_WINDOW);
    let whole = fields.number("repetition_penalty", 0.01..=10.0)?.map(|penalty| (penalty, usize::MAX));
    let recent = fields.number("repeat_penalty", 0.01..=10.0)?.map(|it| (it, window.try_into().unwrap_or(usize::MAX)));
    let (repetition_penalty, repetition_window) = whole.or(recent).filter(|&(it, _)| it != 1.0).unwrap_or((1.0, 0));
    Ok(Sampling {
        temperature: fields.number("temperature", 0.0..=2.0)?.unwrap_or(1.0),
        top_p: fields.number("top_p", 0.0..=1.0)?.unwrap_or(1.0),
        top_k: fields.number("top_k", -1..=i32::MAX)?.unwrap_or(0).max(0) as usize,
        min_p: fields.number("min_p", 0.0..=1.0)?.unwrap_or(0.0),
        frequency_penalty: fields.number("frequency_penalty", -2.0..=2.0)?.unwrap_or(0.0),
        presence_penalty: fields.number("presence_penalty", -2.0..=2.0)?.unwrap_or(0.0),
        repetition_penalty,
        repetition_window,
        bias: bias(fields, vocabulary)?,
        seed: fields.take("seed", "a whole number")?.map_or_else(|| fastrand::u64(..), i64::cast_unsigned),
        ignore_eos: fields.flag("ignore_eos", false)?,
        top_logprobs: top_logprobs(route, fields)?,
    })
}

fn bias(fields: &mut Fields, vocabulary: &Vocabulary) -> Result<Vec<(Token, f32)>, ApiError> {
    let expected = format!("an object from tokens below {} to numbers from -100 to 100", vocabulary.pieces.len());
    let bias: BTreeMap<Token, f32> = fields.take("logit_bias", &expected)?.unwrap_or_default();
    let is_valid = bias.iter().all(|(&token, bias)| vocabulary.has(token) && bias.abs() <= 100.0);
    if is_valid { Ok(bias.into_iter().collect()) } else { Err(must_be("logit_bias", expected)) }
}

fn top_logprobs(route: Route, fields: &mut Fields) -> Result<Option<usize>, ApiError> {
    let alternatives = fields.number("top_logprobs", 0..=MAX_TOP_LOGPROBS)?.unwrap_or(0);
    let logprobs = fields.value("logprobs");
    match (logprobs.as_u64(), &logprobs) {
        (_, Value::Bool(true)) => Ok(Some(alternatives)),
        (_, Value::Null | Value::Bool(false)) if alternatives == 0 => Ok(None),
        (_, Value::Null | Value::Bool(false)) => Err(ApiError::invalid_field("top_logprobs", "needs `logprobs`.")),
        (Some(count), _) if route == Route::Text && count <= MAX_TOP_LOGPROBS as u64 => Ok(Some(count as usize)),
        _ if route == Route::Text => Err(must_be("logprobs", format_args!("a number from 0 to {MAX_TOP_LOGPROBS}"))),
        _ => Err(must_be("logprobs", "true or false")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chat_with(extra: &Value) -> Result<Request, ApiError> {
        let mut body = json!({"messages": [{"role": "user", "content": "Hi"}]});
        body.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        parse(Route::Chat, Fields::parse(body.to_string().as_bytes())?, &Vocabulary::ascii())
    }

    fn tool(name: &str) -> Value {
        json!({"type": "function", "function": {"name": name}})
    }

    #[test]
    fn nulls_defaults_and_unknown_fields_change_nothing() {
        let extra = json!({
            "n": 1, "tools": [], "tool_choice": "auto", "stop": "", "temperature": null, "max_tokens": null, "novel": 1,
            "logprobs": false, "top_logprobs": 0, "logit_bias": {}, "echo": false, "response_format": {"type": "text"},
        });
        let request = chat_with(&extra).unwrap();
        assert_eq!((request.max_tokens, request.sampling.temperature, request.stop.len()), (u32::MAX, 1.0, 0));
        assert!(request.form.schema.is_none() && request.form.tools.is_empty() && !request.delivery.logprobs);
    }

    #[test]
    fn content_may_come_as_text_parts() {
        let parts = json!([{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]);
        let request = chat_with(&json!({"messages": [{"role": "developer", "content": parts}]})).unwrap();
        let [Input::Conversation(conversation)] = &request.prompts[..] else { panic!("{request:?}") };
        assert_eq!((conversation.messages[0].role, conversation.messages[0].content.as_str()), ("system", "a\nb"));
    }

    #[test]
    fn the_tool_choice_narrows_what_may_be_called() {
        for (choice, expected) in [
            (json!(null), (2, false, true)),
            (json!("none"), (0, false, true)),
            (json!("required"), (2, true, true)),
            (tool("b"), (1, true, false)),
        ] {
            let form = chat_with(&json!({"tools": [tool("a"), tool("b")], "tool_choice": choice})).unwrap().form;
            assert_eq!((form.tools.len(), form.must_call, form.may_call_several), expected);
        }
    }

    #[test]
    fn a_refusal_names_the_field() {
        for (extra, param) in [
            (json!({"messages": []}), "messages"),
            (json!({"messages": ["Hi"]}), "messages[0].role"),
            (json!({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}), "messages[0].content"),
            (json!({"messages": [{"role": "assistant", "tool_calls": [1]}]}), "messages[0].tool_calls"),
            (json!({"max_tokens": 0}), "max_tokens"),
            (json!({"temperature": "hot"}), "temperature"),
            (json!({"top_p": 1.5}), "top_p"),
            (json!({"stop": vec!["a"; 65]}), "stop"),
            (json!({"n": 129}), "n"),
            (json!({"n": 3, "best_of": 2}), "best_of"),
            (json!({"best_of": 2, "stream": true}), "best_of"),
            (json!({"top_logprobs": 2}), "top_logprobs"),
            (json!({"logit_bias": {"128": 1}}), "logit_bias"),
            (json!({"logit_bias": {"word": 1}}), "logit_bias"),
            (json!({"response_format": {"type": "xml"}}), "response_format.type"),
            (json!({"response_format": {"type": "json_schema"}}), "response_format.json_schema.schema"),
            (json!({"tools": [tool("a\"b")]}), "tools[0].function.name"),
            (json!({"tools": [tool("a")], "tool_choice": tool("b")}), "tool_choice"),
            (json!({"tool_choice": "required"}), "tool_choice"),
            (json!({"functions": [{}]}), "functions"),
            (json!({"modalities": ["audio"]}), "modalities"),
            (json!({"suffix": "x"}), "suffix"),
            (json!({"echo": true}), "echo"),
            (json!({"ignore_eos": true, "tools": [tool("a")]}), "ignore_eos"),
        ] {
            let error = chat_with(&extra).unwrap_err();
            assert_eq!((error.status, error.param.as_deref()), (400, Some(param)));
        }
    }
}
