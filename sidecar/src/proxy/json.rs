//! Reads and edits single fields of a JSON text, leaving every other byte as it was.

use std::ops::Range;

use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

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
