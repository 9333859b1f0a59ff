//! Reads and edits single fields of a JSON text, leaving every other byte as it was.

use std::ops::Range;

use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use weir_protocol::error::ApiError;

/// The fields of a request's body. No error quotes it.
pub fn object<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, ApiError> {
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err(ApiError::invalid("The request body must be a JSON object."));
    }
    serde_json::from_slice(body)
        .map_err(|error| ApiError::invalid(format!("The request body is not valid JSON: {error}.")))
}

pub fn field<'a, T: Deserialize<'a>>(
    raw: Option<&'a RawValue>,
    name: &str,
    expected: &str,
) -> Result<Option<T>, ApiError> {
    raw.map_or(Ok(None), |raw| serde_json::from_str(raw.get()))
        .map_err(|_| ApiError::invalid_field(name, format_args!("must be {expected}.")))
}

/// For `deserialize_with`: tells a field that is `null` from one that is missing.
pub fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<&'de RawValue>, D::Error> {
    <&RawValue>::deserialize(deserializer).map(Some)
}

/// Where `value`, which was parsed from `text`, lies in it.
pub fn span(text: &[u8], value: &RawValue) -> Range<usize> {
    let start = value.get().as_ptr().addr() - text.as_ptr().addr();
    start..start + value.get().len()
}

pub fn replace(text: &[u8], span: Range<usize>, replacement: &str) -> Vec<u8> {
    [&text[..span.start], replacement.as_bytes(), &text[span.end..]].concat()
}

/// The edit that adds `members`, such as `"a":1,"b":2`, at the end of the JSON object at `object` in `text`.
pub fn append_members(text: &[u8], object: Range<usize>, members: &str) -> Vec<u8> {
    let closing_brace = text[..object.end].trim_ascii_end().len() - 1;
    let is_empty = text[..closing_brace].trim_ascii_end().ends_with(b"{");
    let separator = if is_empty { "" } else { "," };
    replace(text, closing_brace..closing_brace, &format!("{separator}{members}"))
}
