//! The little that a proxy needs to know about a request's body.

use std::borrow::Cow;

use weir_protocol::error::ApiError;

use super::json::{self, Edit, Object};
use super::prompt;

/// These name a host for the engine to connect to.
const ENGINE_ONLY_FIELDS: [&str; 3] = ["kv_transfer_params", "ec_transfer_params", "bootstrap_host"];
const OUTPUT_LIMITS: [&str; 4] = ["max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict"];

#[derive(Debug, Default)]
pub struct Asked<'a> {
    pub model: Option<Cow<'a, str>>,
    pub caller: Option<Cow<'a, str>>,
    pub streamed: bool,
    /// Its `service_tier` is `flex`.
    pub is_flex: bool,
    /// The parts of the prompt that an engine may have cached, in the order that it reads them.
    pub prefix: [Option<&'a str>; 3],
    /// A measure of the prompt's size.
    pub prompt_bytes: u32,
    pub sequences: Sequences,
    /// For each answer, if it says.
    pub most_output_tokens: Option<u32>,
    /// Makes a stream end with the engine's true token counts, if it would not.
    pub usage_edit: Option<Edit>,
}

/// An engine runs each answer to each prompt as a request of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequences {
    pub prompts: u32,
    pub answers_each: u32,
}

impl Default for Sequences {
    fn default() -> Self {
        Self { prompts: 1, answers_each: 1 }
    }
}

impl Sequences {
    pub fn count(self) -> u32 {
        self.prompts.saturating_mul(self.answers_each)
    }
}

/// What the client is to see of the answer's `usage`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UsageForm {
    Plain,
    /// The proxy asked for it, and the client did not.
    Hidden,
    /// The client sent `Extra-Usage`.
    WithTimings,
}

impl<'a> Asked<'a> {
    /// Reads what every JSON format has, and returns the body's fields too.
    pub fn of_json(body: &'a [u8]) -> Result<(Self, Object<'a>), ApiError> {
        let fields = Object::parse(body)?;
        if let Some(name) = ENGINE_ONLY_FIELDS.iter().find(|name| fields.text(name).is_some()) {
            return Err(ApiError::invalid_field(name, "is for engines to send each other, and not for clients."));
        }
        let asked = Self {
            model: fields.string("model").unwrap_or_default(),
            caller: fields.string("ai_service")?,
            streamed: fields.get("stream", "true or false")? == Some(true),
            is_flex: fields.string("service_tier").is_ok_and(|tier| tier.as_deref() == Some("flex")),
            prompt_bytes: prompt::bytes(body),
            most_output_tokens: OUTPUT_LIMITS.into_iter().filter_map(|name| count(&fields, name)).max(),
            ..Self::default()
        };
        Ok((asked, fields))
    }

    /// The same, with the `n` and `stream_options` of chat and completions.
    pub fn of_choices(body: &'a [u8]) -> Result<(Self, Object<'a>), ApiError> {
        let (mut asked, fields) = Self::of_json(body)?;
        asked.sequences.answers_each = count(&fields, "n").max(count(&fields, "best_of")).unwrap_or(1);
        if asked.streamed {
            asked.usage_edit = ask_for_usage(body, &fields)?;
        }
        Ok((asked, fields))
    }
}

/// Engines take `2.0` and `"2"` as well, and refuse nonsense themselves. To some, a limit of -1 or 0 is none.
fn count(fields: &Object<'_>, name: &str) -> Option<u32> {
    let count = fields.text(name)?.trim_matches('"').parse::<f64>().ok()? as u32;
    (count > 0).then_some(count)
}

