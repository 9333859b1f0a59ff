//! The routes that take no slot and wake no pod: the lists of models, the tokenizer, and counts of tokens.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, Response};
use hyper::body::Incoming;
use tokio::time::timeout;
use weir_protocol::error::ApiError;
use weir_protocol::offer::Terms;
use weir_protocol::pod::MAX_TOKENIZER_BODY_BYTES;
use weir_relay::api::models;
use weir_relay::http::body::AnswerBody;
use weir_relay::http::message::json_response;
use weir_relay::http::upload;

use super::admit::Admitted;
use super::attempt::{Answer, send};
use super::identify::Client;
use super::resolve;
use super::shared::Shared;
use super::stream::Relayed;
use crate::callers::verify::verify_at;
use crate::catalog::error::unknown_service;
use crate::catalog::pod::Pod;
use crate::catalog::service::Service;

/// The longest wait for a listed pod to become usable.
const POD_WAIT_LIMIT: Duration = Duration::from_secs(3);
const ANSWER_LIMIT: Duration = Duration::from_secs(10);

/// A client's question to one service.
pub struct Question<'a> {
    pub shared: &'a Shared,
    pub client: &'a Client,
    pub service: &'a Service,
    pub head: Parts,
}

/// Every service and alias that the client is entitled to.
pub fn all_models(shared: &Shared, client: &Client) -> Response<AnswerBody> {
    models::list(resolve::names(shared, client).iter().map(String::as_str))
}

/// One of those.
pub fn any_model(shared: &Shared, client: &Client, id: &str) -> Result<Response<AnswerBody>, ApiError> {
    if resolve::is_listed(shared, client, id) { Ok(json_response(&models::entry(id))) } else { Err(unknown_service()) }
}

pub async fn count_tokens(
    shared: &Shared,
    mut head: Parts,
    mut request: Admitted,
) -> Result<Response<AnswerBody>, ApiError> {
    if let Some(alias) = request.alias.take() {
        let awake = [request.service.clone()].into_iter().chain(alias.others).find(|service| service.has_usable_pod());
        request.turn_to(awake.unwrap_or_else(|| request.service.clone()), &mut head.headers);
    }
    Question { shared, client: &request.client, service: &request.service, head }
        .ask_any_pod(request.body.clone())
        .await
}

impl Question<'_> {
    /// The engine's list, or else the names of the service and its adapters.
    pub async fn models(self) -> Result<Response<AnswerBody>, ApiError> {
        let mut names = self.service.adapter_names();
        names.insert(0, self.service.name.to_string());
        let answer = match self.pod().await? {
            Some(pod) => self.relay(&pod, Bytes::new()).await,
            None => None,
        };
        Ok(answer.unwrap_or_else(|| models::list(names.iter().map(String::as_str))))
    }

    /// One of those. A service's own name is always one, whether it sleeps or not.
    pub async fn model(self, id: &str) -> Result<Response<AnswerBody>, ApiError> {
        let is_own_name = *self.service.name == *id || self.service.name.split('/').nth(1) == Some(id);
        match models::pick(self.models().await?, id).await {
            Err(_) if is_own_name => Ok(json_response(&models::entry(id))),
            picked => picked,
        }
    }

    pub async fn tokenizer(mut self, body: Incoming) -> Result<Response<AnswerBody>, ApiError> {
        let mut memory = self.client.memory(self.shared, self.service, self.headers()).reservation();
        let body =
            upload::read(&mut self.head.headers, body, MAX_TOKENIZER_BODY_BYTES, |bytes| memory.grow(bytes)).await?;
        self.ask_any_pod(body).await
    }

    fn headers(&self) -> &HeaderMap {
        &self.head.headers
    }

    async fn ask_any_pod(self, body: Bytes) -> Result<Response<AnswerBody>, ApiError> {
        let no_pod = || ApiError::new(503, "engine_unavailable", "No pod is ready, and counting tokens wakes none.");
        let pod = self.pod().await?.ok_or_else(no_pod)?;
        self.relay(&pod, body).await.ok_or_else(no_pod)
    }

    /// A usable pod, once the request's key is accepted. Fails if the service has pods and none of them accepts the key.
    async fn pod(&self) -> Result<Option<Arc<Pod>>, ApiError> {
        let Self { shared, client, service, .. } = *self;
        let _ = timeout(POD_WAIT_LIMIT, service.until_usable_or_no_pods()).await;
        let pod = service.use_any_pod();
        let Some(key) = client.unverified_key(shared, service, self.headers())? else { return Ok(pod) };
        match pod {
            Some(pod) if verify_at(&shared.keys, service, &pod, key).await? => Ok(Some(pod)),
            None if !service.has_listed_pods() => Ok(None),
            _ => Err(ApiError::new(503, "engine_unavailable", "No pod can check the API key now. Try again shortly.")),
        }
    }

    /// `None` if the pod does not answer.
    async fn relay(self, pod: &Pod, body: Bytes) -> Option<Response<AnswerBody>> {
        // Only an offer can vouch for a Caller.
        let offer = self.client.sponsor().map(|sponsor| self.service.offer(Terms::default(), Some(sponsor)));
        let response = timeout(ANSWER_LIMIT, send(pod, self.head, body, offer)).await.ok()?.ok()?;
        Some(Relayed::response(Answer { response: response.into(), stream: None }, None))
    }
}
