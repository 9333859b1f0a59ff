//! Validates a completion request. Unknown fields are ignored; a known one that cannot be honoured is refused by name.

use serde::Deserialize;
use serde_json::{Value, json};
use weir_protocol::error::ApiError;

use super::fields::{Fields, must_be};
use super::input::Input;
use super::{chat, sampling, shapes, unsupported};
use crate::chat::{Chat, Ending, ThoughtsField};
use crate::outline::Format;
use crate::sampling::settings::Sampling;
use crate::vocabulary::Vocabulary;

const MAX_STOPS: usize = 64;
const MAX_STOP_BYTES: usize = 1024;
const MAX_CHOICES: usize = 128;
/// OpenAI's default on the text route. A chat runs to the end of the context.
const DEFAULT_TEXT_TOKENS: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Chat,
    Text,
}

#[derive(Debug)]
pub struct Request {
    pub prompts: Prompts,
    pub max_tokens: u32,
    pub stops: Vec<String>,
    pub keeps_stop: bool,
    pub shows_controls: bool,
    pub sampling: Sampling,
    pub format: Option<Format>,
    pub uses_cache: bool,
    pub delivery: Delivery,
}

#[derive(Debug)]
pub enum Prompts {
    Chat(Chat),
    Texts { inputs: Vec<Input>, adds_special: bool, echo: bool },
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
    unsupported::refuse(fields)?;
    let prompts = match route {
        Route::Chat => {
            fields.refuse("echo", &[json!(false)], "It works only on /v1/completions.")?;
            fields.refuse("add_special_tokens", &[json!(false)], "The chat template adds them.")?;
            Prompts::Chat(chat::parse(fields)?)
        }
        Route::Text => {
            fields.refuse("tools", &[json!([])], "Use /v1/chat/completions.")?;
            let inputs = fields.inputs("prompt", MAX_CHOICES)?;
            let adds_special = fields.flag("add_special_tokens", true)?;
            Prompts::Texts { inputs, adds_special, echo: fields.flag("echo", false)? }
        }
    };
    let prompt_count = if let Prompts::Texts { inputs, .. } = &prompts { inputs.len() } else { 1 };
    let mut sampling = sampling::parse(fields, route == Route::Text, vocabulary)?;
    let delivery = delivery(route, fields, prompt_count, sampling.top_logprobs.is_some())?;
    if delivery.best_of > delivery.n {
        sampling.top_logprobs.get_or_insert(0);
    }
    // With a salt, vLLM shares a prefix only among those who know it. Here it is shared with nobody.
    let is_salted = fields.has("cache_salt");
    let request = Request {
        prompts,
        max_tokens: max_tokens(route, fields)?,
        stops: stops(fields)?,
        keeps_stop: fields.flag("include_stop_str_in_output", false)?,
        shows_controls: !fields.flag("skip_special_tokens", true)?,
        sampling,
        format: shapes::parse(fields)?,
        uses_cache: fields.flag("cache_prompt", true)? && !is_salted,
        delivery,
    };
    request.check_combinations()?;
    Ok(request)
}

impl Request {
    fn check_combinations(&self) -> Result<(), ApiError> {
        let chat = if let Prompts::Chat(chat) = &self.prompts { Some(chat) } else { None };
        let may_call = chat.is_some_and(|chat| !chat.calling.callable.is_empty());
        let has_form = self.format.is_some() || may_call;
        let must_fit = self.format.is_some() || chat.is_some_and(|chat| chat.calling.is_required);
        let ending = chat.map(|chat| chat.conversation.ending);
        let echoes = matches!(self.prompts, Prompts::Texts { echo: true, .. });
        let has_minimum = self.sampling.min_tokens > 0;
        let clashes = [
            (self.sampling.ignore_eos && has_form, "ignore_eos", "`response_format` or `tools`"),
            (has_minimum && (has_form || !self.stops.is_empty()), "min_tokens", "`stop`, `response_format` or `tools`"),
            (may_call && chat.is_some_and(|chat| chat.thoughts == ThoughtsField::Text), "reasoning_format", "`tools`"),
            (echoes && self.delivery.logprobs, "echo", "`logprobs`"),
            (
                must_fit && ending == Some(Ending::Continuation),
                "continue_final_message",
                "`response_format` or a required call",
            ),
            (has_form && ending == Some(Ending::Nothing), "add_generation_prompt", "`response_format` or `tools`"),
        ];
        match clashes.into_iter().find(|(does_clash, ..)| *does_clash) {
            Some((_, field, others)) => {
                Err(ApiError::invalid_field(field, format_args!("cannot be used with {others}.")))
            }
            None => Ok(()),
        }
    }
}