/// The edit that sets `stream_options.include_usage`, or `None` if it is set already.
fn ask_for_usage(body: &[u8], fields: &Object<'_>) -> Result<Option<Edit>, ApiError> {
    let Some(raw) = fields.raw("stream_options") else {
        return Ok(Some(Edit::appending(body, 0..body.len(), r#""stream_options":{"include_usage":true}"#)));
    };
    let Some(options) = fields.get::<Object<'_>>("stream_options", "an object")? else {
        return Ok(Some(Edit::of_value(body, raw, r#"{"include_usage":true}"#)));
    };
    Ok(match options.raw("include_usage") {
        Some(value) if value.get() == "true" => None,
        Some(value) => Some(Edit::of_value(body, value, "true")),
        None => Some(Edit::appending(body, json::span(body, raw), r#""include_usage":true"#)),
    })
}

/// The body with no colon in its `model`. SGLang takes what follows one for an adapter's name.
pub fn without_colon_in_model(body: &[u8]) -> Option<Vec<u8>> {
    let model = Object::parse(body).ok()?.raw("model")?;
    Some(Edit::of_value(body, model, model.get().replace(':', "-")).apply(body))
}

/// The body with one field set to a string, which `value` makes of its present JSON text. `None` if it is not JSON.
pub fn with_field(body: &[u8], name: &str, value: impl FnOnce(Option<&str>) -> String) -> Option<Vec<u8>> {
    let fields = Object::parse(body).ok()?;
    let text = serde_json::Value::String(value(fields.text(name))).to_string();
    let edit = match fields.raw(name) {
        Some(raw) => Edit::of_value(body, raw, text),
        None => Edit::appending(body, 0..body.len(), &format!(r#""{name}":{text}"#)),
    };
    Some(edit.apply(body))
}

/// A multipart form with one more field at its end, where it wins over any other of that name.
pub fn with_form_field(body: &[u8], name: &str, value: &str) -> Option<Vec<u8>> {
    let end = memchr::memmem::rfind(body, b"\r\n--")?;
    let delimiter = body[end..].trim_ascii_end().strip_suffix(b"--")?;
    let field = format!("\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{value}");
    Some([&body[..end], delimiter, field.as_bytes(), &body[end..]].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forms_new_field_comes_before_its_closing_line() {
        let field = |value| format!("--b\r\nContent-Disposition: form-data; name=\"model\"\r\n\r\n{value}\r\n");
        let edited = with_form_field((field("a") + "--b--\r\n").as_bytes(), "model", "c").unwrap();
        assert_eq!(String::from_utf8(edited).unwrap(), field("a") + &field("c") + "--b--\r\n");
    }

    fn sent(body: &str) -> Option<String> {
        let edit = Asked::of_choices(body.as_bytes()).unwrap().0.usage_edit?;
        Some(String::from_utf8(edit.apply(body.as_bytes())).unwrap())
    }

    #[test]
    fn only_streams_that_lack_usage_are_edited() {
        for body in
            [r#"{"seed": 1e400}"#, r#"{"stream":null}"#, r#"{"stream":true,"stream_options":{"include_usage":true}}"#]
        {
            assert_eq!(sent(body), None);
        }
        for (body, edited) in [
            ("{\"stream\": true} \n", "{\"stream\": true,\"stream_options\":{\"include_usage\":true}} \n"),
            (r#"{"stream_options":null,"stream":true}"#, r#"{"stream_options":{"include_usage":true},"stream":true}"#),
            (r#"{"stream":true,"stream_options":{ }}"#, r#"{"stream":true,"stream_options":{ "include_usage":true}}"#),
            (
                r#"{"stream":true,"stream_options":{"include_usage": false,"x":{}}}"#,
                r#"{"stream":true,"stream_options":{"include_usage": true,"x":{}}}"#,
            ),
            (
                r#"{"stream":true,"stream_options":{"x":1}}"#,
                r#"{"stream":true,"stream_options":{"x":1,"include_usage":true}}"#,
            ),
        ] {
            assert_eq!(sent(body), Some(edited.into()));
        }
    }

    #[test]
    fn malformed_bodies_are_refused_without_being_quoted() {
        for (body, param) in [
            ("", None),
            ("[true]", None),
            (r#"{"prompt": "secret"#, None),
            (r#"{"stream": "secret"}"#, Some("stream")),
            (r#"{"stream": true, "stream_options": "secret"}"#, Some("stream_options")),
            (r#"{"ai_service": ["secret"]}"#, Some("ai_service")),
            (r#"{"kv_transfer_params": {"remote_host": "secret"}}"#, Some("kv_transfer_params")),
            (&format!(r#"{{{}"a":0}}"#, r#""secret":0,"#.repeat(512)), None),
        ] {
            let error = Asked::of_choices(body.as_bytes()).err().unwrap();
            assert_eq!((error.status, error.param.as_deref()), (400, param), "{body}");
            assert!(!error.message.contains("secret"));
        }
    }

    #[test]
    fn only_the_models_colon_is_hidden() {
        let edited = without_colon_in_model(br#"{"model": "llama3:8b", "prompt": "a:b"}"#);
        assert_eq!(edited.unwrap(), br#"{"model": "llama3-8b", "prompt": "a:b"}"#);
    }
}
