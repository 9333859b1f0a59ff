//! How much text a request gives the engine to read.

use std::ops::Range;

/// What an image, a sound or a file counts as, whatever its size: about a thousand tokens.
const MEDIA_BYTES: usize = 4096;

/// A body's size as a measure of its prompt.
pub fn bytes(body: &[u8]) -> u32 {
    let mut bytes = body.len();
    if bytes <= MEDIA_BYTES {
        return bytes as u32;
    }
    let mut is_media = false;
    for string in strings(body) {
        let is_key = body[string.end + 1..].trim_ascii_start().starts_with(b":");
        if is_key {
            is_media = holds_media(&body[string]);
        } else if is_media {
            bytes -= string.len().saturating_sub(MEDIA_BYTES);
        }
    }
    bytes.try_into().unwrap_or(u32::MAX)
}

/// Media are told by their field, such as `image_url.url` or `input_audio.data`, since their encodings vary.
fn holds_media(key: &[u8]) -> bool {
    matches!(key, b"url" | b"data" | b"image" | b"images" | b"audio" | b"video")
        || key.ends_with(b"_url")
        || key.ends_with(b"_data")
        || key.ends_with(b"_embeds")
}

/// Where each string of a JSON text lies, without its quotes.
fn strings(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut position = 0;
    std::iter::from_fn(move || {
        let start = position + memchr::memchr(b'"', text.get(position..)?)? + 1;
        position = start;
        loop {
            let found = position + memchr::memchr2(b'"', b'\\', text.get(position..)?)?;
            if text[found] == b'"' {
                position = found + 1;
                return Some(start..found);
            }
            position = found + 2;
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn media_count_as_a_fixed_size_whatever_their_encoding_and_text_counts_whole() {
        for (body, media) in [
            (r#"{"image_url":{"url":"data:image/png;base64,@"}}"#, 1),
            (r#"{"input_audio": {"format": "wav", "data" : "@"}}"#, 1),
            (r#"{"image_url":"data:image\/svg+xml,\"@"}"#, 1),
            (r#"{"images":["@","@"],"prompt":"a"}"#, 2),
            (r#"{"url":"a","text":"@"}"#, 0),
            (r#"{"content":"say \"data\": \"@\\"}"#, 0),
            (r#"{"content":"data:image/png;base64,@"}"#, 0),
            (r#"{"data":"@\"#, 0),
        ] {
            let whole = body.replace('@', &"A".repeat(1_000_000));
            let counted = bytes(whole.as_bytes()) as usize;
            if media == 0 {
                assert_eq!(counted, whole.len(), "{body}");
            } else {
                assert!((media * MEDIA_BYTES..media * MEDIA_BYTES + body.len()).contains(&counted), "{body}");
            }
        }
    }
}
