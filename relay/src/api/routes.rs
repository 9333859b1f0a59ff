//! The routes that reach an engine.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestType {
    Chat,
    Completion,
    Embedding,
}

impl RequestType {
    pub fn of_route(path: &str) -> Option<Self> {
        match path {
            "/v1/chat/completions" => Some(Self::Chat),
            "/v1/completions" => Some(Self::Completion),
            "/v1/embeddings" => Some(Self::Embedding),
            _ => None,
        }
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Chat => "chat",
            Self::Completion => "completion",
            Self::Embedding => "embedding",
        }
    }
}

/// For a route of the tokenizer, its path in llama-server, vLLM and weir-server.
pub fn tokenizer_route(path: &str) -> Option<&'static str> {
    ["/tokenize", "/detokenize"].into_iter().find(|route| *route == path.strip_prefix("/v1").unwrap_or(path))
}
