//! A client that numbers its streams. Each fake engine tells it which ones it starts, so none can run twice unseen.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use axum::extract::{Path, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::RwLock;

use crate::client::{events, http};

const MOST_REQUESTS: usize = 100_000;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    /// The base URL, ending in /v1
    #[arg(long)]
    url: String,
    #[arg(long)]
    clients: u16,
    /// `GET /summary` here waits for the streams in flight, and tells of all since the last summary
    #[arg(long, default_value = "[::]:8000")]
    listen: SocketAddr,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Fate {
    /// Each that started it.
    pub pods: Vec<String>,
    pub error: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Summary {
    pub sent: usize,
    /// All but those that ran once and arrived whole.
    pub troubled: BTreeMap<usize, Fate>,
}

#[derive(Default)]
struct Book {
    fates: Mutex<BTreeMap<usize, Fate>>,
    /// Each stream holds it for reading.
    in_flight: RwLock<()>,
}

pub async fn tell(witness: &str, number: &str) -> reqwest::Result<()> {
    let pod = rustix::system::uname().nodename().to_string_lossy().into_owned();
    http(false)?.post(format!("{witness}/started/{number}/{pod}")).send().await?.error_for_status().map(drop)
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (book, http, numbers) = (Arc::new(Book::default()), http(false)?, Mutex::new(0..MOST_REQUESTS));
    let started = async |State(book): State<Arc<Book>>, Path((number, pod)): Path<(usize, String)>| {
        book.fates.lock().entry(number).or_default().pods.push(pod);
    };
    let router = Router::new().route("/started/{number}/{pod}", post(started)).route("/summary", get(summary));
    let listener = weir_runtime::listen("witness", args.listen).await?;
    tokio::spawn(axum::serve(listener, router.with_state(book.clone())).into_future());
    let next = || numbers.lock().next();
    let client = async || {
        while let Some(number) = next() {
            let _in_flight = book.in_flight.read().await;
            let error = stream(&http, &args.url, number).await.err().map(|error| format!("{error:#}"));
            let has_failed = error.is_some();
            book.fates.lock().entry(number).or_default().error = error;
            tokio::time::sleep(PAUSE_AFTER_FAILURE * u32::from(has_failed)).await;
        }
    };
    futures::future::join_all((0..args.clients).map(|_| client())).await;
    Ok(())
}

async fn summary(State(book): State<Arc<Book>>) -> Json<Summary> {
    let _none_in_flight = book.in_flight.write().await;
    let mut troubled = std::mem::take(&mut *book.fates.lock());
    let sent = troubled.len();
    troubled.retain(|_, fate| fate.pods.len() != 1 || fate.error.is_some());
    Json(Summary { sent, troubled })
}

/// One in sixteen outlasts the time for which a draining pod listens.
async fn stream(http: &reqwest::Client, url: &str, number: usize) -> anyhow::Result<()> {
    let tokens = if number.is_multiple_of(16) { 120 } else { 2 + number % 20 };
    let body = json!({"user": number.to_string(), "max_tokens": tokens, "stream": true});
    let events = events(&http.post(format!("{url}/chat/completions")).json(&body).send().await?.text().await?)?;
    let received = events.iter().filter(|event| event["choices"][0]["delta"]["content"].is_string()).count();
    ensure!(received == tokens, "{received} of {tokens} tokens came");
    Ok(())
}
