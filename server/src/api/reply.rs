//! Reads the scheduler's updates, and has a format's writer make an answer of them, whole or as a stream.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use tokio::sync::mpsc::UnboundedReceiver;
use weir_protocol::error::ApiError;

use super::formats::{Piece, Writer};
use super::refusal::engine_failed;
use super::request::Delivery;
use super::state::{Server, off_thread};
use crate::answer::FinishReason;
use crate::chat::Reader;
use crate::job::{Tally, Update};
use crate::sampling::Scores;

/// Parsing starts from the top each time. So after it, a stream waits this many times as long before it parses again.
const REST_AFTER_PARSING: u32 = 10;

pub struct Reply {
    server: Arc<Server>,
    delivery: Delivery,
    updates: UnboundedReceiver<(usize, Update)>,
    /// `best_of` for each prompt.
    choices: Vec<Choice>,
    total: Tally,
    writer: Box<dyn Writer>,
}

struct Choice {
    reader: Reader,
    scores: Vec<Scores>,
    reason: Option<FinishReason>,
    next_parse: Instant,
}

impl Reply {
    pub fn new(
        server: Arc<Server>,
        delivery: Delivery,
        readers: Vec<Reader>,
        writer: Box<dyn Writer>,
        updates: UnboundedReceiver<(usize, Update)>,
    ) -> Self {
        let choice = |reader| Choice { reader, scores: Vec::new(), reason: None, next_parse: Instant::now() };
        Self {
            server,
            delivery,
            updates,
            choices: readers.into_iter().map(choice).collect(),
            total: Tally::default(),
            writer,
        }
    }

    pub async fn send(mut self) -> Result<Response, ApiError> {
        if self.delivery.stream {
            return Ok(self.stream());
        }
        while !self.is_complete() {
            self.receive().await?;
        }
        // With logprobs this is megabytes, and this thread carries every stream.
        let body = off_thread(move || {
            for index in 0..self.choices.len() {
                let piece = self.take_piece(index)?;
                self.writer.add(index, piece);
            }
            Ok(self.writer.whole(self.total).to_string())
        });
        Ok(([(CONTENT_TYPE, "application/json")], body.await?).into_response())
    }

    fn stream(mut self) -> Response {
        let opening = self.writer.opening();
        let rest = stream::unfold(Some(self), async |reply| {
            let mut reply = reply?;
            Some(match reply.next_events().await {
                Err(error) => (reply.writer.error_event(&error), None),
                Ok(events) if reply.is_complete() => (events, None),
                Ok(events) => (events, Some(reply)),
            })
        });
        let body = Body::from_stream(stream::iter([opening]).chain(rest).map(Ok::<_, Infallible>));
        ([(CONTENT_TYPE, "text/event-stream"), (CACHE_CONTROL, "no-cache")], body).into_response()
    }

    async fn next_events(&mut self) -> Result<String, ApiError> {
        loop {
            let index = self.receive().await?;
            let Choice { reason, next_parse, .. } = self.choices[index];
            let began = Instant::now();
            if reason.is_none() && began < next_parse {
                continue;
            }
            let piece = self.take_piece(index)?;
            if self.choices[index].reader.parses() {
                self.choices[index].next_parse = began + began.elapsed() * REST_AFTER_PARSING;
            }
            if piece.parts.is_empty() && piece.scores.is_empty() && piece.reason.is_none() {
                continue;
            }
            self.writer.add(index, piece);
            return Ok(self.writer.events(index, self.is_complete().then_some(self.total)));
        }
    }

    fn is_complete(&self) -> bool {
        self.choices.iter().all(|choice| choice.reason.is_some())
    }

    /// Returns the choice that has changed.
    async fn receive(&mut self) -> Result<usize, ApiError> {
        let (index, update) = self.updates.recv().await.ok_or_else(engine_failed)?;
        let choice = &mut self.choices[index];
        match update {
            Update::Failed(error) => return Err(error),
            Update::Output(text, scores) => {
                choice.reader.push(&text);
                choice.scores.extend(scores);
            }
            Update::Finished(reason, tally) => {
                choice.reason = Some(reason);
                add(&mut self.total, tally, index % self.delivery.best_of == 0);
            }
        }
        Ok(index)
    }

    /// What a choice has gained since the last time.
    fn take_piece(&mut self, index: usize) -> Result<Piece, ApiError> {
        let (choice, metrics) = (&mut self.choices[index], &self.server.metrics);
        let parts = choice.reader.read(choice.reason).inspect_err(|_| metrics.count_end("error"))?;
        let reason = match choice.reason {
            Some(FinishReason::Stop) if choice.reader.has_calls() => Some(FinishReason::ToolCalls),
            other => other,
        };
        if let Some(reason) = reason {
            metrics.count_end(reason.label());
        }
        Ok(Piece { parts, scores: std::mem::take(&mut choice.scores), reason })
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
    total.thought_tokens += choice.thought_tokens;
    total.drafted += choice.drafted;
    total.accepted += choice.accepted;
    total.generation = total.generation.max(choice.generation);
    total.sampling += choice.sampling;
}
