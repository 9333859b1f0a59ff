//! Requests to the hub or to a URL's host.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use futures::future::LocalBoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use reqwest::header::{
    AUTHORIZATION, CONTENT_RANGE, ETAG, HeaderMap, IF_RANGE, LAST_MODIFIED, LOCATION, RANGE, RETRY_AFTER,
};
use reqwest::{Certificate, Client, Method, NoProxy, Proxy, RequestBuilder, Response, StatusCode, redirect};
use url::Url;
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;

use super::access::{Access, CONNECT_LIMIT, SILENCE_LIMIT, USER_AGENT};
use super::failures::{broken, failed};
use super::remote::{Opened, Origin};
use super::retry::TryError;

pub struct Http<'a> {
    following: Client,
    same_host: Client,
    access: &'a Access,
}

impl<'a> Http<'a> {
    pub fn new(access: &'a Access) -> Result<Self, Failure> {
        let client = |redirects| {
            // HTTP/2 would put all the ranges on one connection.
            let mut builder = Client::builder().user_agent(USER_AGENT).redirect(redirects).http1_only();
            for authority in &access.authorities {
                builder = builder.tls_certs_merge(Certificate::from_pem_bundle(authority.as_bytes())?);
            }
            if let Some(proxy) = &access.proxy {
                builder = builder.proxy(Proxy::all(proxy)?.no_proxy(NoProxy::from_string(&access.no_proxy)));
            }
            builder.connect_timeout(CONNECT_LIMIT).read_timeout(SILENCE_LIMIT).build()
        };
        let client = |redirects| client(redirects).map_err(|error| failed("Cannot set up HTTP", error));
        let same_host = redirect::Policy::custom(|attempt| match attempt.previous() {
            [first, rest @ ..] if rest.len() < 10 && first.origin() == attempt.url().origin() => attempt.follow(),
            _ => attempt.stop(),
        });
        Ok(Self { following: client(redirect::Policy::default())?, same_host: client(same_host)?, access })
    }

    pub fn get(&self, url: &Url) -> RequestBuilder {
        self.same_host.get(url.clone())
    }

    /// For the headers of `url`'s own host, which may redirect for a renamed repository, and not of its CDN.
    pub fn head(&self, url: &Url) -> RequestBuilder {
        self.same_host.head(url.clone())
    }

    /// reqwest would give the token back to a host that redirects to itself, so other hosts get a request of their own.
    async fn exchange(&self, mut request: RequestBuilder, url: &Url) -> reqwest::Result<Response> {
        if let Some(token) = self.access.token_for(url) {
            request = request.bearer_auth(token);
        }
        let request = request.build()?;
        let onward = request.try_clone().filter(|request| request.method() == Method::GET);
        let response = self.same_host.execute(request).await?;
        let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
        let target = location.and_then(|location| response.url().join(location.to_str().ok()?).ok());
        let Some((mut onward, target)) = onward.zip(target) else { return Ok(response) };
        onward.headers_mut().remove(AUTHORIZATION);
        *onward.url_mut() = target;
        self.following.execute(onward).await
    }

    pub async fn send(&self, request: RequestBuilder, url: &Url) -> Result<Response, TryError> {
        let response = self.exchange(request, url).await.map_err(|error| broken(&shown(url), error.without_url()))?;
        let is_gated = header(response.headers(), "x-error-code") == Some("GatedRepo");
        let (reason, advice) = match (response.status().as_u16(), self.access.token_for(url)) {
            // An empty file has no range.
            (..=399 | 416, _) => return Ok(response),
            (404 | 410, _) => (Reason::ModelNotFound, "Check model.source."),
            (401 | 403, None) if is_gated => (
                Reason::ModelAccessDenied,
                "It is gated: accept its licence on the hub, and put that account's `token` in model.secretName.",
            ),
            (403, Some(_)) if is_gated => (
                Reason::ModelAccessDenied,
                "It is gated: accept its licence on the hub as the token's account, and let the token read gated repositories.",
            ),
            (401 | 403, None) => {
                (Reason::ModelAccessDenied, "Check model.source; a private model needs a `token` in model.secretName.")
            }
            (401 | 403, Some(_)) => {
                (Reason::ModelAccessDenied, "Check model.source, and that the token is valid and may read it.")
            }
            (429, _) => (Reason::DownloadFailed, "It will be tried again. A token or model.cacheClaim may help."),
            _ => (Reason::DownloadFailed, "It will be tried again."),
        };
        let failure = Failure::new(reason, format!("{} answered {}. {advice}", shown(url), response.status()));
        let is_limited = response.status() == StatusCode::TOO_MANY_REQUESTS;
        Err(TryError::after(failure, pause(response.headers(), is_limited, SystemTime::now())))
    }
}

