//! Mooncake's format, and Bailian's: a JSON object on each line.

use anyhow::{Context, anyhow};
use serde::Deserialize;
use serde::de::IgnoredAny;
use weir_simulator::Arrival;

use super::row::{Row, tokens};
use crate::text_file::json_problem;

/// Mooncake's times lie on a grid of this many seconds.
const GRID: f64 = 3.0;

#[derive(Deserialize)]
struct Line {
    /// Mooncake's is in milliseconds, and Bailian's in seconds.
    timestamp: f64,
    /// Only Bailian's lines have it.
    chat_id: Option<IgnoredAny>,
    service: Option<String>,
    input_length: f64,
    output_length: f64,
    #[serde(default)]
    hash_ids: Vec<f64>,
}

pub fn parse(text: &str) -> anyhow::Result<Vec<Row>> {
    let lines = (1..).zip(text.lines()).filter(|(_, text)| !text.trim().is_empty());
    let mut rows = lines.map(|(line, text)| row(line, text)).collect::<anyhow::Result<Vec<_>>>()?;
    rows.sort_by(|one, other| one.arrival.seconds.total_cmp(&other.arrival.seconds));
    // Requests that share a time did not come at once. Each is given a moment before the next time.
    let (mut dice, mut next) = (fastrand::Rng::with_seed(1), f64::INFINITY);
    for group in rows.chunk_by_mut(|one, other| one.arrival.seconds == other.arrival.seconds).rev() {
        let time = group[0].arrival.seconds;
        let gap = (std::mem::replace(&mut next, time) - time).min(GRID);
        if group.len() > 1 {
            group.iter_mut().for_each(|row| row.arrival.seconds += gap * dice.f64());
        }
    }
    Ok(rows)
}

fn row(line: u64, text: &str) -> anyhow::Result<Row> {
    anyhow::ensure!(
        !text.trim_start().starts_with('['),
        "line {line}, column 1: write one object on each line, with no list around them"
    );
    let fields: Line = serde_json::from_str(text).map_err(|error| anyhow!("line {line}, {}", json_problem(&error)))?;
    let count =
        |name, count| tokens(count).with_context(|| format!("line {line}, {name}: {count} is not a number of tokens"));
    let (prompt_tokens, output_tokens) =
        (count("input_length", fields.input_length)?, count("output_length", fields.output_length)?);
    // Bailian's blocks are of another size.
    let (seconds, blocks) = match fields.chat_id {
        Some(_) => (fields.timestamp, Vec::new()),
        None => (fields.timestamp / 1e3, fields.hash_ids.into_iter().map(|id| id as u64).collect()),
    };
    Ok(Row { line, arrival: Arrival { seconds, prompt_tokens, output_tokens }, blocks, service: fields.service })
}
