//! Which web pages may call the gateway from a browser.

use http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE,
    ACCESS_CONTROL_REQUEST_HEADERS, CONTENT_TYPE, VARY,
};
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};
use weir_protocol::error::ApiError;
use weir_relay::http::body::AnswerBody;
use weir_relay::http::message::error_response;

#[derive(Clone, clap::Args)]
pub struct Origins {
    /// The origins whose pages may call it from a browser, such as https://chat.example.com, or * for all [default: none]
    #[arg(long, env = "WEIR_ALLOWED_ORIGINS", value_name = "ORIGIN,…", value_delimiter = ',', value_parser = parse)]
    allowed_origins: Vec<String>,
}

/// Spells it as browsers do.
fn parse(text: &str) -> Result<String, &'static str> {
    let origin = text.trim().trim_end_matches('/').to_ascii_lowercase();
    match origin.split_once("://") {
        Some((_, host)) if !host.is_empty() && !host.contains(['/', '*']) => Ok(origin),
        None if origin.is_empty() || origin == "*" => Ok(origin),
        _ => Err("write each as SCHEME://HOST[:PORT], or * for all"),
    }
}

impl Origins {
    fn allow(&self, origin: &HeaderValue) -> bool {
        self.allowed_origins.iter().any(|allowed| allowed == "*" || allowed == origin)
    }

    /// The answer to a page's request, if it is to go no further.
    pub fn intercept(
        &self,
        origin: &HeaderValue,
        method: &Method,
        headers: &HeaderMap,
    ) -> Option<Response<AnswerBody>> {
        if self.allow(origin) {
            return (method == Method::OPTIONS).then(|| Self::preflight(headers));
        }
        // A browser asks before it sends JSON to another origin. Text and forms it sends without asking.
        let is_json = headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"));
        let is_same_origin = headers.get("sec-fetch-site").is_some_and(|site| site == "same-origin");
        let message = "Pages of this origin may not call the gateway. See the chart's gateway.allowedOrigins.";
        (method == Method::OPTIONS || (method == Method::POST && !is_json && !is_same_origin))
            .then(|| error_response(&ApiError::new(403, "origin_not_allowed", message)))
    }

    /// The answer to a browser that asks whether it may send a request.
    fn preflight(headers: &HeaderMap) -> Response<AnswerBody> {
        let mut response = Response::new(AnswerBody::whole(""));
        *response.status_mut() = StatusCode::NO_CONTENT;
        response.headers_mut().insert(ACCESS_CONTROL_MAX_AGE, HeaderValue::from_static("600"));
        if let Some(asked) = headers.get(ACCESS_CONTROL_REQUEST_HEADERS) {
            response.headers_mut().insert(ACCESS_CONTROL_ALLOW_HEADERS, asked.clone());
        }
        response
    }

    /// Lets a page read an answer or not, whatever the engine has said.
    pub fn mark(&self, origin: HeaderValue, answer: &mut HeaderMap) {
        answer.insert(VARY, HeaderValue::from_static("Origin"));
        if self.allow(&origin) {
            answer.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
            answer.insert(ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("*"));
        } else {
            answer.remove(ACCESS_CONTROL_ALLOW_ORIGIN);
        }
    }
}
