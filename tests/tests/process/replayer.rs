//! An engine that answers with what vLLM 0.35.0 once answered. Each file in `tests/captures` has a request, and then
//! its reply.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::harness::{PATIENCE, Pod, Process, http};
use crate::support::{eventually, repository};

#[derive(Clone)]
pub struct Capture {
    pub route: String,
    pub is_stream: bool,
    pub content_type: String,
    pub request: String,
    pub answer: String,
}

/// Where a stream breaks off.
#[derive(Clone, Copy, PartialEq)]
pub enum Cut {
    Never,
    BeforeFirstToken,
    AfterFirstToken,
    /// Before the first token, and with a connection that breaks where it should end.
    Roughly {
        stays_healthy: bool,
    },
    /// From the first request on, every route answers 500.
    Dies,
}

pub fn captures() -> Vec<Capture> {
    let files = std::fs::read_dir(repository().join("tests/captures")).unwrap();
    let read = |text: String| {
        let (request, reply) = text.split_once("HTTP/1.1 200 OK").unwrap();
        let (head, request) = request.split_once("\r\n\r\n").unwrap();
        Capture {
            route: head.split(' ').nth(1).unwrap().into(),
            is_stream: reply.contains("text/event-stream"),
            content_type: head.lines().find_map(|line| line.strip_prefix("Content-Type: ")).unwrap().into(),
            request: request.into(),
            answer: reply.split_once("\r\n\r\n").unwrap().1.into(),
        }
    };
    files.map(|file| read(std::fs::read_to_string(file.unwrap().path()).unwrap())).collect()
}

/// A sidecar in front of such an engine.
pub struct Replayer {
    pub sidecar: Process,
    /// Each POST, whole.
    pub requests: Arc<Mutex<Vec<String>>>,
    _engine: JoinSet<()>,
}

impl Replayer {
    pub async fn start(cut: Cut, sidecar_flags: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let upstream = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let (mut engine, seen) = (JoinSet::new(), requests.clone());
        engine.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let _ = answer(BufReader::new(socket), cut, &seen).await;
            }
        });
        let sidecar = Pod::sidecar(&upstream, &format!("--slots 2 {sidecar_flags}")).await;
        let replayer = Self { sidecar, requests, _engine: engine };
        eventually(PATIENCE, async || replayer.admin("/readyz").await.status(), |status| status == &200).await;
        replayer
    }

    pub async fn admin(&self, path: &str) -> reqwest::Response {
        http().get(format!("{}{path}", self.sidecar.url("admin"))).send().await.unwrap()
    }

    pub fn address(&self) -> &str {
        self.sidecar.url("inference").trim_start_matches("http://")
    }
}

async fn answer(mut socket: BufReader<TcpStream>, cut: Cut, seen: &Mutex<Vec<String>>) -> std::io::Result<()> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && socket.read_line(&mut head).await? > 0 {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = String::new();
    (&mut socket).take(length.unwrap_or(0)).read_to_string(&mut body).await?;
    let route = head.split([' ', '?']).nth(1).unwrap_or_default();
    let is_stream = body.replace(' ', "").contains(r#""stream":true"#) || body.contains("name=\"stream\"");
    let capture = captures().into_iter().find(|capture| capture.route == route && capture.is_stream == is_stream);
    let answer = match capture {
        Some(capture) => {
            seen.lock().push(head.clone() + &body);
            shortened(&capture.answer, cut)
        }
        None => r#"{"data": [{"id": "org/model:8b"}]}"#.into(),
    };
    let content_type = if is_stream { "text/event-stream" } else { "application/json" };
    let is_failing = cut == Cut::Dies || (route == "/health" && cut == Cut::Roughly { stays_healthy: false });
    let status = if is_failing && !seen.lock().is_empty() { "500 Internal Server Error" } else { "200 OK" };
    let unmet = if is_stream && matches!(cut, Cut::Roughly { .. }) { "Content-Length: 1000000\r\n" } else { "" };
    let head = format!(
        "HTTP/1.1 {status}\r\n{unmet}Content-Type: {content_type}\r\nAccess-Control-Allow-Origin: *\r\nConnection: close\r\n\r\n"
    );
    socket.write_all((head + &answer).as_bytes()).await
}

fn shortened(answer: &str, cut: Cut) -> String {
    let events: Vec<_> = answer.split_inclusive("\n\n").collect();
    let has_token = |event: &&str| {
        let fields = [r#""content":""#, r#""text":""#, r#""delta":""#];
        fields.iter().any(|field| event.split_once(field).is_some_and(|(_, text)| !text.starts_with('"')))
    };
    match events.iter().position(has_token) {
        Some(first) if cut != Cut::Never => events[..first + usize::from(cut == Cut::AfterFirstToken)].concat(),
        _ => answer.into(),
    }
}
