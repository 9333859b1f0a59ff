//! Sends one line to the gateway, again and again until it has an answer.

use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, Request, Response};
use serde_json::Value;
use tokio::sync::Semaphore;

use super::input::Job;
use crate::output::plain;

/// For failures, and for a gateway that cannot be reached. A lack of capacity is waited out for ever.
const MOST_TRIES: u32 = 6;
/// A proxy may cut a line that only waits, since it is silent meanwhile.
const SHORTEST_IDLE_LIMIT: Duration = Duration::from_secs(25);
const MOST_CUTS: u32 = 60;
/// A gateway cannot tell that a request is flex until it has read it, so large ones must not all come at once.
pub const MOST_BYTES_UNDER_WAY: usize = 64 << 20;
/// A longer `Retry-After` is only a guess, and slots would be idle meanwhile.
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

pub enum Way {
    /// Through the API server's proxy to the gateway's Service, with the user's own credentials.
    Cluster(kube::Client),
    Direct(reqwest::Client),
}

pub struct Gateway {
    pub way: Way,
    /// What comes before `/v1/`.
    pub base: String,
    pub key: Option<HeaderValue>,
    /// What is left of [`MOST_BYTES_UNDER_WAY`].
    pub room: Semaphore,
}

pub struct Answer {
    pub status: u16,
    pub request_id: String,
    pub body: Value,
}

pub enum Outcome {
    /// An answer, or a refusal that the same line would get again.
    Answered(Answer),
    /// A later run may do better.
    Undone(String),
}

impl Answer {
    /// `None` unless it is an error of the gateway's or an engine's.
    pub fn error_message(&self) -> Option<&str> {
        self.body["error"]["message"].as_str()
    }

    pub fn described(&self) -> String {
        let message = self.error_message().or(self.body["message"].as_str()).or(self.body.as_str());
        plain(&format!("{} {}", self.status, message.unwrap_or_default()))
    }
}

impl Gateway {
    /// Fails if no other line would fare better.
    pub async fn run(&self, job: &Job) -> anyhow::Result<Outcome> {
        let bytes = job.body.len().min(MOST_BYTES_UNDER_WAY) as u32;
        let _room = self.room.acquire_many(bytes).await?;
        let (mut failures, mut cuts) = (0, 0);
        loop {
            let began = Instant::now();
            let sent = self.send(job).await;
            let is_unanswered = sent.as_ref().map_or(true, |(_, answer)| answer.status == 504);
            if is_unanswered && began.elapsed() > SHORTEST_IDLE_LIMIT && cuts < MOST_CUTS {
                cuts += 1;
                continue;
            }
            let (headers, answer) = match sent {
                Ok(answered) => answered,
                Err(error) => {
                    failures += 1;
                    anyhow::ensure!(failures < MOST_TRIES, "cannot reach the gateway: {}", error.root_cause());
                    tokio::time::sleep(backoff(failures)).await;
                    continue;
                }
            };
            let is_final = headers.get("x-should-retry").is_some_and(|value| value == "false");
            let error = &answer.body["error"];
            let is_kubernetes = answer.body["kind"] == "Status";
            match answer.status {
                401..=404 if is_kubernetes => {
                    return Err(anyhow!(
                        "cannot reach the gateway through the API server: {}. Try --url",
                        answer.described()
                    ));
                }
                // A client with no key is not told which models exist.
                401 | 403 => return Ok(Outcome::Undone(answer.described() + " Check its model, and WEIR_API_KEY.")),
                400 | 404 if error["param"] == "model" || error["code"] == "model_not_found" => {
                    return Ok(Outcome::Undone(answer.described() + " Or give -n NAMESPACE --service NAME."));
                }
                404 => return Ok(Outcome::Undone(answer.described() + " Check --url and --service.")),
                429 if error["code"] == "insufficient_quota" => {
                    return Err(anyhow!("line {}: {}", job.line, answer.described()));
                }
                429 | 503 if is_final => return Ok(Outcome::Undone(answer.described())),
                429 | 503 if answer.error_message().is_some() => {
                    failures = 0;
                    tokio::time::sleep(retry_after(&headers)).await;
                    continue;
                }
                200..=299 if answer.body.is_object() => return Ok(Outcome::Answered(answer)),
                400 | 413 | 422 => return Ok(Outcome::Answered(answer)),
                _ => failures += 1,
            }
            if failures >= MOST_TRIES && is_kubernetes {
                return Err(anyhow!("cannot reach the gateway: {}", answer.described()));
            } else if failures >= MOST_TRIES || is_final {
                return Ok(Outcome::Undone(answer.described()));
            }
            tokio::time::sleep(backoff(failures)).await;
        }
    }

    async fn send(&self, job: &Job) -> anyhow::Result<(HeaderMap, Answer)> {
        let mut request = Request::post(format!("{}{}", self.base, job.route)).header(CONTENT_TYPE, "application/json");
        // The API server takes `Authorization` for itself.
        if let Some(key) = &self.key {
            request = request.header("x-api-key", key);
        }
        let body = job.body.clone().into_bytes();
        let (head, bytes) = match &self.way {
            Way::Cluster(client) => {
                let (head, body) = client.send(request.body(body.into())?).await?.into_parts();
                (head, body.collect_bytes().await.context("the answer was cut short")?)
            }
            Way::Direct(client) => {
                let mut response = client.execute(request.body(body)?.try_into()?).await?;
                let (mut head, ()) = Response::new(()).into_parts();
                head.status = response.status();
                head.headers = std::mem::take(response.headers_mut());
                (head, response.bytes().await?)
            }
        };
        let request_id = head.headers.get("x-request-id").and_then(|id| id.to_str().ok()).unwrap_or_default().into();
        let body = serde_json::from_slice(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
        Ok((head.headers, Answer { status: head.status.as_u16(), request_id, body }))
    }
}

fn backoff(failures: u32) -> Duration {
    spread(Duration::from_millis(250) * (1 << failures))
}

fn retry_after(headers: &HeaderMap) -> Duration {
    let seconds = headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    spread(Duration::from_secs(seconds.unwrap_or(1).max(1)).min(LONGEST_PAUSE))
}

/// So that lines which were refused together do not come back together.
fn spread(pause: Duration) -> Duration {
    pause.mul_f64(1.0 + fastrand::f64() / 2.0)
}
