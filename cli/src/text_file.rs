//! Reads a text file as editors and spreadsheets save it.

use std::io::Read;
use std::path::Path;

use anyhow::ensure;

const MAX_BYTES: u64 = 2 << 30;

pub struct Text {
    /// With one ending for all lines, so that they are counted as an editor counts them.
    pub text: String,
    /// Some bytes were no text, and have become U+FFFD.
    pub has_errors: bool,
}

pub fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it is larger than 2 GiB; cut it into parts");
    Ok(bytes)
}

/// `None` if it is not text at all.
pub fn decode(bytes: &[u8]) -> Option<Text> {
    let (text, _, has_errors) = encoding_rs::UTF_8.decode(bytes);
    (!text.contains('\0')).then(|| Text { text: text.replace("\r\n", "\n").replace('\r', "\n"), has_errors })
}

/// What is wrong with one line of JSON, such as "column 7: expected value".
pub fn json_problem(error: &serde_json::Error) -> String {
    let cause = error.to_string();
    format!("column {}: {}", error.column(), cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause))
}
