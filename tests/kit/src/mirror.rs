//! A stand-in for the model hub. Every repository holds the files of one folder, and a few names misbehave:
//!
//! | Repository | Does |
//! |---|---|
//! | `private/…` | needs the bearer token `secret` |
//! | `corrupt/…` | publishes a wrong checksum |
//! | `moved/…` | redirects to `corrupt/…`, as a renamed repository does |
//! | `flaky/…` | cuts each download after a third of the file |
//! | `hostile/…` | lists a file outside the repository |
//! | `slow/N` | sends a twentieth of the file every N ms, over all connections |
//! | `narrow/N` | sends N MB a second on each connection |
//! | `huge/…` | refuses a download with no range, as the hub does for its largest files |
//! | `gated/…` | refuses every token, as the hub does until a licence is accepted |
//! | `moving/…` | has a new commit each time `main` is asked for, and each file holds its commit's name. It ignores `If-Range` |
//! | `limited/…` | answers 429 until the `Retry-After` of its last refusal has passed, once for each method |
//! | `delegating/…` | needs the token, and redirects to `cdn/…` on another host name |
//! | `cdn/…` | redirects once more, and refuses any token |
//!
//! `/sent/OWNER/NAME` tells how many bytes of a repository it has sent.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes};
use axum::extract::{Path, State};
use axum::http::header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_RANGE, ETAG, HOST, IF_RANGE, RANGE, RETRY_AFTER};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use axum::{Json, Router};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::time::{sleep, sleep_until};

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    listen: SocketAddr,
    #[arg(long)]
    folder: PathBuf,
}

const RETRY_AFTER_SECONDS: u64 = 3;
const PIECE_BYTES: usize = 64 << 10;

#[derive(Default)]
struct Mirror {
    /// Each file's bytes and SHA-256, by name.
    files: BTreeMap<String, (Bytes, String)>,
    sent: Mutex<HashMap<(String, String), usize>>,
    /// When `limited` takes each method again.
    reopens: Mutex<HashMap<Method, Instant>>,
    /// When each `slow` repository may send its next piece.
    next_turns: Mutex<HashMap<String, Instant>>,
    commits: AtomicU32,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let mut files = BTreeMap::new();
    for entry in std::fs::read_dir(args.folder)? {
        let entry = entry?;
        let bytes = Bytes::from(std::fs::read(entry.path())?);
        let sha256 = hex::encode(Sha256::digest(&bytes));
        files.insert(entry.file_name().to_string_lossy().into_owned(), (bytes, sha256));
    }
    let router = Router::new()
        .route("/api/models/{owner}/{name}/revision/{revision}", get(listing))
        .route("/{owner}/{name}/resolve/{revision}/{*file}", get(download))
        .route("/sent/{owner}/{name}", get(sent))
        .with_state(Arc::new(Mirror { files, ..Mirror::default() }));
    Ok(axum::serve(weir_runtime::listen("mirror", args.listen).await?, router).await?)
}

async fn listing(
    State(mirror): State<Arc<Mirror>>,
    Path((owner, _, _)): Path<(String, String, String)>,
) -> Json<Value> {
    let names = mirror.files.keys().map(String::as_str).chain((owner == "hostile").then_some("../escaped"));
    Json(json!({"sha": "commit", "siblings": names.map(|name| json!({"rfilename": name})).collect::<Vec<_>>()}))
}

async fn sent(State(mirror): State<Arc<Mirror>>, Path(repository): Path<(String, String)>) -> String {
    mirror.sent.lock().get(&repository).unwrap_or(&0).to_string()
}

impl Mirror {
    /// What a repository answers in place of a file.
    fn misbehave(&self, owner: &str, name: &str, file: &str, method: Method, headers: &HeaderMap) -> Option<Response> {
        let redirect = |to: &str| Redirect::temporary(&format!("{to}/resolve/main/{file}")).into_response();
        let token = headers.get(AUTHORIZATION);
        Some(match (owner, name) {
            ("private" | "delegating", _) if token.is_none_or(|it| it != "Bearer secret") => {
                StatusCode::UNAUTHORIZED.into_response()
            }
            ("gated", _) => {
                let status = if token.is_some() { StatusCode::FORBIDDEN } else { StatusCode::UNAUTHORIZED };
                (status, [("x-error-code", "GatedRepo")]).into_response()
            }
            ("huge", _) if method == Method::GET && !headers.contains_key(RANGE) => {
                StatusCode::BAD_REQUEST.into_response()
            }
            ("moved", _) => redirect("/corrupt/repo"),
            ("delegating", _) => {
                redirect(&format!("http://{}/cdn/edge", headers[HOST].to_str().ok()?.replace("127.0.0.1", "localhost")))
            }
            ("cdn", _) if token.is_some() => StatusCode::FORBIDDEN.into_response(),
            ("cdn", "edge") => redirect("/cdn/store"),
            ("limited", _) => {
                let (mut reopens, now) = (self.reopens.lock(), Instant::now());
                if reopens.get(&method).is_some_and(|&time| now >= time) {
                    return None;
                }
                reopens.insert(method, now + Duration::from_secs(RETRY_AFTER_SECONDS));
                (StatusCode::TOO_MANY_REQUESTS, [(RETRY_AFTER, RETRY_AFTER_SECONDS)]).into_response()
            }
            _ => return None,
        })
    }

