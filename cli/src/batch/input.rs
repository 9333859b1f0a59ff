//! The lines of a batch file.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::output::plain;
use crate::text_file::{Text, json_problem};

/// The routes that take JSON and hold a slot.
const ROUTES: [&str; 7] = [
    "/v1/chat/completions",
    "/v1/completions",
    "/v1/embeddings",
    "/v1/responses",
    "/v1/messages",
    "/v1/rerank",
    "/v1/score",
];

#[derive(Deserialize)]
struct Line {
    custom_id: String,
    method: Option<String>,
    url: String,
    body: Map<String, Value>,
}

/// One line, ready to be sent.
#[derive(Debug)]
pub struct Job {
    /// From one.
    pub line: usize,
    pub custom_id: String,
    pub route: &'static str,
    pub body: String,
}

/// The sound lines, and what is wrong with each of the others.
pub fn parse(Text { text, has_errors }: &Text) -> (Vec<Job>, Vec<String>) {
    let (mut jobs, mut problems) = (Vec::new(), Vec::new());
    let mut first_lines = HashMap::new();
    for (line, text) in (1..).zip(text.lines()).filter(|(_, text)| !text.trim().is_empty()) {
        if *has_errors && text.contains(char::REPLACEMENT_CHARACTER) {
            problems.push(format!("line {line}: it is not UTF-8; save the file as UTF-8"));
            continue;
        }
        match job(line, text) {
            Ok(job) => match *first_lines.entry(job.custom_id.clone()).or_insert(line) {
                first if first == line => jobs.push(job),
                first => problems.push(format!("line {line}: line {first} has the same custom_id")),
            },
            Err(problem) => problems.push(plain(&format!("line {line}: {problem}"))),
        }
    }
    (jobs, problems)
}

fn job(line: usize, text: &str) -> Result<Job, String> {
    if !text.trim_start().starts_with('{') {
        return Err("write one JSON object on each line, with no list around them".into());
    }
    let Line { custom_id, method, url, mut body } = serde_json::from_str(text).map_err(|error| json_problem(&error))?;
    if method.is_some_and(|method| !method.eq_ignore_ascii_case("POST")) {
        return Err("method must be POST".into());
    }
    let route = ROUTES.into_iter().find(|&route| route == url);
    let route = route.ok_or_else(|| format!("url must be one of {}", ROUTES.join(", ")))?;
    body.retain(|name, _| name != "stream" && name != "stream_options");
    body.insert("service_tier".into(), "flex".into());
    Ok(Job { line, custom_id, route, body: Value::Object(body).to_string() })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text_file::decode;

    #[test]
    fn each_bad_line_is_named_by_its_number_and_the_others_become_flex_requests() {
        let line = |id: &str, more: &str| {
            format!(r#"{{"custom_id": "{id}", "url": "/v1/completions", "body": {{"stream": true, "n": 1}}{more}}}"#)
        };
        let lines = [
            format!("\u{feff}{}", line("a", r#", "method": "post""#)),
            String::new(),
            line("a", ""),
            line("b", r#", "method": "GET""#),
            line("c", "").replace("completions", "../../x"),
            r#"{"custom_id": "d", "url": "/v1/completions"}"#.into(),
            "[".into(),
            line("e", ""),
            line("caf", ""),
        ];
        let mut bytes = lines.join("\r\n").into_bytes();
        bytes.insert(bytes.windows(3).position(|word| word == b"caf").unwrap(), 0xe9);
        let (jobs, problems) = parse(&decode(&bytes).unwrap());
        let sent = r#"{"n":1,"service_tier":"flex"}"#;
        assert_eq!(jobs.iter().map(|job| (job.line, &*job.body)).collect::<Vec<_>>(), [(1, sent), (8, sent)]);
        let expected = [
            "3: line 1 has",
            "4: method",
            "5: url",
            "6: column 44: missing field `body`",
            "7: write one",
            "9: it is not UTF-8",
        ];
        assert_eq!(problems.len(), expected.len());
        assert!(
            problems.iter().zip(expected).all(|(it, words)| it.starts_with(&format!("line {words}"))),
            "{problems:?}"
        );
    }
}
