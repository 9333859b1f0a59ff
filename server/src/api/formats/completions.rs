//! OpenAI's `/v1/chat/completions` and `/v1/completions`.

use serde_json::{Value, json};
use weir_protocol::error::ApiError;

use super::choices::Choice;
use super::{Api, MakeWriter, Piece, Subject, Writer, seconds_since_1970, timings};
use crate::answer::new_id;
use crate::api::fields::Fields;
use crate::api::request::{Delivery, Route};
use crate::job::Tally;

pub struct Completions(pub Route);

impl Api for Completions {
    fn route(&self) -> Route {
        self.0
    }

    fn prompt_field(&self) -> &'static str {
        if self.0 == Route::Chat { "messages" } else { "prompt" }
    }

    fn translate(&self, _: &mut Fields) -> Result<MakeWriter, ApiError> {
        Ok(Box::new(|subject| Box::new(Completion::new(subject))))
    }
}

struct Completion {
    subject: Subject,
    /// `best_of` for each prompt.
    choices: Vec<Choice>,
    /// The fields that every chunk repeats.
    envelope: Value,
}

impl Completion {
    fn new(subject: Subject) -> Self {
        let (prefix, object) = match subject.delivery.route {
            Route::Chat if subject.delivery.stream => ("chatcmpl-", "chat.completion.chunk"),
            Route::Chat => ("chatcmpl-", "chat.completion"),
            Route::Text => ("cmpl-", "text_completion"),
        };
        let envelope =
            json!({"id": new_id(prefix), "object": object, "created": seconds_since_1970(), "model": subject.model});
        Self { choices: (0..subject.choices).map(|_| Choice::default()).collect(), subject, envelope }
    }

    fn event(&mut self, choices: Value) -> String {
        self.envelope["choices"] = choices;
        format!("data: {}\n\n", self.envelope)
    }

    fn usage(&self, total: Tally) -> Value {
        let mut usage = json!({
            "prompt_tokens": total.prompt_tokens,
            "completion_tokens": total.completion_tokens,
            "total_tokens": total.prompt_tokens + total.completion_tokens,
            "prompt_tokens_details": {"cached_tokens": total.cached_tokens},
        });
        if self.subject.can_think {
            usage["completion_tokens_details"] = json!({"reasoning_tokens": total.thought_tokens});
        }
        usage
    }
}

impl Writer for Completion {
    fn add(&mut self, choice: usize, piece: Piece) {
        self.choices[choice].add(piece);
    }

    fn whole(&mut self, total: Tally) -> Value {
        let Delivery { n, best_of, .. } = self.subject.delivery;
        let mut choices = Vec::new();
        for siblings in self.choices.chunks_mut(best_of) {
            if best_of > n {
                siblings.sort_by(|a, b| b.mean_logprob().total_cmp(&a.mean_logprob()));
            }
            for choice in &mut siblings[..n] {
                choices.push(choice.take(choices.len(), &self.subject.delivery, &self.subject.vocabulary));
            }
        }
        self.envelope["choices"] = choices.into();
        self.envelope["usage"] = self.usage(total);
        self.envelope["timings"] = timings(total);
        self.envelope.take()
    }

    fn opening(&mut self) -> String {
        let roles = if self.subject.delivery.route == Route::Chat { self.choices.len() } else { 0 };
        let role = |index| {
            let delta = json!({"role": "assistant", "content": ""});
            self.event(json!([{"index": index, "delta": delta, "logprobs": null, "finish_reason": null}]))
        };
        (0..roles).map(role).collect()
    }

    fn events(&mut self, index: usize, total: Option<Tally>) -> String {
        let choice = self.choices[index].take(index, &self.subject.delivery, &self.subject.vocabulary);
        let Some(total) = total else { return self.event(json!([choice])) };
        self.envelope["timings"] = timings(total);
        let mut events = self.event(json!([choice]));
        if self.subject.delivery.include_usage {
            self.envelope["usage"] = self.usage(total);
            events += &self.event(json!([]));
        }
        events + "data: [DONE]\n\n"
    }

    fn error_event(&mut self, error: &ApiError) -> String {
        error.event()
    }
}
