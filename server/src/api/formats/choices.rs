//! One choice in OpenAI's form: all of it for a whole answer, or what one chunk of a stream adds.

use serde_json::{Map, Value, json};

use super::Piece;
use crate::answer::{FinishReason, Part};
use crate::api::request::{Delivery, Route};
use crate::sampling::Scores;
use crate::vocabulary::{Token, Vocabulary};

/// OpenAI's value for a token that cannot occur. JSON has no infinity.
const LOWEST_LOGPROB: f32 = -9999.0;

struct Call {
    index: usize,
    /// Its id and name, which a stream gives once.
    head: Option<(String, String)>,
    arguments: String,
}

#[derive(Default)]
pub struct Choice {
    thoughts: String,
    text: String,
    reason: Option<FinishReason>,
    calls: Vec<Call>,
    /// With those that earlier chunks have sent.
    call_count: usize,
    scores: Vec<Scores>,
    /// The characters of the tokens that earlier chunks have scored.
    offset: usize,
}

impl Choice {
    pub fn add(&mut self, Piece { parts, scores, reason }: Piece) {
        self.scores.extend(scores);
        self.reason = reason;
        for part in parts {
            match (part, self.calls.last_mut()) {
                (Part::Thought(text), _) => self.thoughts += &text,
                (Part::Text(text), _) => self.text += &text,
                (Part::Call { id, name }, _) => {
                    self.calls.push(Call { index: self.call_count, head: Some((id, name)), arguments: String::new() });
                    self.call_count += 1;
                }
                (Part::Arguments(text), Some(call)) => call.arguments += &text,
                (Part::Arguments(text), None) => {
                    self.calls.push(Call { index: self.call_count - 1, head: None, arguments: text });
                }
            }
        }
    }

    pub fn mean_logprob(&self) -> f32 {
        let sum: f32 = self.scores.iter().map(|scores| scores.chosen.1).sum();
        if self.scores.is_empty() { LOWEST_LOGPROB } else { sum / self.scores.len() as f32 }
    }

    /// Writes what has been added since the last call.
    pub fn take(&mut self, index: usize, delivery: &Delivery, vocabulary: &Vocabulary) -> Value {
        let (text, scores) = (std::mem::take(&mut self.text), std::mem::take(&mut self.scores));
        let (key, output) = match delivery.route {
            Route::Text => ("text", text.into()),
            Route::Chat => (if delivery.stream { "delta" } else { "message" }, self.message(text, delivery.stream)),
        };
        let logprobs = delivery.logprobs.then(|| match delivery.route {
            Route::Chat => chat_logprobs(&scores, vocabulary),
            Route::Text => self.text_logprobs(&scores, vocabulary),
        });
        json!({"index": index, key: output, "logprobs": logprobs, "finish_reason": self.reason.map(FinishReason::label)})
    }

    fn message(&mut self, text: String, is_delta: bool) -> Value {
        let mut message = match (is_delta, text.is_empty()) {
            (true, true) => json!({}),
            (true, false) => json!({"content": text}),
            (false, true) if !self.calls.is_empty() => json!({"role": "assistant", "content": null}),
            (false, _) => json!({"role": "assistant", "content": text}),
        };
        if !self.thoughts.is_empty() {
            message["reasoning_content"] = std::mem::take(&mut self.thoughts).into();
        }
        let write = |Call { index, head, arguments }| {
            let mut call = match head {
                Some((id, name)) => {
                    json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}})
                }
                None => json!({"function": {"arguments": arguments}}),
            };
            if is_delta {
                call["index"] = index.into();
            }
            call
        };
        if !self.calls.is_empty() {
            message["tool_calls"] = self.calls.drain(..).map(write).collect();
        }
        message
    }

    fn text_logprobs(&mut self, scores: &[Scores], vocabulary: &Vocabulary) -> Value {
        let text = |token| vocabulary.text(&[token]);
        let (mut tokens, mut logprobs, mut tops, mut offsets) = (vec![], vec![], vec![], vec![]);
        for Scores { chosen, top } in scores {
            offsets.push(self.offset);
            self.offset += text(chosen.0).chars().count();
            tokens.push(text(chosen.0));
            logprobs.push(chosen.1.max(LOWEST_LOGPROB));
            let alternatives =
                top.iter().chain([chosen]).map(|&(token, it)| (text(token), it.max(LOWEST_LOGPROB).into()));
            tops.push(alternatives.collect::<Map<_, _>>());
        }
        json!({"tokens": tokens, "token_logprobs": logprobs, "top_logprobs": tops, "text_offset": offsets})
    }
}

fn chat_logprobs(scores: &[Scores], vocabulary: &Vocabulary) -> Value {
    let entry = |&(token, logprob): &(Token, f32)| {
        let bytes = vocabulary.piece(token);
        json!({"token": String::from_utf8_lossy(bytes), "logprob": logprob.max(LOWEST_LOGPROB), "bytes": bytes})
    };
    let content = scores.iter().map(|Scores { chosen, top }| {
        let mut chosen = entry(chosen);
        chosen["top_logprobs"] = top.iter().map(entry).collect();
        chosen
    });
    json!({"content": content.collect::<Value>(), "refusal": null})
}
