//! OpenAI's audio transcriptions. The request is a multipart form.

use std::convert::Infallible;

use bytes::Bytes;
use futures::FutureExt;
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use memchr::memmem;
use multer::{Constraints, Multipart, SizeLimit};
use serde::Deserialize;
use serde_json::value::RawValue;
use weir_protocol::error::ApiError;

use crate::api::answer::{Outcome, Reading, Usage};
use crate::api::choices;
use crate::api::format::Format;
use crate::api::json::Edit;
use crate::api::request::Asked;

/// A minute of compressed sound then counts as about a thousand tokens of text.
const SOUND_BYTES_PER_PROMPT_BYTE: usize = 256;
const MAX_FIELDS: usize = 512;
/// Of a field that is read here.
const MAX_FIELD_BYTES: u64 = 4096;
/// vLLM's field for what other routes have in `stream_options`.
const INCLUDE_USAGE: &str = "stream_include_usage";

pub struct Transcriptions;

#[derive(Default)]
struct Form {
    model: Option<String>,
    caller: Option<String>,
    stream: Option<String>,
    include_usage: Option<String>,
}

/// An event in OpenAI's form. vLLM's are like those of a chat.
#[derive(Deserialize)]
struct Event<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
}

/// A `usage` in seconds has neither.
#[derive(Deserialize)]
struct Counts {
    #[serde(alias = "input_tokens")]
    prompt_tokens: u32,
    #[serde(alias = "output_tokens")]
    completion_tokens: u32,
}

impl Format for Transcriptions {
    fn label(&self) -> &'static str {
        "transcription"
    }

    fn route(&self) -> &'static str {
        "/v1/audio/transcriptions"
    }

    fn is_all_prefill(&self) -> bool {
        true
    }

    fn read_request<'a>(&self, headers: &HeaderMap, body: &'a [u8]) -> Result<Asked<'a>, ApiError> {
        let malformed = || ApiError::invalid("The request body must be multipart/form-data, as `curl -F` sends it.");
        let content_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let boundary = multer::parse_boundary(content_type.unwrap_or_default()).map_err(|_| malformed())?;
        let form = read_form(body, &boundary).now_or_never().flatten().ok_or_else(malformed)?;
        let is_true = |value: &String| ["true", "1"].iter().any(|word| value.eq_ignore_ascii_case(word));
        let streamed = form.stream.as_ref().is_some_and(is_true);
        Ok(Asked {
            model: form.model.map(Into::into),
            caller: form.caller.map(Into::into),
            streamed,
            prompt_bytes: body.len().div_ceil(SOUND_BYTES_PER_PROMPT_BYTE).try_into().unwrap_or(u32::MAX),
            usage_edit: ask_for_usage(body, &boundary).filter(|_| streamed && form.include_usage.is_none()),
            ..Asked::default()
        })
    }

    /// The client's own header holds the boundary.
    fn label_body(&self, _: &mut HeaderMap) {}

    fn read_answer<'a>(&self, text: &'a str) -> Reading<'a> {
        let mut reading = choices::read(text);
        reading.usage = reading.usage.and_then(|(_, raw)| Some((self.read_usage(raw)?, raw)));
        match serde_json::from_str(text) {
            Ok(Event { kind: "transcript.text.delta" }) => Reading { outputs: 1, ..reading },
            // It has the whole text, so it must stay when its usage is hidden.
            Ok(Event { kind: "transcript.text.done" }) => {
                Reading { choices: 1, outcome: Some(Outcome::Stop), is_last: true, ..reading }
            }
            _ => reading,
        }
    }

    fn read_usage(&self, usage: &RawValue) -> Option<Usage> {
        let counts: Counts = serde_json::from_str(usage.get()).ok()?;
        Some(Usage {
            prompt_tokens: counts.prompt_tokens,
            cached_tokens: 0,
            generated_tokens: counts.completion_tokens,
        })
    }
}

/// It never has to wait, since the body is whole.
async fn read_form(body: &[u8], boundary: &str) -> Option<Form> {
    let names = ["model", "ai_service", "stream", INCLUDE_USAGE];
    let limits = names.iter().fold(SizeLimit::new(), |limits, name| limits.for_field(*name, MAX_FIELD_BYTES));
    // The parser makes its own copy of what it is given.
    let pieces = futures::stream::iter(body.chunks(64 << 10).map(|it| Ok::<_, Infallible>(Bytes::copy_from_slice(it))));
    let mut fields = Multipart::with_constraints(pieces, boundary, Constraints::new().size_limit(limits));
    let mut form = Form::default();
    for _ in 0..=MAX_FIELDS {
        let Some(field) = fields.next_field().await.ok()? else { return Some(form) };
        let value = match field.name() {
            Some("model") => &mut form.model,
            Some("ai_service") => &mut form.caller,
            Some("stream") => &mut form.stream,
            Some(INCLUDE_USAGE) => &mut form.include_usage,
            _ => continue,
        };
        *value = Some(field.text().await.ok()?);
    }
    None
}

/// Puts one more field before the first.
fn ask_for_usage(body: &[u8], boundary: &str) -> Option<Edit> {
    let first = memmem::find(body, format!("--{boundary}").as_bytes())?;
    let field = format!("--{boundary}\r\nContent-Disposition: form-data; name=\"{INCLUDE_USAGE}\"\r\n\r\ntrue\r\n");
    Some(Edit { span: first..first, text: field.into() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fields_after_the_sound_are_read_and_a_stream_is_asked_for_its_usage_once() {
        let headers = HeaderMap::from_iter([(CONTENT_TYPE, "multipart/form-data; boundary=b".parse().unwrap())]);
        let field = |name, value| format!("--b\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n");
        let sound = "\0".repeat(1 << 20);
        let body =
            [field("file", &*sound), field("model", "team/ear"), field("stream", "True"), "--b--\r\n".into()].concat();
        let asked = Transcriptions.read_request(&headers, body.as_bytes()).unwrap();
        assert_eq!((asked.model.as_deref(), asked.streamed, asked.prompt_bytes), (Some("team/ear"), true, 4097));

        let edited = asked.usage_edit.unwrap().apply(body.as_bytes());
        let again = Transcriptions.read_request(&headers, &edited).unwrap();
        assert!(again.streamed && again.usage_edit.is_none());
        assert!(Transcriptions.read_request(&headers, &edited[..1000]).is_err());
        assert!(Transcriptions.read_request(&HeaderMap::new(), &edited).is_err());
    }
}
