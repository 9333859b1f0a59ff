//! Writes the scheduler's updates in OpenAI's form, whole or as a stream.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedReceiver;
use weir_protocol::error::ApiError;

use super::choice::Choice;
use super::refusal::engine_failed;
use super::request::{Delivery, Route};
use super::state::off_thread;
use crate::job::{Tally, Update};
use crate::vocabulary::Vocabulary;

pub struct Reply {
    delivery: Delivery,
    vocabulary: Arc<Vocabulary>,
    updates: UnboundedReceiver<(usize, Update)>,
    /// `best_of` for each prompt.
    choices: Vec<Choice>,
    total: Tally,
    /// The fields that every chunk repeats.
    envelope: Value,
}

impl Reply {
    /// Each choice begins with its prompt's echo.
    pub fn new(
        delivery: Delivery,
        model: &str,
        vocabulary: Arc<Vocabulary>,
        echoes: &[String],
        updates: UnboundedReceiver<(usize, Update)>,
    ) -> Self {
        let (prefix, object) = match delivery.route {
            Route::Chat if delivery.stream => ("chatcmpl", "chat.completion.chunk"),
            Route::Chat => ("chatcmpl", "chat.completion"),
            Route::Text => ("cmpl", "text_completion"),
        };
        let id = format!("{prefix}-{:032x}", fastrand::u128(..));
        let created = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let envelope = json!({"id": id, "object": object, "created": created, "model": model});
        let mut choices: Vec<Choice> = (0..echoes.len() * delivery.best_of).map(|_| Choice::default()).collect();
        choices.iter_mut().enumerate().for_each(|(index, choice)| choice.text += &echoes[index / delivery.best_of]);
        Self { delivery, vocabulary, updates, choices, total: Tally::default(), envelope }
    }

    pub async fn send(mut self) -> Result<Response, ApiError> {
        if self.delivery.stream {
            return Ok(self.stream());
        }
        while !self.is_complete() {
            self.receive().await?;
        }
        // With logprobs this is megabytes, and this thread carries every stream.
        let body = off_thread(move || Ok(self.whole())).await?;
        Ok(([(CONTENT_TYPE, "application/json")], body).into_response())
    }

    fn is_complete(&self) -> bool {
        self.choices.iter().all(|choice| choice.reason.is_some())
    }

    /// Returns the choice that has changed.
    async fn receive(&mut self) -> Result<usize, ApiError> {
        let (index, update) = self.updates.recv().await.ok_or_else(engine_failed)?;
        match update {
            Update::Failed(error) => return Err(error),
            Update::Output(parts, scores) => self.choices[index].add(parts, scores),
            Update::Finished(reason, tally) => {
                self.choices[index].reason = Some(reason);
                add(&mut self.total, tally, index % self.delivery.best_of == 0);
            }
        }
        Ok(index)
    }

    fn whole(mut self) -> String {
        let (Delivery { n, best_of, .. }, mut choices) = (self.delivery, Vec::new());
        for siblings in self.choices.chunks_mut(best_of) {
            if best_of > n {
                siblings.sort_by(|a, b| b.mean_logprob().total_cmp(&a.mean_logprob()));
            }
            for choice in &mut siblings[..n] {
                choices.push(choice.take(choices.len(), &self.delivery, &self.vocabulary));
            }
        }
        self.envelope["choices"] = choices.into();
        self.envelope["usage"] = usage(self.total);
        self.envelope["timings"] = timings(self.total);
        self.envelope.to_string()
    }

    fn stream(mut self) -> Response {
        let roles = if self.delivery.route == Route::Chat { self.choices.len() } else { 0 };
        let role = |index| {
            let delta = json!({"role": "assistant", "content": ""});
            self.event(json!([{"index": index, "delta": delta, "logprobs": null, "finish_reason": null}]))
        };
        let opening: Vec<_> = (0..roles).map(role).collect();
        let rest = stream::unfold(Some(self), async |reply| {
            let mut reply = reply?;
            Some(match reply.receive().await {
                Err(error) => (error.event(), None),
                Ok(index) if reply.is_complete() => (reply.closing(index), None),
                Ok(index) => (reply.chunk(index), Some(reply)),
            })
        });
        let body = Body::from_stream(stream::iter(opening).chain(rest).map(Ok::<_, Infallible>));
        ([(CONTENT_TYPE, "text/event-stream"), (CACHE_CONTROL, "no-cache")], body).into_response()
    }

    fn closing(&mut self, last: usize) -> String {
        self.envelope["timings"] = timings(self.total);
        let mut events = self.chunk(last);
        if self.delivery.include_usage {
            self.envelope["usage"] = usage(self.total);
            events += &self.event(json!([]));
        }
        events + "data: [DONE]\n\n"
    }

    fn chunk(&mut self, index: usize) -> String {
        let choice = self.choices[index].take(index, &self.delivery, &self.vocabulary);
        self.event(Value::Array(vec![choice]))
    }

    fn event(&mut self, choices: Value) -> String {
        self.envelope["choices"] = choices;
        format!("data: {}\n\n", self.envelope)
    }
}

/// A prompt counts once, however many choices it has. Choices run side by side, so times do not add up.
fn add(total: &mut Tally, choice: Tally, is_first_of_prompt: bool) {
    if is_first_of_prompt {
        total.prompt_tokens += choice.prompt_tokens;
        total.cached_tokens += choice.cached_tokens;
        total.prefill = total.prefill.max(choice.prefill);
    }
    total.completion_tokens += choice.completion_tokens;
    total.drafted += choice.drafted;
    total.accepted += choice.accepted;
    total.generation = total.generation.max(choice.generation);
    total.sampling += choice.sampling;
}

fn usage(Tally { prompt_tokens, cached_tokens, completion_tokens, .. }: Tally) -> Value {
    json!({
        "prompt_tokens": prompt_tokens,
        "completion_tokens": completion_tokens,
        "total_tokens": prompt_tokens + completion_tokens,
        "prompt_tokens_details": {"cached_tokens": cached_tokens},
    })
}

/// Under llama-server's names.
fn timings(total: Tally) -> Value {
    let milliseconds = |took: Duration| took.as_secs_f64() * 1000.0;
    let speed = |tokens: u32, took: Duration| if took.is_zero() { 0.0 } else { f64::from(tokens) / took.as_secs_f64() };
    let computed = total.prompt_tokens - total.cached_tokens;
    json!({
        "cache_n": total.cached_tokens,
        "prompt_n": computed,
        "prompt_ms": milliseconds(total.prefill),
        "prompt_per_second": speed(computed, total.prefill),
        "predicted_n": total.completion_tokens,
        "predicted_ms": milliseconds(total.generation),
        // The first token belongs to the prompt's time.
        "predicted_per_second": speed(total.completion_tokens - 1, total.generation),
        "sampling_ms": milliseconds(total.sampling),
        "draft_n": total.drafted,
        "draft_n_accepted": total.accepted,
    })
}
