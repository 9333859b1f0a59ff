//! Reads JSON from a pod.

use http_body_util::{BodyExt, Limited};
use reqwest::redirect::Policy;
use reqwest::{ClientBuilder, RequestBuilder};
use serde::de::DeserializeOwned;

use super::sockets::POLL_TIMEOUT;

/// It goes straight to the address that it is given, and nowhere else.
pub fn client() -> ClientBuilder {
    reqwest::Client::builder().tls_certs_only([]).no_proxy().redirect(Policy::none()).timeout(POLL_TIMEOUT)
}

pub async fn read<T: DeserializeOwned>(request: RequestBuilder, max_bytes: usize) -> anyhow::Result<T> {
    let response = request.send().await?.error_for_status()?;
    let body = Limited::new(reqwest::Body::from(response), max_bytes).collect().await;
    Ok(serde_json::from_slice(&body.map_err(anyhow::Error::from_boxed)?.to_bytes())?)
}
