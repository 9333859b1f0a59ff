//! A stand-in for the model hub. Every repository holds the files of one folder, and a few names misbehave:
//!
//! | Repository | Does |
//! |---|---|
//! | `private/…` | needs the bearer token `secret` |
//! | `corrupt/…` | publishes a wrong checksum |
//! | `moved/…` | redirects to `corrupt/…`, as a renamed repository does |
//! | `flaky/…` | cuts each download after a third of the file |
//! | `hostile/…` | lists a file outside the repository |

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Path, State};
use axum::http::header::{AUTHORIZATION, CONTENT_LENGTH, ETAG, RANGE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use axum::{Json, Router};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    listen: SocketAddr,
    #[arg(long)]
    folder: PathBuf,
}

/// Each file's bytes and SHA-256, by name.
type Files = Arc<BTreeMap<String, (Bytes, String)>>;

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
        .with_state(Arc::new(files));
    Ok(axum::serve(weir_runtime::listen("mirror", args.listen).await?, router).await?)
}

async fn listing(State(files): State<Files>, Path((owner, _, _)): Path<(String, String, String)>) -> Json<Value> {
    let names = files.keys().map(String::as_str).chain((owner == "hostile").then_some("../escaped"));
    Json(json!({"sha": "commit", "siblings": names.map(|name| json!({"rfilename": name})).collect::<Vec<_>>()}))
}

async fn download(
    State(files): State<Files>,
    Path((owner, _, revision, file)): Path<(String, String, String, String)>,
    headers: HeaderMap,
) -> Result<Response, StatusCode> {
    if owner == "private" && headers.get(AUTHORIZATION).is_none_or(|value| value != "Bearer secret") {
        return Err(StatusCode::UNAUTHORIZED);
    }
    if owner == "moved" {
        return Ok(Redirect::temporary(&format!("/corrupt/repo/resolve/main/{file}")).into_response());
    }
    let known_revision = ["main", "commit", "refs/pr/1"].contains(&revision.as_str());
    let (bytes, sha256) = files.get(&file).filter(|_| known_revision).ok_or(StatusCode::NOT_FOUND)?;
    let tag = if owner == "corrupt" { "0".repeat(64) } else { sha256.clone() };
    let start = headers
        .get(RANGE)
        .and_then(|range| range.to_str().ok()?.strip_prefix("bytes=")?.strip_suffix('-')?.parse().ok());
    let rest = bytes.slice(start.unwrap_or(0)..);
    let head = [(ETAG, format!("\"{tag}\"")), (CONTENT_LENGTH, rest.len().to_string())];
    let status = if start.is_some() { StatusCode::PARTIAL_CONTENT } else { StatusCode::OK };
    let third = bytes.len().div_ceil(3);
    if owner == "flaky" && rest.len() > third {
        // The pause lets the first part leave before the connection is dropped.
        let cut =
            stream::once(tokio::time::sleep(Duration::from_millis(100))).map(|()| Err(std::io::Error::other("cut")));
        return Ok(
            (status, head, Body::from_stream(stream::iter([Ok(rest.slice(..third))]).chain(cut))).into_response()
        );
    }
    Ok((status, head, rest).into_response())
}
