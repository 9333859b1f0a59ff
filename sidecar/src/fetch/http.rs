//! Requests to the model's server, and when to try one again.

use std::path::Path;
use std::time::{Duration, SystemTime};

use reqwest::header::{AUTHORIZATION, LOCATION, RETRY_AFTER};
use reqwest::{Certificate, Client, Method, NoProxy, Proxy, RequestBuilder, Response, StatusCode, redirect};
use tokio::sync::watch;
use url::Url;
use weir_protocol::download::{Download, Pause};
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;

use super::failures::failed;

/// Tries that bring no new byte, before giving up so that status shows why. The kubelet then starts the fetch again.
const FRUITLESS_TRIES: u32 = 2;
/// Once the server has sent something, or has asked for patience.
const HOPEFUL_TRIES: u32 = 8;
/// It doubles with each fruitless try.
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
const SILENCE_LIMIT: Duration = Duration::from_secs(60);

/// Why one try failed, and whether to make another.
pub struct TryError {
    failure: Failure,
    is_retryable: bool,
    /// How long the server wants to be left alone.
    retry_after: Option<Duration>,
}

impl TryError {
    pub fn permanent(failure: Failure) -> Self {
        Self { is_retryable: false, ..failure.into() }
    }
}

impl From<Failure> for TryError {
    fn from(failure: Failure) -> Self {
        Self { is_retryable: failure.reason == Reason::DownloadFailed, failure, retry_after: None }
    }
}

pub struct Http<'a> {
    following: Client,
    same_host: Client,
    token: Option<&'a str>,
    pub progress: &'a watch::Sender<Download>,
}

impl<'a> Http<'a> {
    pub fn new(
        token: Option<&'a str>,
        proxy: Option<&str>,
        ca_file: Option<&Path>,
        progress: &'a watch::Sender<Download>,
    ) -> Result<Self, Failure> {
        // reqwest's own error would quote the password.
        let malformed = |_| Failure::new(Reason::DownloadFailed, "Write the proxy as http://USER:PASSWORD@HOST:PORT.");
        let proxy = proxy.map(Proxy::all).transpose().map_err(malformed)?;
        let authorities = ca_file.map(read_authorities).transpose()?.unwrap_or_default();
        let client = |redirects| {
            let mut builder =
                Client::builder().user_agent(concat!("weir/", env!("CARGO_PKG_VERSION"))).redirect(redirects);
            builder = builder.tls_certs_merge(authorities.clone());
            if let Some(proxy) = &proxy {
                builder = builder.proxy(proxy.clone().no_proxy(NoProxy::from_env()));
            }
            let built = builder.connect_timeout(Duration::from_secs(10)).read_timeout(SILENCE_LIMIT).build();
            built.map_err(|error| failed("Cannot set up HTTP", error))
        };
        let same_host = redirect::Policy::custom(|attempt| match attempt.previous() {
            [first, rest @ ..] if rest.len() < 10 && first.origin() == attempt.url().origin() => attempt.follow(),
            _ => attempt.stop(),
        });
        Ok(Self { following: client(redirect::Policy::default())?, same_host: client(same_host)?, token, progress })
    }

    pub fn get(&self, url: &Url) -> RequestBuilder {
        self.same_host.get(url.clone())
    }

    /// For the headers of `url`'s own host, which may redirect for a renamed repository, and not of its CDN.
    pub fn head(&self, url: &Url) -> RequestBuilder {
        self.same_host.head(url.clone())
    }

    /// reqwest would give the token back to a host that redirects to itself, so other hosts get a request of their own.
    async fn exchange(&self, mut request: RequestBuilder) -> reqwest::Result<Response> {
        if let Some(token) = self.token {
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
        let response = self.exchange(request).await.map_err(|error| broken(url, error))?;
        let (reason, advice) = match response.status().as_u16() {
            ..=399 => return Ok(response),
            404 | 410 => (Reason::ModelNotFound, "Check model.source."),
            401 | 403 => (Reason::ModelAccessDenied, "Check model.source; a private model needs model.secretName."),
            429 => (Reason::DownloadFailed, "It will be tried again. A token or model.cacheClaim may help."),
            _ => (Reason::DownloadFailed, "It will be tried again."),
        };
        let failure = Failure::new(reason, format!("{} answered {}. {advice}", shown(url), response.status()));
        let retry_after =
            response.headers().get(RETRY_AFTER).and_then(|value| pause(value.to_str().ok()?, SystemTime::now()));
        let is_limited = response.status() == StatusCode::TOO_MANY_REQUESTS;
        Err(TryError { retry_after: retry_after.or(is_limited.then_some(Duration::ZERO)), ..failure.into() })
    }

    /// Tries for as long as that may help.
    pub async fn retry<T>(&self, mut attempt: impl AsyncFnMut() -> Result<T, TryError>) -> Result<T, Failure> {
        let mut furthest = self.progress.borrow().received_bytes;
        let mut fruitless = 0;
        loop {
            let TryError { failure, is_retryable, retry_after } = match attempt().await {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            let received = self.progress.borrow().received_bytes;
            fruitless = if received > furthest { 0 } else { fruitless + 1 };
            furthest = furthest.max(received);
            let tries = if furthest > 0 || retry_after.is_some() { HOPEFUL_TRIES } else { FRUITLESS_TRIES };
            if !is_retryable || fruitless >= tries {
                return Err(failure);
            }
            let pause = retry_after.unwrap_or_default().clamp(RETRY_PAUSE * (1 << fruitless), LONGEST_PAUSE);
            tracing::warn!(bytes = received, seconds = pause.as_secs(), "trying again: {}", failure.message);
            self.progress.send_modify(|it| it.pause = Some(retry_after.map_or(Pause::Retry, |_| Pause::RateLimit)));
            tokio::time::sleep(pause).await;
            self.progress.send_modify(|it| it.pause = None);
        }
    }
}

fn read_authorities(file: &Path) -> Result<Vec<Certificate>, Failure> {
    let text = std::fs::read_to_string(file).map_err(|error| failed("Cannot read the private CA", error))?;
    match Certificate::from_pem_bundle(as_meant(&text).as_bytes()) {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err(Failure::new(Reason::DownloadFailed, "Put certificates in PEM in the ca.crt of hub.caConfigMap.")),
    }
}

fn pause(retry_after: &str, now: SystemTime) -> Option<Duration> {
    let until_date = || Some(httpdate::parse_http_date(retry_after).ok()?.duration_since(now).unwrap_or_default());
    retry_after.parse().ok().map(Duration::from_secs).or_else(until_date)
}

/// A URL for a message: without the user and the query, which may hold credentials.
pub fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

pub fn broken(url: &Url, error: reqwest::Error) -> Failure {
    let mut failure = failed(&format!("Cannot download {}", shown(url)), error.without_url());
    failure.message += if failure.message.contains("UnknownIssuer") {
        ". If it has a private CA, set hub.caConfigMap in Weir's chart."
    } else {
        ". Check that pods can reach it, or set hub.proxy in Weir's chart."
    };
    failure
}

/// A Secret or a ConfigMap made from a file usually ends in a newline, and may begin with a byte-order mark.
pub fn as_meant(secret: &str) -> &str {
    secret.trim_start_matches('\u{feff}').trim()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(10);
        let headers = ["7", "Thu, 01 Jan 1970 00:01:00 GMT", "Thu, 01 Jan 1970 00:00:01 GMT", "soon"];
        assert_eq!(headers.map(|it| pause(it, now).map(|it| it.as_secs())), [Some(7), Some(50), Some(0), None]);
    }
}
