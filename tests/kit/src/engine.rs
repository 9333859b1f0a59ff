//! A fake engine with adjustable slots, token rates, start-up time and faults.
//!
//! A request's `fault` field breaks that request or the process; `PUT /faults` breaks the other routes;
//! `GET /seen` tells what has reached the engine. Each word of the request's body is one prompt token.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use futures::stream;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep, sleep_until};

use crate::batch::{self, Batch};

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value = "127.0.0.1:8000")]
    listen: SocketAddr,
    #[arg(long, env = "WEIR_SLOTS", default_value_t = 4)]
    slots: usize,
    /// For each request
    #[arg(long, default_value_t = 100.0)]
    tokens_per_second: f64,
    #[arg(long, default_value_t = 10_000.0)]
    prefill_tokens_per_second: f64,
    #[arg(long, default_value_t = 1)]
    tokens_per_event: u32,
    /// How long /health answers 503
    #[arg(long, default_value = "0s", value_parser = humantime::parse_duration)]
    startup: Duration,
    /// A file or folder that must exist, as a real engine's model must
    #[arg(long, env = "WEIR_MODEL_PATH")]
    model: Option<std::path::PathBuf>,
    /// Where a `numbered` client listens, to be told of each of its requests that starts here
    #[arg(long)]
    witness: Option<String>,
    /// A file to write 1 GiB to before it starts
    #[arg(long)]
    fill: Option<std::path::PathBuf>,
    /// Answer every Nth request with an error
    #[arg(long, value_name = "N")]
    fail_every: Option<u32>,
    /// That error's status
    #[arg(long, default_value = "500")]
    fail_with: StatusCode,
    /// Take requests, and never give a token
    #[arg(long)]
    frozen: bool,
    #[command(flatten)]
    batch: batch::Args,
    /// Another engine's flags, which are ignored
    #[arg(last = true)]
    _preset: Vec<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Faults {
    /// No request makes progress.
    pub frozen: bool,
    pub health_delay: Duration,
    /// The process exits in the first prefill.
    pub doomed: bool,
    /// Every request is answered with this error, while /health stays well.
    pub error: Option<ErrorFault>,
    /// /health answers 503.
    pub unhealthy: bool,
    pub metrics_delay: Duration,
    /// The body of /metrics. Without it, that route is a 404.
    pub metrics: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ErrorFault {
    pub status: u16,
    pub delay: Duration,
    /// A stream gets a 200, and the error as its only event, as from vLLM.
    pub as_event: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Seen {
    pub arrived: u32,
    pub started: u32,
    pub in_flight: u32,
    pub most_in_flight: u32,
    /// The `user` field of each request that had one, in order of arrival.
    pub users: Vec<String>,
    /// The latest `Authorization` header.
    pub authorization: Option<String>,
    /// These three are of the latest request.
    pub model: Option<String>,
    pub cache_salt: Option<String>,
    pub traceparent: Option<String>,
    /// Over the answers that have ended or been dropped.
    pub prompt_tokens: u64,
    pub generated_tokens: u64,
    /// Those that are loaded, by name.
    pub adapters: BTreeSet<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Fault {
    /// A 500 and no answer.
    Fail,
    /// These three strike after the second token.
    Cut,
    Exit,
    Freeze,
}

#[derive(Deserialize)]
struct Request {
    max_tokens: Option<u32>,
    #[serde(default)]
    stream: bool,
    #[serde(default)]
    stream_options: Value,
    #[serde(default)]
    messages: Value,
    user: Option<String>,
    model: Option<String>,
    cache_salt: Option<String>,
    fault: Option<Fault>,
}

impl Request {
    fn tokens(&self) -> u32 {
        self.max_tokens.unwrap_or(16)
    }
}

struct Engine {
    args: Args,
    batch: Option<Batch>,
    ready_at: Instant,
    slots: Arc<Semaphore>,
    faults: Mutex<Faults>,
    seen: Mutex<Seen>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    anyhow::ensure!(args.model.as_ref().is_none_or(|model| model.exists()), "there is no model at {:?}", args.model);
    if let Some(path) = &args.fill {
        std::io::copy(&mut std::io::Read::take(std::io::repeat(1), 1 << 30), &mut std::fs::File::create(path)?)?;
    }
    let listener =
        weir_runtime::listen("inference", args.listen).await?.tap_io(|socket| drop(socket.set_nodelay(true)));
    let (ready_at, slots) = (Instant::now() + args.startup, Arc::new(Semaphore::new(args.slots)));
    let batch = Batch::start(args.batch, args.prefill_tokens_per_second);
    let faults = Mutex::new(Faults { frozen: args.frozen, ..Faults::default() });
    let engine = Arc::new(Engine { args, batch, ready_at, slots, faults, seen: Mutex::default() });
    let router = Router::new()
        .route("/health", get(health))
        .route("/metrics", get(metrics))
        .route("/v1/models", get(async || Json(json!({"object": "list", "data": [{"id": "fake", "object": "model"}]}))))
        .route("/v1/chat/completions", post(complete))
        .route("/v1/completions", post(complete))
        .route("/v1/embeddings", post(embed))
        .route("/v1/load_lora_adapter", post(load_adapter))
        .route("/v1/unload_lora_adapter", post(unload_adapter))
        .route("/seen", get(async |State(engine): State<Arc<Engine>>| Json(engine.seen.lock().clone())))
        .route(
            "/faults",
            put(async |State(engine): State<Arc<Engine>>, Json(faults): Json<Faults>| *engine.faults.lock() = faults),
        )
        .layer(DefaultBodyLimit::disable())
        .with_state(engine);
    Ok(axum::serve(listener, router).await?)
}

async fn health(State(engine): State<Arc<Engine>>) -> StatusCode {
    let faults = engine.faults.lock().clone();
    sleep(faults.health_delay).await;
    if faults.unhealthy || Instant::now() < engine.ready_at { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK }
}

async fn metrics(State(engine): State<Arc<Engine>>) -> Result<String, StatusCode> {
    let faults = engine.faults.lock().clone();
    sleep(faults.metrics_delay).await;
    faults.metrics.ok_or(StatusCode::NOT_FOUND)
}

#[derive(Deserialize)]
struct AdapterCall {
    lora_name: String,
    #[serde(default)]
    lora_path: std::path::PathBuf,
}

async fn load_adapter(State(engine): State<Arc<Engine>>, Json(call): Json<AdapterCall>) -> Response {
    let config = std::fs::read(call.lora_path.join("adapter_config.json")).unwrap_or_default();
    if serde_json::from_slice::<Value>(&config).is_ok() && engine.seen.lock().adapters.insert(call.lora_name) {
        return StatusCode::OK.into_response();
    }
    error_answer(ErrorFault { status: 400, ..ErrorFault::default() }, false).await
}

async fn unload_adapter(State(engine): State<Arc<Engine>>, Json(call): Json<AdapterCall>) -> StatusCode {
    if engine.seen.lock().adapters.remove(&call.lora_name) { StatusCode::OK } else { StatusCode::NOT_FOUND }
}

async fn embed(body: String) -> Response {
    let tokens = body.split_whitespace().count();
    let request: Value = serde_json::from_str(&body).unwrap_or_default();
    let more = ",0.25".repeat(request["dimensions"].as_u64().unwrap_or(2).saturating_sub(1) as usize);
    let usage = json!({"prompt_tokens": tokens, "total_tokens": tokens});
    let answer = format!(r#"{{"data":[{{"index":0,"embedding":[0.5{more}]}}],"usage":{usage}}}"#);
    ([(CONTENT_TYPE, "application/json")], answer).into_response()
}

async fn complete(State(engine): State<Arc<Engine>>, headers: HeaderMap, body: String) -> Result<Response, StatusCode> {
    if let Some(value) = headers.get(AUTHORIZATION) {
        engine.seen.lock().authorization = value.to_str().ok().map(Into::into);
    }
    let request: Request = serde_json::from_str(&body).map_err(|_| StatusCode::BAD_REQUEST)?;
    let number = {
        let mut seen = engine.seen.lock();
        seen.arrived += 1;
        seen.model.clone_from(&request.model);
        seen.cache_salt.clone_from(&request.cache_salt);
        seen.traceparent = headers.get("traceparent").and_then(|value| value.to_str().ok()).map(Into::into);
        seen.arrived
    };
    if request.fault == Some(Fault::Fail) || engine.args.fail_every.is_some_and(|every| number.is_multiple_of(every)) {
        return Err(engine.args.fail_with);
    }
    let error = engine.faults.lock().error;
    if let Some(error) = error {
        return Ok(error_answer(error, request.stream).await);
    }
    if let Some((witness, number)) = engine.args.witness.as_ref().zip(request.user.as_ref()) {
        crate::numbered::tell(witness, number).await.map_err(|_| StatusCode::FAILED_DEPENDENCY)?;
    }
    let mut answer = Answer::begin(engine, request, body.split_whitespace().count() as u32).await;
    if answer.request.stream {
        let events = stream::unfold(answer, async |mut answer| Some((answer.next_event().await?, answer)));
        return Ok(([(CONTENT_TYPE, "text/event-stream")], Body::from_stream(events)).into_response());
    }
    let mut content = String::new();
    while let Some(text) = answer.next_text().await {
        content += &text;
    }
    let choice = json!({"index": 0, "message": {"role": "assistant", "content": content}, "finish_reason": "length"});
    Ok(Json(json!({"choices": [choice], "usage": answer.usage()})).into_response())
}

async fn error_answer(error: ErrorFault, is_streamed: bool) -> Response {
    sleep(error.delay).await;
    let body = json!({"error": {"message": "It broke.", "type": "FakeError", "param": null, "code": error.status}});
    if error.as_event && is_streamed {
        return ([(CONTENT_TYPE, "text/event-stream")], format!("data: {body}\n\ndata: [DONE]\n\n")).into_response();
    }
    (StatusCode::from_u16(error.status).unwrap_or_default(), Json(body)).into_response()
}

struct Answer {
    engine: Arc<Engine>,
    request: Request,
    prompt_tokens: u32,
    cached_tokens: Option<u32>,
    batched: Option<UnboundedReceiver<u32>>,
    generated: u32,
    /// When the text generated so far was due.
    due: Instant,
    events: u32,
    ended: bool,
    _slot: Option<OwnedSemaphorePermit>,
}

impl Answer {
    async fn begin(engine: Arc<Engine>, request: Request, prompt_tokens: u32) -> Self {
        {
            let mut seen = engine.seen.lock();
            seen.started += 1;
            seen.in_flight += 1;
            seen.most_in_flight = seen.most_in_flight.max(seen.in_flight);
            seen.users.extend(request.user.clone());
        }
        let prefill = Duration::from_secs_f64(f64::from(prompt_tokens) / engine.args.prefill_tokens_per_second);
        let mut answer = Self {
            engine,
            request,
            prompt_tokens,
            cached_tokens: None,
            batched: None,
            generated: 0,
            due: Instant::now(),
            events: 0,
            ended: false,
            _slot: None,
        };
        answer._slot = answer.engine.slots.clone().acquire_owned().await.ok();
        answer.due = Instant::now() + prefill;
        let (prompt, tokens) =
            (answer.request.messages[0]["content"].as_str().unwrap_or_default(), answer.request.tokens());
        answer.batched = answer.engine.batch.as_ref().map(|batch| batch.submit(prompt, tokens));
        answer
    }

    async fn next_text(&mut self) -> Option<String> {
        let tokens = self.engine.args.tokens_per_event.min(self.request.tokens() - self.generated);
        if tokens == 0 {
            return None;
        }
        match self.request.fault.filter(|_| self.generated >= 2) {
            Some(Fault::Exit) => std::process::exit(3),
            Some(Fault::Freeze) => self.engine.faults.lock().frozen = true,
            _ => {}
        }
        if self.engine.faults.lock().doomed {
            sleep(Duration::from_millis(100)).await;
            std::process::exit(3);
        }
        self.due += Duration::from_secs_f64(f64::from(tokens) / self.engine.args.tokens_per_second);
        if let Some(batched) = &mut self.batched {
            for _ in 0..tokens {
                self.cached_tokens = batched.recv().await;
            }
        } else if self.due > Instant::now() {
            // Only then, since a timer would round an unlimited rate up to a millisecond.
            sleep_until(self.due).await;
        }
        while self.engine.faults.lock().frozen {
            sleep(Duration::from_millis(50)).await;
        }
        self.generated += tokens;
        Some(" wé".repeat(tokens as usize))
    }

    async fn next_event(&mut self) -> Option<std::io::Result<String>> {
        let event = |delta: &str, finish_reason: &str| {
            let head =
                r#""id":"chatcmpl-0123456789abcdef","object":"chat.completion.chunk","created":1,"model":"fake""#;
            format!(
                "data: {{{head},\"choices\":[{{\"index\":0,\"delta\":{delta},\"finish_reason\":{finish_reason}}}]}}\n\n"
            )
        };
        self.events += 1;
        if self.ended {
            return None;
        } else if self.events == 1 {
            return Some(Ok(event(r#"{"role":"assistant"}"#, "null") + ": keep-alive\n\n"));
        }
        Some(match self.next_text().await {
            Some(_) if self.request.fault == Some(Fault::Cut) && self.generated > 2 => {
                Err(std::io::Error::other("cut"))
            }
            Some(text) => Ok(event(&format!(r#"{{"content":"{text}"}}"#), "null")),
            None => {
                self.ended = true;
                let usage = (self.request.stream_options["include_usage"] == true)
                    .then(|| format!("data: {}\n\n", json!({"choices": [], "usage": self.usage()})));
                Ok(event("{}", r#""length""#) + &usage.unwrap_or_default() + "data: [DONE]\n\n")
            }
        })
    }

    fn usage(&self) -> Value {
        let (prompt, generated) = (self.prompt_tokens, self.generated);
        let mut usage =
            json!({"prompt_tokens": prompt, "completion_tokens": generated, "total_tokens": prompt + generated});
        if let Some(cached) = self.cached_tokens {
            usage["prompt_tokens_details"] = json!({"cached_tokens": cached});
        }
        usage
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        let mut seen = self.engine.seen.lock();
        seen.in_flight -= 1;
        seen.prompt_tokens += u64::from(self.prompt_tokens);
        seen.generated_tokens += u64::from(self.generated);
    }
}