fn max_tokens(route: Route, fields: &mut Fields) -> Result<u32, ApiError> {
    match ["n_predict", "max_completion_tokens", "max_tokens"].into_iter().find(|name| fields.has(name)) {
        Some(name) => Ok(fields.limit(name)?.unwrap_or(u32::MAX)),
        None if route == Route::Text => Ok(DEFAULT_TEXT_TOKENS),
        None => Ok(u32::MAX),
    }
}

fn delivery(route: Route, fields: &mut Fields, prompts: usize, logprobs: bool) -> Result<Delivery, ApiError> {
    let most = MAX_CHOICES / prompts;
    let n = fields.number("n", 1..=most)?.or(fields.number("n_cmpl", 1..=most)?).unwrap_or(1);
    let best_of = fields.number("best_of", n..=most)?.unwrap_or(n);
    let stream = fields.flag("stream", false)?;
    if stream && best_of > n {
        return Err(must_be("best_of", "equal to `n` in a stream"));
    }
    let options: Option<StreamOptions> =
        fields.take("stream_options", r#"an object such as {"include_usage": true}"#)?;
    let include_usage = options.and_then(|options| options.include_usage).unwrap_or(false);
    Ok(Delivery { route, n, best_of, logprobs, stream, include_usage })
}

fn stops(fields: &mut Fields) -> Result<Vec<String>, ApiError> {
    let stops: Option<Vec<String>> = match fields.value("stop") {
        Value::Null => Some(Vec::new()),
        Value::String(one) => Some(vec![one]),
        many => serde_json::from_value(many).ok(),
    };
    let stops = stops.filter(|stops| stops.len() <= MAX_STOPS && stops.iter().all(|stop| stop.len() <= MAX_STOP_BYTES));
    let expected = format!("at most {MAX_STOPS} strings of at most {MAX_STOP_BYTES} bytes");
    Ok(stops.ok_or_else(|| must_be("stop", expected))?.into_iter().filter(|stop| !stop.is_empty()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::outline::Shape;

    fn chat_with(extra: &Value) -> Result<Request, ApiError> {
        let mut body = json!({"messages": [{"role": "user", "content": "Hi"}]});
        body.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        parse(Route::Chat, Fields::parse(body.to_string().as_bytes())?, &Vocabulary::ascii())
    }

    fn chat_of(extra: &Value) -> Chat {
        let Prompts::Chat(chat) = chat_with(extra).unwrap().prompts else { panic!("{extra}") };
        chat
    }

    fn tool(name: &str) -> Value {
        json!({"type": "function", "function": {"name": name}})
    }

    #[test]
    fn nulls_defaults_and_unknown_fields_change_nothing() {
        let extra = json!({
            "n": 1, "tools": [], "tool_choice": "auto", "stop": "", "temperature": null, "max_tokens": null, "novel": 1,
            "logprobs": false, "top_logprobs": 0, "logit_bias": {}, "echo": false, "response_format": {"type": "text"},
            "grammar": "", "mirostat": 0, "typical_p": 1.0, "xtc_probability": 0.0, "bad_words": [], "use_beam_search": false,
            "structured_outputs": {"json": null, "disable_any_whitespace": false},
        });
        let request = chat_with(&extra).unwrap();
        assert_eq!((request.max_tokens, request.sampling.temperature, request.stops.len()), (u32::MAX, 1.0, 0));
        assert!(request.format.is_none() && !request.delivery.logprobs && request.uses_cache);
    }

    #[test]
    fn numbers_and_special_values_are_taken_as_other_servers_take_them() {
        let limits = [json!(-1), json!(0), json!(64.0), json!("64"), json!(1e12)];
        let max_tokens = limits.map(|limit| chat_with(&json!({"max_tokens": limit})).unwrap().max_tokens);
        assert_eq!(max_tokens, [u32::MAX, 0, 64, 64, u32::MAX]);
        let extra = json!({"top_k": 40.0, "temperature": "2.5", "seed": u64::MAX, "logit_bias": [[5, false], [6, -200]], "stream": 1});
        let Request { sampling, delivery, .. } = chat_with(&extra).unwrap();
        assert_eq!((sampling.top_k, sampling.temperature, sampling.seed, delivery.stream), (40, 2.5, u64::MAX, true));
        assert_eq!(sampling.bias, [(5, f32::NEG_INFINITY), (6, -200.0)]);
        let seed = |seed: i64| chat_with(&json!({"seed": seed})).unwrap().sampling.seed;
        assert!(seed(-1) != seed(-1) && seed(-2) == seed(-2));
    }

    #[test]
    fn each_server_own_field_for_a_shape_is_honoured() {
        let (seven, choice) = (Shape::Json(json!({"const": 7})), Shape::OneOf(vec!["7".into()]));
        for (extra, expected) in [
            (json!({"json_schema": {"const": 7}, "response_format": {"type": "json_object"}}), &seven),
            (json!({"guided_json": "{\"const\": 7}"}), &seven),
            (json!({"structured_outputs": {"json": {"const": 7}}}), &seven),
            (json!({"response_format": {"type": "json_schema", "schema": {"const": 7}}}), &seven),
            (json!({"guided_choice": ["7"]}), &choice),
            (json!({"structured_outputs": {"regex": "7"}}), &Shape::Regex("7".into())),
        ] {
            assert_eq!(&chat_with(&extra).unwrap().format.unwrap().shape, expected);
        }
    }

    #[test]
    fn the_tool_choice_narrows_what_may_be_called() {
        for (choice, expected) in [
            (json!(null), (2, false, true)),
            (json!("none"), (0, false, true)),
            (json!("required"), (2, true, true)),
            (tool("b"), (1, true, false)),
        ] {
            let calling = chat_of(&json!({"tools": [tool("a"), tool("b")], "tool_choice": choice})).calling;
            assert_eq!((calling.callable.len(), calling.is_required, calling.may_call_several), expected);
        }
    }

    #[test]
    fn a_refusal_names_the_field() {
        for (extra, param) in [
            (json!({"messages": []}), "messages"),
            (json!({"messages": ["Hi"]}), "messages[0].role"),
            (json!({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}), "messages[0].content"),
            (json!({"messages": [{"role": "assistant", "tool_calls": [1]}]}), "messages[0].tool_calls"),
            (json!({"max_tokens": -2}), "max_tokens"),
            (json!({"max_tokens": 1.5}), "max_tokens"),
            (json!({"grammar": "root ::= \"7\""}), "grammar"),
            (json!({"structured_outputs": {"grammar": "root ::= \"7\""}}), "structured_outputs"),
            (json!({"guided_choice": ["7"], "guided_regex": "8"}), "guided_choice"),
            (json!({"mirostat": 2}), "mirostat"),
            (json!({"typical_p": 0.9}), "typical_p"),
            (json!({"min_tokens": 5, "stop": "."}), "min_tokens"),
            (json!({"stop_token_ids": [128]}), "stop_token_ids"),
            (json!({"continue_final_message": true}), "continue_final_message"),
            (json!({"chat_template_kwargs": {"messages": []}}), "chat_template_kwargs.messages"),
            (json!({"chat_template_kwargs": {"enable_thinking": "no"}}), "chat_template_kwargs.enable_thinking"),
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
