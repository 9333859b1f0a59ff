//! From a request for an answer, in any format, to the scheduler's jobs.

use std::sync::Arc;
use std::time::Instant;

use axum::response::Response;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use weir_protocol::error::ApiError;

use super::formats::{Api, Subject};
use super::input::{Input, Room};
use super::refusal::refusal;
use super::reply::Reply;
use super::request::{self, Prompts, Request};
use super::state::{Loaded, Server, Upload};
use crate::chat::{Chat, Reader, Turn};
use crate::job::{Job, Update, Work};
use crate::llama::{Task, Tokenizer};
use crate::outline::{Format, Outline};
use crate::output::{Output, TextRules};
use crate::sampling::Sampler;
use crate::sampling::constraint::Constraint;
use crate::vocabulary::Token;

/// In one answer that is not streamed. Each takes about a kilobyte while the answer is written.
const MAX_SCORES: usize = 200_000;

/// A request's choices, in order.
struct Prepared {
    jobs: Vec<Job>,
    readers: Vec<Reader>,
    subject: Subject,
}

/// A prompt's tokens, and the text that its choices begin with.
struct Prompt {
    tokens: Vec<Token>,
    echo: String,
}

pub async fn complete(api: &'static dyn Api, server: Arc<Server>, body: Upload) -> Response {
    answer(api, server, body).await.unwrap_or_else(|error| refusal(&error, api.error_body(&error)))
}

async fn answer(api: &'static dyn Api, server: Arc<Server>, body: Upload) -> Result<Response, ApiError> {
    let arrived = Instant::now();
    let (updates, receiver) = unbounded_channel();
    let prepared = server.prepare(body, move |loaded, mut fields| {
        loaded.check_task(Task::Generate)?;
        let writer = api.translate(&mut fields)?;
        let request = request::parse(api.route(), fields, &loaded.tokenizer.vocabulary)?;
        let room = Room { tokens: loaded.context_length - 1, ..loaded.room(api.prompt_field()) };
        let Prepared { jobs, readers, subject } = prepare(request, loaded, room, arrived, &updates)?;
        Ok((jobs, readers, subject.delivery, writer(subject)))
    });
    let (jobs, readers, delivery, writer) = prepared.await?;
    let tickets = std::iter::repeat_with(|| server.ticket()).take(jobs.len()).collect::<Result<Vec<_>, _>>()?;
    server.metrics.n.observe(delivery.n as f64);
    server.metrics.best_of.observe(delivery.best_of as f64);
    server.submit(Work::Answers(jobs.into_iter().zip(tickets).collect()))?;
    Reply::new(server, delivery, readers, writer, receiver).send().await
}

fn prepare(
    request: Request,
    loaded: &Loaded,
    room: Room,
    arrived: Instant,
    updates: &UnboundedSender<(usize, Update)>,
) -> Result<Prepared, ApiError> {
    let Request { prompts, max_tokens, stops, keeps_stop, shows_controls, sampling, format, uses_cache, delivery } =
        request;
    let vocabulary = &loaded.tokenizer.vocabulary;
    let mut rules = TextRules { shown_controls: vocabulary.controls_in(&stops), stops: stops.clone(), keeps_stop };
    let (prompts, outline, turn) = match prompts {
        Prompts::Chat(chat) => {
            let (tokens, mut turn) = chat_prompt(chat, format, loaded, room)?;
            rules.stops.append(&mut turn.stops);
            rules.shown_controls.extend(&loaded.markers);
            (vec![Prompt { tokens, echo: String::new() }], turn.outline.take(), Some(turn))
        }
        Prompts::Texts { inputs, adds_special, echo } => {
            let prompts = inputs.into_iter().map(|input| text_prompt(input, adds_special, echo, room));
            let outline = format.map(|format| Outline { format: Some(format), ..Outline::default() });
            (prompts.collect::<Result<_, _>>()?, outline, None)
        }
    };
    if shows_controls {
        rules.shown_controls.clone_from(&vocabulary.controls);
    }
    rules.shown_controls.sort_unstable();
    let outline = outline.map(|outline| loaded.outliners()?.compile(&outline)).transpose()?;

    let (rules, sampling) = (Arc::new(rules), Arc::new(sampling));
    let (mut jobs, mut readers) = (Vec::new(), Vec::new());
    for prompt in &prompts {
        for sibling in 0..delivery.best_of {
            let constraint = turn.as_ref().map(|turn| turn.constraint(&loaded.tokenizer)).transpose()?;
            let constraint = Constraint { outline: outline.clone(), ..constraint.unwrap_or_default() };
            jobs.push(Job {
                choice: jobs.len(),
                max_tokens: max_tokens.min((loaded.context_length - prompt.tokens.len()) as u32),
                prompt: prompt.tokens.clone(),
                uses_cache,
                sampler: Sampler::new(sampling.clone(), sibling, constraint),
                output: Output::new(rules.clone()),
                arrived,
                updates: updates.clone(),
            });
            let mut reader = Reader::new(turn.as_ref().and_then(|turn| turn.reading.clone()));
            reader.push(&prompt.echo);
            readers.push(reader);
        }
    }
    let tokens: usize = jobs.iter().map(|job| job.max_tokens as usize).sum();
    let scores = sampling.top_logprobs.map_or(0, |alternatives| tokens * (alternatives + 1));
    if delivery.logprobs && !delivery.stream && scores > MAX_SCORES {
        let problem =
            format!("could come to {scores} entries, and {MAX_SCORES} are allowed. Stream, or lower `max_tokens`.");
        return Err(ApiError::invalid_field("logprobs", problem));
    }
    let subject = Subject {
        model: loaded.name.clone(),
        vocabulary: vocabulary.clone(),
        delivery,
        choices: jobs.len(),
        prompt_tokens: prompts.iter().map(|prompt| prompt.tokens.len()).sum(),
        stops,
        can_think: turn.is_some() && loaded.templates()?.can_think,
    };
    Ok(Prepared { jobs, readers, subject })
}

pub fn chat_prompt(
    chat: Chat,
    format: Option<Format>,
    loaded: &Loaded,
    room: Room,
) -> Result<(Vec<Token>, Turn), ApiError> {
    room.check_bytes(chat.conversation.bytes())?;
    let mut turn = Turn::new(chat, format, loaded.templates()?, &loaded.tokenizer)?;
    let tokens = room.fit(Input::Text(std::mem::take(&mut turn.prompt)), Tokenizer::encode_prompt)?;
    Ok((tokens, turn))
}

fn text_prompt(input: Input, adds_special: bool, echoes: bool, room: Room) -> Result<Prompt, ApiError> {
    let typed = if let (Input::Text(text), true) = (&input, echoes) { Some(text.clone()) } else { None };
    let tokens = room.fit(input, if adds_special { Tokenizer::encode_prompt } else { Tokenizer::encode })?;
    let echo = if echoes { typed.unwrap_or_else(|| room.tokenizer.vocabulary.text(&tokens)) } else { String::new() };
    Ok(Prompt { tokens, echo })
}