/// One file at a URL.
pub struct AtUrl<'a> {
    pub http: &'a Http<'a>,
    pub url: Url,
}

impl Origin for AtUrl<'_> {
    fn shown(&self) -> String {
        shown(&self.url)
    }

    fn open<'a>(
        &'a self,
        range: Option<Range<u64>>,
        validator: Option<&'a str>,
    ) -> LocalBoxFuture<'a, Result<Opened<'a>, TryError>> {
        let mut request = self.http.get(&self.url);
        if let Some(Range { start, end }) = &range {
            request = request.header(RANGE, format!("bytes={start}-{}", end - 1));
        }
        if let Some(validator) = validator {
            request = request.header(IF_RANGE, validator);
        }
        let opening = async move {
            let response = self.http.send(request, &self.url).await?;
            let headers = response.headers();
            // A weak tag never matches in If-Range.
            let tag = header(headers, ETAG.as_str()).filter(|tag| !tag.starts_with("W/"));
            let validator = tag.or(header(headers, LAST_MODIFIED.as_str())).map(Into::into);
            let sent =
                header(headers, CONTENT_RANGE.as_str()).filter(|_| response.status() == StatusCode::PARTIAL_CONTENT);
            let is_range =
                range.zip(sent).is_some_and(|(range, sent)| sent.starts_with(&format!("bytes {}-", range.start)));
            let size = match sent {
                Some(sent) => sent.rsplit('/').next().and_then(|size| size.parse().ok()),
                None => response.content_length().filter(|_| response.status() == StatusCode::OK),
            };
            let bytes = response.bytes_stream().map_err(|error| broken(&self.shown(), error.without_url()));
            Ok(Opened { is_range, size, validator, bytes: bytes.boxed_local() })
        };
        opening.boxed_local()
    }
}

pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// How long the server wants to be left alone. The hub tells that in `RateLimit`, which it sends with every answer.
fn pause(headers: &HeaderMap, is_limited: bool, now: SystemTime) -> Option<Duration> {
    let seconds = |text: &str| text.parse().ok().map(Duration::from_secs);
    let until_date = |text| Some(httpdate::parse_http_date(text).ok()?.duration_since(now).unwrap_or_default());
    let retry_after = header(headers, RETRY_AFTER.as_str()).and_then(|text| seconds(text).or_else(|| until_date(text)));
    let parameters = header(headers, "ratelimit").into_iter().flat_map(|text| text.split([';', ',']));
    let reset = parameters.filter_map(|parameter| seconds(parameter.trim().strip_prefix("t=")?)).max();
    retry_after.or(is_limited.then(|| reset.unwrap_or_default()))
}

/// A URL for a message: without the user and the query, which may hold credentials.
fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_is_seconds_or_a_date_or_the_reset_of_a_limit_that_was_reached() {
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(10);
        for (name, value, is_limited, expected) in [
            ("retry-after", "7", false, Some(7)),
            ("retry-after", "Thu, 01 Jan 1970 00:01:00 GMT", true, Some(50)),
            ("retry-after", "Thu, 01 Jan 1970 00:00:01 GMT", false, Some(0)),
            ("retry-after", "soon", false, None),
            ("ratelimit", r#""resolvers";r=0;t=55"#, true, Some(55)),
            ("ratelimit", r#""resolvers";r=9;t=55"#, false, None),
        ] {
            let headers = HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]);
            assert_eq!(pause(&headers, is_limited, now).map(|pause| pause.as_secs()), expected, "{value}");
        }
    }
}
