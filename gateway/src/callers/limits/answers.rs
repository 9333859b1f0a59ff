//! What a client is told of its limits, in OpenAI's form.

use http::{HeaderMap, HeaderName, HeaderValue};
use weir_protocol::error::ApiError;

use super::account::{Account, Allowance, Exceeded, Limit, Relief, Terms};

static REQUEST_HEADERS: [HeaderName; 3] = [
    HeaderName::from_static("x-ratelimit-limit-requests"),
    HeaderName::from_static("x-ratelimit-remaining-requests"),
    HeaderName::from_static("x-ratelimit-reset-requests"),
];
static TOKEN_HEADERS: [HeaderName; 3] = [
    HeaderName::from_static("x-ratelimit-limit-tokens"),
    HeaderName::from_static("x-ratelimit-remaining-tokens"),
    HeaderName::from_static("x-ratelimit-reset-tokens"),
];

/// What was left of a minute's limits when a request was admitted or refused.
#[derive(Clone, Copy, Default)]
pub struct Allowances {
    requests: Option<Allowance>,
    tokens: Option<Allowance>,
}

impl Allowances {
    pub fn of(account: &Account, terms: Terms<'_>) -> Self {
        let [requests, tokens] =
            [Limit::RequestsPerMinute, Limit::TokensPerMinute].map(|it| account.allowance(terms, it));
        Self { requests, tokens }
    }

    pub fn tell(self, headers: &mut HeaderMap) {
        // Growing once costs less than growing twice. One more is for the request's id.
        headers.reserve(REQUEST_HEADERS.len() * [self.requests, self.tokens].iter().flatten().count() + 1);
        for (allowance, [limit, remaining, reset]) in [(self.requests, &REQUEST_HEADERS), (self.tokens, &TOKEN_HEADERS)]
        {
            let Some(allowance) = allowance else { continue };
            headers.insert(limit, allowance.allowed.into());
            headers.insert(remaining, allowance.remaining.into());
            match allowance.reset.as_millis().div_ceil(1000) {
                // That of every request that is admitted.
                60 => _ = headers.insert(reset, HeaderValue::from_static("60s")),
                seconds => headers.extend(format!("{seconds}s").try_into().ok().map(|value| (reset.clone(), value))),
            }
        }
    }
}

pub fn refusal(caller: &str, Exceeded { limit, allowed, need, relief }: Exceeded) -> ApiError {
    let named = format!("{} of {allowed}", limit.field());
    let limited = |message: String| ApiError::new(429, "rate_limit_exceeded", message);
    match relief {
        Relief::After(wait) => {
            let seconds = wait.as_millis().div_ceil(1000).max(1);
            limited(format!("The Caller {caller} is at its {named}. Try again in {seconds} s.")).with_wait(Some(wait))
        }
        Relief::NextMonth(wait) => {
            let message = format!("The Caller {caller} has too little left of its {named} for about {need} more.");
            ApiError::out_of_quota(message, wait)
        }
        Relief::Never if allowed == 0 => {
            ApiError { is_final: true, ..limited(format!("The Caller {caller} has a {named}.")) }
        }
        Relief::Never => {
            let message = format!(
                "This request may take {need} tokens, and the Caller {caller} has a {named}. Shorten its prompt or lower \
                 its max_tokens."
            );
            ApiError { is_final: true, ..limited(message) }
        }
    }
}
