//! Checks on a model that is on disk.

use std::io::{self, ErrorKind, Read};
use std::path::Path;

use sha2::{Digest, Sha256};
use tokio::io::AsyncBufReadExt;
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;

/// Checks that the file or folder can be read, and the file's checksum when one is given.
pub async fn existing(path: &Path, sha256: Option<&str>) -> Result<(), Failure> {
    match sha256 {
        Some(_) => checksum(Some(&sha256_of(path).await?), sha256),
        None => std::fs::File::open(path).map(drop).map_err(|error| unreadable(path, &error)),
    }
}

pub async fn sha256_of(path: &Path) -> Result<String, Failure> {
    let hashing = async {
        let mut reader = tokio::io::BufReader::with_capacity(1 << 20, tokio::fs::File::open(path).await?);
        let mut hasher = Sha256::new();
        while let block @ [_, ..] = reader.fill_buf().await? {
            hasher.update(block);
            let length = block.len();
            reader.consume(length);
        }
        Ok(hex::encode(hasher.finalize()))
    };
    hashing.await.map_err(|error| unreadable(path, &error))
}

/// Passes unless both are known and differ.
pub fn checksum(actual: Option<&str>, expected: Option<&str>) -> Result<(), Failure> {
    let Some((actual, expected)) = actual.zip(expected).filter(|(one, other)| !one.eq_ignore_ascii_case(other)) else {
        return Ok(());
    };
    let message = format!("The model's SHA-256 is {actual}, not {expected}. Correct model.sha256 or the source.");
    Err(Failure::new(Reason::ChecksumMismatch, message))
}

pub fn gguf(path: &Path) -> Result<(), Failure> {
    let mut magic = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(4).read_to_end(&mut magic));
    read.map_err(|error| unreadable(path, &error))?;
    let hint = match magic.as_slice() {
        b"GGUF" => return Ok(()),
        [b'<', ..] => "It looks like a web page: use the file's download address, or hf://ORG/REPO/FILE.",
        _ => "This engine reads only GGUF: name a .gguf file, or use another engine kind.",
    };
    Err(Failure::new(Reason::InvalidModel, format!("{} is not a GGUF file. {hint}", path.display())))
}

fn unreadable(path: &Path, error: &io::Error) -> Failure {
    let (reason, advice) = match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => (Reason::ModelNotFound, "Check model.source."),
        ErrorKind::PermissionDenied => (Reason::ModelAccessDenied, "Let the pod's user read it, or set pod.runAsUser."),
        _ => (Reason::InvalidModel, "Check that model.source names one readable file."),
    };
    Failure::new(reason, format!("Cannot read {}: {error}. {advice}", path.display()))
}
