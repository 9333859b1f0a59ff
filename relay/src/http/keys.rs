//! The two headers in which clients send an API key.

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue};

/// Anthropic's clients use it.
const API_KEY: HeaderName = HeaderName::from_static("x-api-key");

/// Copies an `x-api-key` into a missing `Authorization`, so that only that one needs to be read.
pub fn unify(headers: &mut HeaderMap) {
    if let Some(key) = headers.get(API_KEY)
        && !headers.contains_key(AUTHORIZATION)
        && let Ok(bearer) = HeaderValue::from_bytes(&[b"Bearer ", key.as_bytes()].concat())
    {
        headers.insert(AUTHORIZATION, bearer);
    }
}

/// The key in an `Authorization` header.
pub fn bearer(authorization: &HeaderValue) -> Option<&[u8]> {
    let (scheme, key) = authorization.as_bytes().split_at_checked("Bearer ".len())?;
    Some(key.trim_ascii()).filter(|key| scheme.eq_ignore_ascii_case(b"Bearer ") && !key.is_empty())
}

/// The keys in both headers. A client that is set up for two providers may send a different one in each.
pub fn all(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let api_key = headers.get(API_KEY).map(|key| key.as_bytes().trim_ascii()).filter(|key| !key.is_empty());
    headers.get(AUTHORIZATION).and_then(bearer).into_iter().chain(api_key)
}

/// Removes both, and returns `Authorization`.
pub fn take(headers: &mut HeaderMap) -> Option<HeaderValue> {
    headers.remove(API_KEY);
    headers.remove(AUTHORIZATION)
}
