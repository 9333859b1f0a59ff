//! Every API format that Weir relays. To add one, write its file and list it here.

pub mod chat;
mod completions;
mod embeddings;
mod messages;
mod rerank;
mod responses;
mod score;
mod transcriptions;

use super::format::Format;

pub static FORMATS: &[&dyn Format] = &[
    &chat::Chat,
    &completions::Completions,
    &embeddings::Embeddings,
    &messages::Messages,
    &rerank::Rerank,
    &responses::Responses,
    &score::Score,
    &transcriptions::Transcriptions,
];
