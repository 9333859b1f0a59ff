//! The APIs in which an answer can be asked for. Each turns its request into a chat's fields, and writes the answer.

mod blocks;
mod choices;
pub mod completions;
pub mod messages;
pub mod responses;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use weir_protocol::error::ApiError;

use super::fields::Fields;
use super::request::{Delivery, Route};
use crate::answer::{FinishReason, Part};
use crate::job::Tally;
use crate::sampling::Scores;
use crate::vocabulary::Vocabulary;

pub type MakeWriter = Box<dyn FnOnce(Subject) -> Box<dyn Writer>>;

pub trait Api: Sync {
    fn route(&self) -> Route {
        Route::Chat
    }

    fn prompt_field(&self) -> &'static str;

    /// Rewrites the fields as those of its route in OpenAI's completions API.
    fn translate(&self, fields: &mut Fields) -> Result<MakeWriter, ApiError>;

    fn error_body(&self, error: &ApiError) -> Value {
        error.body()
    }
}

/// What a writer knows before the first token.
pub struct Subject {
    pub model: String,
    pub vocabulary: Arc<Vocabulary>,
    pub delivery: Delivery,
    pub choices: usize,
    pub prompt_tokens: usize,
    pub stops: Vec<String>,
    pub can_think: bool,
}

/// More of one choice.
pub struct Piece {
    pub parts: Vec<Part>,
    pub scores: Vec<Scores>,
    /// On its last piece.
    pub reason: Option<FinishReason>,
}

/// Pieces are added, and then taken out as a stream's events or as one whole answer.
pub trait Writer: Send {
    fn add(&mut self, choice: usize, piece: Piece);
    fn whole(&mut self, total: Tally) -> Value;
    fn opening(&mut self) -> String;
    /// For what was added since the last time. With `total`, they end the stream.
    fn events(&mut self, choice: usize, total: Option<Tally>) -> String;
    fn error_event(&mut self, error: &ApiError) -> String;
}

fn seconds_since_1970() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

/// An event that is named after its `type`.
fn named_event(event: &Value) -> String {
    format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap_or_default())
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
        "predicted_per_second": speed(total.completion_tokens.saturating_sub(1), total.generation),
        "sampling_ms": milliseconds(total.sampling),
        "draft_n": total.drafted,
        "draft_n_accepted": total.accepted,
    })
}
