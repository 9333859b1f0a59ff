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

/// A body's size as a measure of its prompt. A `data:` URL, such as an image, counts as about a thousand tokens.
pub fn prompt_bytes(body: &[u8]) -> u32 {
    const INLINE_FILE_BYTES: usize = 4096;
    if body.len() <= INLINE_FILE_BYTES {
        return body.len() as u32;
    }
    let mut bytes = body.len();
    let mut rest = body;
    while let Some(start) = memchr::memmem::find(rest, b";base64,") {
        let length = memchr::memchr(b'"', &rest[start..]).unwrap_or(rest.len() - start);
        (bytes, rest) = (bytes - length.saturating_sub(INLINE_FILE_BYTES), &rest[start + length..]);
    }
    bytes.try_into().unwrap_or(u32::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_inline_image_is_not_taken_for_a_million_bytes_of_text() {
        let image = format!(r#"{{"url":"data:image/png;base64,{}"}}"#, "A".repeat(1_000_000));
        assert_eq!(
            [image.repeat(2), "A".repeat(9000)].map(|body| prompt_bytes(body.as_bytes())),
            [2 * (24 + 4096), 9000]
        );
    }
}
