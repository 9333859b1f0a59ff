//! The routes that reach an engine. No other does, since an engine's others may be administrative.

use std::borrow::Cow;

use http::{Method, Uri};
use percent_encoding::percent_decode_str;
use weir_protocol::error::ApiError;

use super::format::Format;
use super::formats::FORMATS;

const MODELS: &str = "/v1/models";

pub enum Route {
    Inference(&'static dyn Format),
    /// It takes the format's request, and no slot.
    CountTokens(&'static dyn Format),
    /// With its path in llama-server, vLLM and weir-server.
    Tokenizer(&'static str),
    Models,
    /// With the model's id.
    Model(String),
}

impl Route {
    /// `path` is [tidy].
    pub fn of(path: &str) -> Result<Self, ApiError> {
        // Anthropic's clients add /v1 to a base URL, and a service's URL has it already.
        let path = path.strip_prefix("/v1").filter(|rest| rest.starts_with("/v1/")).unwrap_or(path);
        for &format in FORMATS {
            match path.strip_prefix(format.route()) {
                Some("") => return Ok(Self::Inference(format)),
                Some(_) if format.counting_route() == Some(path) => return Ok(Self::CountTokens(format)),
                Some(rest) if rest.starts_with('/') => return Err(format.refusal_below_route()),
                _ => {}
            }
        }
        match path {
            "/tokenize" | "/v1/tokenize" => Ok(Self::Tokenizer("/tokenize")),
            "/detokenize" | "/v1/detokenize" => Ok(Self::Tokenizer("/detokenize")),
            MODELS => Ok(Self::Models),
            _ => match path.strip_prefix("/v1/models/") {
                Some(id) => Ok(Self::Model(percent_decode_str(id).decode_utf8_lossy().into())),
                None => Err(ApiError::unknown_route()),
            },
        }
    }

    pub fn check_method(&self, method: &Method) -> Result<(), ApiError> {
        let expected = if matches!(self, Self::Models | Self::Model(_)) { Method::GET } else { Method::POST };
        if method == expected { Ok(()) } else { Err(ApiError::wrong_method()) }
    }

    /// The format whose form its errors take.
    pub fn format(&self) -> Option<&'static dyn Format> {
        match *self {
            Self::Inference(format) | Self::CountTokens(format) => Some(format),
            Self::Tokenizer(_) | Self::Models | Self::Model(_) => None,
        }
    }

    /// Its own spelling, for the next hop. Engines list their models, and not all can give just one.
    pub fn path(&self) -> &'static str {
        match self {
            Self::Inference(format) => format.route(),
            Self::CountTokens(format) => format.counting_route().unwrap_or_default(),
            Self::Tokenizer(path) => path,
            Self::Models | Self::Model(_) => MODELS,
        }
    }
}

/// Without the doubled and trailing slashes that joining a base URL to a route leaves.
pub fn tidy(path: &str) -> Cow<'_, str> {
    if !path.ends_with('/') && !path.contains("//") {
        return path.into();
    }
    path.split('/').filter(|part| !part.is_empty()).flat_map(|part| ["/", part]).collect::<String>().into()
}

/// Keeps the query, and nothing else.
pub fn set_path(uri: &mut Uri, path: &str) -> Result<(), ApiError> {
    if uri.path() != path || uri.authority().is_some() {
        let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        *uri = format!("{path}{query}").parse().map_err(|_| ApiError::unknown_route())?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_spellings_reach_their_route_and_nothing_else_reaches_the_engine() {
        for (path, expected) in [
            ("//v1//chat/completions/", Ok("/v1/chat/completions")),
            ("/v1/v1/messages/count_tokens", Ok("/v1/messages/count_tokens")),
            ("/v1/models/../../sleep", Ok("/v1/models")),
            ("/v1/responses/resp_1/cancel", Err("no_response_store")),
            ("/v1/messages/../load_lora_adapter", Err("unknown_route")),
            ("/v1/scoreboard", Err("unknown_route")),
            ("/", Err("unknown_route")),
        ] {
            assert_eq!(
                Route::of(&tidy(path)).map(|route| route.path()).map_err(|error| error.code),
                expected,
                "{path}"
            );
        }
        assert!(matches!(Route::of("/v1/models/team%2Fchat:8b"), Ok(Route::Model(id)) if id == "team/chat:8b"));
    }
}
