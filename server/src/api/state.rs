//! What all the routes share: the model, and the way to the scheduler.

use std::sync::mpsc::Sender;
use std::sync::{Arc, OnceLock};

use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::http::StatusCode;
use weir_protocol::error::ApiError;

use super::fields::Fields;
use super::refusal::engine_failed;
use crate::grammar::Grammars;
use crate::job::{Ticket, Work};
use crate::llama::{Model, Tokenizer};
use crate::metrics::Metrics;
use crate::vocabulary::Vocabulary;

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
    pub vocabulary: Arc<Vocabulary>,
    pub(super) tokenizer: Tokenizer,
    /// Made when first needed, as it takes memory and many services never do.
    grammars: OnceLock<anyhow::Result<Grammars>>,
    pub(super) context_length: usize,
    pub(super) embedding_size: usize,
    pub(super) generates: bool,
}

impl Loaded {
    pub fn new(model: Arc<Model>, context_length: usize) -> Self {
        let embedding_size = model.embedding_size();
        let generates = model.generates();
        let tokenizer = Tokenizer::new(model);
        let vocabulary = Arc::new(tokenizer.vocabulary());
        Self { vocabulary, tokenizer, grammars: OnceLock::new(), context_length, embedding_size, generates }
    }

    pub(super) fn grammars(&self) -> Result<&Grammars, ApiError> {
        let grammars = self.grammars.get_or_init(|| Grammars::new(&self.vocabulary)).as_ref();
        grammars.map_err(|error| ApiError::invalid(format!("`response_format` and `tools` cannot be used: {error}.")))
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
