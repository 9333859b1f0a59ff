//! What an engine's error says about a request.

use serde::Deserialize;
use serde_json::value::RawValue;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The request is at fault, and any engine would say the same.
    Invalid,
    /// The engine has no room for it now.
    Full,
    /// The engine has failed, and another may not.
    Failed,
}

/// Engines give `code` as a number, a word or `null`.
#[derive(Deserialize)]
struct ErrorFields<'a> {
    #[serde(borrow, alias = "http_status_code")]
    code: Option<&'a RawValue>,
    #[serde(rename = "type")]
    kind: Option<&'a str>,
}

impl ErrorKind {
    /// `None` for a success.
    pub fn of_status(status: u16) -> Option<Self> {
        match status {
            200..=299 => None,
            429 | 503 => Some(Self::Full),
            // llama-server answers 501 on a route that its model does not have.
            300..=499 | 501 => Some(Self::Invalid),
            _ => Some(Self::Failed),
        }
    }

    /// From the `error` of an event. vLLM sends clients' mistakes that way too, inside a 200.
    pub(super) fn of_event(error: &str) -> Self {
        let Ok(fields) = serde_json::from_str::<ErrorFields<'_>>(error) else { return Self::Failed };
        let status = fields.code.and_then(|code| code.get().trim_matches('"').parse().ok());
        status.and_then(Self::of_status).unwrap_or(match fields.kind {
            Some("invalid_request_error") => Self::Invalid,
            Some("rate_limit_error" | "overloaded_error") => Self::Full,
            _ => Self::Failed,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_is_judged_by_its_code_or_else_its_type() {
        for (error, expected) in [
            (r#"{"type":"InternalServerError","code":500}"#, ErrorKind::Failed),
            (r#"{"type":"BadRequestError","code":400}"#, ErrorKind::Invalid),
            (r#"{"code":"503"}"#, ErrorKind::Full),
            (r#"{"http_status_code":422}"#, ErrorKind::Invalid),
            (r#"{"type":"invalid_request_error","code":"context_length_exceeded"}"#, ErrorKind::Invalid),
            (r#"{"type":"server_error","code":null}"#, ErrorKind::Failed),
            (r#""it broke""#, ErrorKind::Failed),
        ] {
            assert_eq!(ErrorKind::of_event(error), expected, "{error}");
        }
    }
}
