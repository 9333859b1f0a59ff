//! What stays the same in every turn of a conversation.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::request::Asked;

/// A plain prompt has no turns, and grows at its end.
const PROMPT_START_CHARACTERS: usize = 256;

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    role: Option<Cow<'a, str>>,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Part {
    #[serde(default)]
    text: String,
}

/// The text of the user's first message. Clients spell the same text anew in later turns, as when they move a cache mark.
pub fn opening(asked: &Asked<'_>) -> Option<String> {
    let prompt = asked.prefix.into_iter().flatten().next_back()?;
    let text = match prompt.strip_prefix('[') {
        Some(messages) => text_of(first_of_user(messages)?.get())?,
        None => text_of(prompt)?,
    };
    // Responses takes the first turn as a plain string and later ones as a list, so only a completion is cut short.
    let is_completion = asked.prefix[1..].iter().all(Option::is_none);
    let kept = if is_completion { text.chars().take(PROMPT_START_CHARACTERS).collect() } else { text };
    (!kept.is_empty()).then_some(kept)
}

/// `messages` is a JSON list after its opening bracket. It is read no further than is needed.
fn first_of_user(mut messages: &str) -> Option<&RawValue> {
    loop {
        let mut stream = serde_json::Deserializer::from_str(messages).into_iter::<Message<'_>>();
        let message = stream.next()?.ok()?;
        if message.role.as_deref() == Some("user") {
            return message.content;
        }
        messages = messages[stream.byte_offset()..].trim_start().strip_prefix(',')?;
    }
}

fn text_of(content: &str) -> Option<String> {
    /// More would cost many times their size to hold.
    const MAX_LIST_BYTES: usize = 1 << 20;
    if content.starts_with('[') {
        let parts: Vec<Part> = serde_json::from_str(Some(content).filter(|list| list.len() <= MAX_LIST_BYTES)?).ok()?;
        return Some(parts.into_iter().map(|part| part.text).collect());
    }
    serde_json::from_str(content).ok()
}

#[cfg(test)]
mod tests {
    use http::HeaderMap;
    use serde_json::{Value, json};

    use super::*;
    use crate::api::routes::Route;

    fn opening_of(route: &str, body: Value) -> Option<String> {
        let format = Route::of(route).unwrap().format().unwrap();
        opening(&format.read_request(&HeaderMap::new(), format!("{body:#}").as_bytes()).unwrap())
    }

    #[test]
    fn every_turn_of_a_conversation_has_the_same_opening_however_it_is_spelled() {
        let system = json!({"role": "system", "content": "Be brief."});
        let plain = json!({"role": "user", "content": "Hello"});
        let marked = json!({"role": "user", "content": [{"type": "text", "text": "Hello", "cache_control": {}}]});
        let later = json!({"role": "user", "content": "And then?"});
        for (route, body) in [
            ("/v1/chat/completions", json!({"messages": [system, plain]})),
            ("/v1/chat/completions", json!({"messages": [system, plain, {"role": "assistant"}, later], "tools": []})),
            ("/v1/messages", json!({"system": "Be brief.", "messages": [marked, later]})),
            ("/v1/responses", json!({"instructions": "Be brief.", "input": "Hello"})),
            ("/v1/responses", json!({"input": [{"type": "reasoning"}, plain, later]})),
            ("/v1/completions", json!({"prompt": "Hello"})),
        ] {
            assert_eq!(opening_of(route, body.clone()).as_deref(), Some("Hello"), "{body}");
        }
        let start = "a".repeat(300);
        let [one, other] = ["", "b"].map(|end| opening_of("/v1/completions", json!({"prompt": start.clone() + end})));
        assert_eq!(one, other);
        assert_eq!(opening_of("/v1/embeddings", json!({"input": "Hello"})), None);
        assert_eq!(opening_of("/v1/chat/completions", json!({"messages": [system, 7]})), None);
    }
}
