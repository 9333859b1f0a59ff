//! The little that a sidecar needs to know about a request's body.

use std::borrow::Cow;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;
use weir_protocol::error::ApiError;

use super::json::{self, field};

#[derive(Deserialize)]
struct Fields<'a> {
    #[serde(borrow)]
    stream: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "json::present")]
    stream_options: Option<&'a RawValue>,
    #[serde(borrow)]
    ai_service: Option<&'a RawValue>,
}

/// Any other option is skipped unparsed: as a map, it could take a hundred times its size.
#[derive(Deserialize)]
struct StreamOptions<'a> {
    #[serde(borrow, default, deserialize_with = "json::present")]
    include_usage: Option<&'a RawValue>,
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

#[derive(Debug)]
pub struct Inspected {
    /// What to send to the engine.
    pub body: Bytes,
    pub caller: Option<String>,
    pub streamed: bool,
    pub usage: UsageForm,
}

/// Checks that the body is a JSON object, and makes a stream end with the engine's true token counts.
pub fn inspect(body: &Bytes) -> Result<Inspected, ApiError> {
    let fields: Fields<'_> = json::object(body)?;
    let caller = field::<Cow<'_, str>>(fields.ai_service, "ai_service", "a string")?.map(Cow::into_owned);
    let streamed = field(fields.stream, "stream", "true or false")? == Some(true);
    let unchanged = Inspected { body: body.clone(), caller, streamed, usage: UsageForm::Plain };
    if !streamed {
        return Ok(unchanged);
    }
    Ok(match ask_for_usage(body, fields.stream_options)? {
        Some(edited) => Inspected { body: edited.into(), usage: UsageForm::Hidden, ..unchanged },
        None => unchanged,
    })
}

/// The body with `stream_options.include_usage` set, or `None` if it is set already.
fn ask_for_usage(body: &[u8], options: Option<&RawValue>) -> Result<Option<Vec<u8>>, ApiError> {
    let Some(options) = options else {
        return Ok(Some(json::append_members(body, 0..body.len(), r#""stream_options":{"include_usage":true}"#)));
    };
    if options.get() == "null" {
        return Ok(Some(json::replace(body, json::span(body, options), r#"{"include_usage":true}"#)));
    }
    let parsed: StreamOptions<'_> = json::object(options.get().as_bytes())
        .map_err(|_| ApiError::invalid_field("stream_options", "must be an object."))?;
    Ok(match parsed.include_usage {
        Some(value) if value.get() == "true" => None,
        Some(value) => Some(json::replace(body, json::span(body, value), "true")),
        None => Some(json::append_members(body, json::span(body, options), r#""include_usage":true"#)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sent(body: &'static str) -> (String, bool) {
        let inspected = inspect(&body.into()).unwrap();
        (String::from_utf8(inspected.body.into()).unwrap(), inspected.usage == UsageForm::Hidden)
    }

    #[test]
    fn only_streams_that_lack_usage_are_edited() {
        for body in
            [r#"{"seed": 1e400}"#, r#"{"stream":null}"#, r#"{"stream":true,"stream_options":{"include_usage":true}}"#]
        {
            assert_eq!(sent(body), (body.into(), false));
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
            assert_eq!(sent(body), (edited.into(), true));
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
        ] {
            let error = inspect(&body.into()).unwrap_err();
            assert_eq!((error.status, error.param.as_deref()), (400, param), "{body}");
            assert!(!error.message.contains("secret"));
        }
    }
}
