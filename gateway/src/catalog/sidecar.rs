//! The questions that the gateway asks a sidecar. None takes a slot. Each gives `None` if it gets no sensible answer,
//! and has no time limit of its own.

use http::header::AUTHORIZATION;
use http::{HeaderValue, Request, StatusCode, Uri};
use http_body_util::{BodyExt, Limited};
use serde::Deserialize;
use weir_protocol::offer::KEY_ROUTE;
use weir_relay::http::upstream::Upstream;

use super::listing::RevisionId;
use super::pod::Traits;

const SLOTS_ROUTE: &str = "/v1/tokenMetrics";
const MAX_SLOTS: u32 = 4096;
/// The answer also lists each running request, in a few hundred bytes.
const MAX_ANSWER_BYTES: usize = 512 * MAX_SLOTS as usize;

#[derive(Deserialize)]
struct TokenMetrics {
    slots_total: u32,
    revision: Option<String>,
    #[serde(default)]
    takes_adapters: bool,
}

pub async fn traits(sidecar: &Upstream) -> Option<Traits> {
    let response = sidecar.get(SLOTS_ROUTE).await.ok()?;
    if response.status() != StatusCode::OK {
        return None;
    }
    let body = Limited::new(response.into_body(), MAX_ANSWER_BYTES).collect().await.ok()?;
    parse_traits(&body.to_bytes())
}

fn parse_traits(body: &[u8]) -> Option<Traits> {
    let metrics: TokenMetrics = serde_json::from_slice(body).ok()?;
    Some(Traits {
        slots: metrics.slots_total.clamp(1, MAX_SLOTS),
        revision: metrics.revision.as_deref().and_then(RevisionId::parse),
        takes_adapters: metrics.takes_adapters,
    })
}

/// Whether it refuses a request that has no key.
pub async fn checks_keys(sidecar: &Upstream) -> Option<bool> {
    let accepts_no_key = accepts(sidecar, None).await?;
    Some(!accepts_no_key)
}

/// Whether it would serve a request with this `Authorization` header.
pub async fn accepts(sidecar: &Upstream, authorization: Option<&HeaderValue>) -> Option<bool> {
    let mut request = Request::default();
    *request.uri_mut() = Uri::from_static(KEY_ROUTE);
    if let Some(authorization) = authorization {
        request.headers_mut().insert(AUTHORIZATION, authorization.clone());
    }
    let response = sidecar.send(request).await.ok()?;
    let status = response.status();
    response.into_body().discard().await;
    match status {
        StatusCode::OK => Some(true),
        StatusCode::UNAUTHORIZED => Some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_are_kept_within_bounds_and_nonsense_is_no_answer() {
        let parse_slots = |body: &[u8]| parse_traits(body).map(|traits| traits.slots);
        assert_eq!(parse_slots(br#"{"active_slots": [{}], "slots_total": 8}"#), Some(8));
        assert_eq!(parse_slots(br#"{"slots_total": 0}"#), Some(1));
        assert_eq!(parse_slots(br#"{"slots_total": 1000000}"#), Some(4096));
        for nonsense in ["", "{}", r#"{"slots_total": -1}"#, r#"{"slots_total": "8"}"#] {
            assert_eq!(parse_slots(nonsense.as_bytes()), None, "{nonsense}");
        }
    }
}
