//! What all the routes share: the model, and the way to the scheduler.

use std::sync::mpsc::Sender;
use std::sync::{Arc, OnceLock};

use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::http::StatusCode;
use weir_protocol::error::ApiError;

use super::fields::Fields;
use super::input::Room;
use super::refusal::engine_failed;
use crate::chat::Templates;
use crate::job::{Ticket, Work};
use crate::llama::{Model, Task, Tokenizer};
use crate::metrics::Metrics;
use crate::outline::Outliners;
use crate::vocabulary::Token;

/// Requests that may wait, each choice counted. In a pod the sidecar holds the queue, and this one stays short.
const MAX_WAITING: i64 = 1024;

pub(super) type Upload = Result<Bytes, BytesRejection>;

pub struct Server {
    pub model_name: String,
    pub loaded: OnceLock<Loaded>,
    /// Each piece of work holds a ticket, which bounds it.
    pub work: Sender<Work>,
    pub metrics: Metrics,
}

/// What the routes need of the model.
pub struct Loaded {
    pub tokenizer: Tokenizer,
    pub(super) name: String,
    /// Or why the model cannot chat. Text completions work either way.
    templates: Result<Templates, String>,
    /// The control tokens that are part of a chat's answer, as those around its thoughts may be.
    pub(super) markers: Vec<Token>,
    /// Made when first needed, as it takes memory and many services never do.
    outliners: OnceLock<anyhow::Result<Outliners>>,
    pub(super) context_length: usize,
    pub(super) embedding_size: usize,
    pub(super) scores_chances: bool,
    task: Task,
}

impl Loaded {
    pub fn new(model: Arc<Model>, name: String, context_length: usize) -> anyhow::Result<Self> {
        let (task, embedding_size) = (model.task, model.embedding_size());
        let scores_chances = model.scores_chances();
        let templates = Templates::new(&model).map_err(|cause| format!("{cause} Use /v1/completions."));
        if let (Err(cause), Task::Generate) = (&templates, task) {
            tracing::warn!("{cause}");
        }
        let tokenizer = Tokenizer::new(model)?;
        let markers = templates.as_ref().map(|it| tokenizer.vocabulary.controls_in(&it.markers)).unwrap_or_default();
        Ok(Self {
            tokenizer,
            name,
            templates,
            markers,
            outliners: OnceLock::new(),
            context_length,
            embedding_size,
            scores_chances,
            task,
        })
    }

    pub(super) fn check_task(&self, asked: Task) -> Result<(), ApiError> {
        let problem = match self.task {
            task if task == asked => return Ok(()),
            Task::Generate if asked == Task::Embed => return Ok(()),
            Task::Generate => "This model is no reranker.",
            Task::Embed => "This model only makes embeddings. Use /v1/embeddings.",
            Task::Rerank => "This model only reranks. Use /v1/rerank.",
        };
        Err(ApiError::invalid(problem))
    }

    /// The whole context.
    pub(super) fn room(&self, field: &'static str) -> Room<'_> {
        Room { tokenizer: &self.tokenizer, field, context_length: self.context_length, tokens: self.context_length }
    }

    pub(super) fn templates(&self) -> Result<&Templates, ApiError> {
        self.templates.as_ref().map_err(ApiError::invalid)
    }

    pub(super) fn outliners(&self) -> Result<&Outliners, ApiError> {
        let outliners =
            self.outliners.get_or_init(|| Outliners::new(&self.tokenizer.vocabulary, &self.markers)).as_ref();
        outliners.map_err(|error| ApiError::invalid(format!("`response_format` and `tools` cannot be used: {error}.")))
    }
}

impl Server {
    pub(super) fn loaded(&self) -> Result<&Loaded, ApiError> {
        self.loaded.get().ok_or_else(|| ApiError::new(503, "model_loading", "The model is loading. Try again shortly."))
    }

    pub(super) fn ticket(&self) -> Result<Ticket, ApiError> {
        let waiting = &self.metrics.waiting;
        (waiting.get() < MAX_WAITING).then(|| Ticket::new(waiting)).ok_or_else(ApiError::queue_full)
    }

    pub(super) fn submit(&self, work: Work) -> Result<(), ApiError> {
        self.work.send(work).map_err(|_| engine_failed())
    }

    /// Parses and tokenizes a request.
    pub(super) async fn prepare<T: Send + 'static>(
        self: &Arc<Self>,
        body: Upload,
        prepare: impl FnOnce(&Loaded, Fields) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let body = body.map_err(|rejection| match rejection.status() {
            StatusCode::PAYLOAD_TOO_LARGE => {
                ApiError::new(413, "body_too_large", "A request body may have 16 MiB, or 1 MiB for the tokenizer.")
            }
            _ => ApiError::invalid(rejection.body_text()),
        })?;
        let server = self.clone();
        let ticket = self.ticket()?;
        off_thread(move || {
            let _waits = ticket;
            prepare(server.loaded()?, Fields::parse(&body)?)
        })
        .await
    }
}

/// Runs `work` on another thread, since this one carries every stream, `/health` and `/metrics`.
pub(super) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    let failed = |_| ApiError::new(500, "internal_error", "The request could not be processed.");
    tokio::task::spawn_blocking(work).await.map_err(failed)?
}
