//! `/v1/chat/completions` and `/v1/completions`.

use std::sync::Arc;
use std::time::Instant;

use axum::response::Response;
use tokio::sync::mpsc::unbounded_channel;
use weir_protocol::error::ApiError;

use super::refusal::Refusal;
use super::reply::Reply;
use super::request::{self, Request, Route};
use super::state::{Server, Upload};
use crate::calls::CallReader;
use crate::job::{Job, Work};
use crate::llama::Input;
use crate::output::Output;
use crate::sampling::Sampler;

/// In one answer that is not streamed. Each takes about a kilobyte while the answer is written.
const MAX_SCORES: usize = 200_000;

pub async fn complete(route: Route, server: Arc<Server>, body: Upload) -> Result<Response, Refusal> {
    let arrived = Instant::now();
    let (updates, receiver) = unbounded_channel();
    let prepared = server.prepare(body, move |loaded, fields| {
        if !loaded.generates {
            return Err(ApiError::invalid("This model only makes embeddings. Use /v1/embeddings."));
        }
        let Request { prompts, max_tokens, stop, sampling, form, uses_cache, echo, delivery } =
            request::parse(route, fields, &loaded.vocabulary)?;
        let (stop, sampling): (Arc<[_]>, _) = (stop.into(), Arc::new(sampling));
        let (mut jobs, mut echoes, mut grammar) = (Vec::new(), Vec::new(), None);
        for prompt in prompts {
            echoes.push(match &prompt {
                Input::Text(text) if echo => text.clone(),
                Input::Tokens(tokens) if echo => loaded.tokenizer.decode(tokens.clone(), "prompt")?,
                _ => String::new(),
            });
            let field = if route == Route::Chat { "messages" } else { "prompt" };
            let prompt = loaded.tokenizer.tokenize(prompt, field, loaded.context_length - 1)?;
            if grammar.is_none() && (form.schema.is_some() || !form.tools.is_empty()) {
                grammar = Some(loaded.grammars()?.compile(&form)?);
            }
            for sibling in 0..delivery.best_of {
                jobs.push(Job {
                    choice: jobs.len(),
                    max_tokens: max_tokens.min((loaded.context_length - prompt.len()) as u32),
                    prompt: prompt.clone(),
                    uses_cache,
                    sampler: Sampler::new(sampling.clone(), sibling, grammar.clone()),
                    output: Output::new(
                        stop.clone(),
                        (!form.tools.is_empty()).then(|| CallReader::new(form.schema.is_none())),
                    ),
                    arrived,
                    updates: updates.clone(),
                });
            }
        }
        let tokens: usize = jobs.iter().map(|job| job.max_tokens as usize).sum();
        let scores = sampling.top_logprobs.map_or(0, |alternatives| tokens * (alternatives + 1));
        if delivery.logprobs && !delivery.stream && scores > MAX_SCORES {
            let problem =
                format!("could come to {scores} entries, and {MAX_SCORES} are allowed. Stream, or lower `max_tokens`.");
            return Err(ApiError::invalid_field("logprobs", problem));
        }
        Ok((jobs, echoes, delivery))
    });
    let (jobs, echoes, delivery) = prepared.await?;
    let tickets = std::iter::repeat_with(|| server.ticket()).take(jobs.len()).collect::<Result<Vec<_>, _>>()?;
    server.metrics.n.observe(delivery.n as f64);
    server.metrics.best_of.observe(delivery.best_of as f64);
    server.submit(Work::Answers(jobs.into_iter().zip(tickets).collect()))?;
    let vocabulary = server.loaded()?.vocabulary.clone();
    Ok(Reply::new(delivery, &server.model_name, vocabulary, &echoes, receiver).send().await?)
}