    /// The commit that a revision stands for, and the file's bytes and SHA-256 in it.
    fn find(&self, owner: &str, revision: &str, file: &str) -> Option<(String, Bytes, String)> {
        let (bytes, sha256) = self.files.get(file)?.clone();
        if owner != "moving" {
            return ["main", "commit", "refs/pr/1"].contains(&revision).then(|| ("commit".into(), bytes, sha256));
        }
        let commit = match revision {
            "main" => format!("commit{}", self.commits.fetch_add(1, Ordering::Relaxed)),
            commit => commit.into(),
        };
        Some((commit.clone(), commit.clone().into(), hex::encode(Sha256::digest(commit))))
    }

    /// When a piece that takes so long may be sent.
    fn take_turn(&self, name: &str, length: Duration) -> Instant {
        let (mut turns, now) = (self.next_turns.lock(), Instant::now());
        let next = turns.entry(name.into()).or_insert(now);
        // A timer wakes late, which must not add up.
        let turn = (*next).max(now - Duration::from_millis(20));
        *next = turn + length;
        turn
    }
}

async fn download(
    State(mirror): State<Arc<Mirror>>,
    Path((owner, name, revision, file)): Path<(String, String, String, String)>,
    method: Method,
    headers: HeaderMap,
) -> Result<Response, StatusCode> {
    if let Some(response) = mirror.misbehave(&owner, &name, &file, method, &headers) {
        return Ok(response);
    }
    let (commit, bytes, sha256) = mirror.find(&owner, &revision, &file).ok_or(StatusCode::NOT_FOUND)?;
    let tag = format!("\"{}\"", if owner == "corrupt" { "0".repeat(64) } else { sha256 });
    let size = bytes.len();
    let range =
        headers.get(RANGE).filter(|_| owner == "moving" || headers.get(IF_RANGE).is_none_or(|version| *version == tag));
    let range = range.and_then(|range| {
        let (first, last) = range.to_str().ok()?.strip_prefix("bytes=")?.split_once('-')?;
        Some(first.parse().ok()?..last.parse().map_or(size, |last: usize| size.min(last + 1)))
    });
    let part = bytes.slice(range.clone().unwrap_or(0..size));
    let head = [(ETAG, tag), (CONTENT_LENGTH, part.len().to_string())];
    let range = range.map(|range| [(CONTENT_RANGE, format!("bytes {}-{}/{size}", range.start, range.end - 1))]);
    let status = if range.is_some() { StatusCode::PARTIAL_CONTENT } else { StatusCode::OK };
    Ok((status, head, [("x-repo-commit", commit)], range, paced(mirror, (owner, name), &part, size)).into_response())
}

/// Sends a `part` of a file of that `size` as the repository does.
fn paced(mirror: Arc<Mirror>, repository: (String, String), part: &Bytes, size: usize) -> Body {
    let piece_bytes = if repository.0 == "flaky" { size.div_ceil(3) } else { size.div_ceil(20).min(PIECE_BYTES) };
    let pieces: Vec<_> = part.chunks(piece_bytes.max(1)).map(|piece| part.slice_ref(piece)).enumerate().collect();
    let (number, began) = (repository.1.parse().unwrap_or(1.0_f64), Instant::now());
    Body::from_stream(stream::iter(pieces).then(move |(index, piece)| {
        let (mirror, repository) = (mirror.clone(), repository.clone());
        async move {
            match repository.0.as_str() {
                "flaky" if index > 0 => {
                    // The pause lets the first part leave before the connection is dropped.
                    sleep(Duration::from_millis(100)).await;
                    return Err(std::io::Error::other("cut"));
                }
                "slow" => {
                    let length = Duration::from_secs_f64(number / 1e3 * 20.0 * piece.len() as f64 / size as f64);
                    sleep_until(mirror.take_turn(&repository.1, length).into()).await;
                }
                "narrow" => {
                    let seconds = (index * piece_bytes + piece.len()) as f64 / (number * 1e6);
                    sleep_until((began + Duration::from_secs_f64(seconds)).into()).await;
                }
                _ => {}
            }
            *mirror.sent.lock().entry(repository).or_default() += piece.len();
            Ok(piece)
        }
    }))
}
