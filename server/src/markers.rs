//! Stop strings and tool-call tags in text that comes piece by piece.

/// How much of `text` cannot be the beginning of one of `markers`.
pub fn unambiguous_length(text: &str, markers: &[impl AsRef<str>]) -> usize {
    let mut starts = text.char_indices().map(|(start, _)| start);
    starts.find(|&start| markers.iter().any(|marker| marker.as_ref().starts_with(&text[start..]))).unwrap_or(text.len())
}
