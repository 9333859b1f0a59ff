//! Reads request traces: CSV as Azure and BurstGPT publish it or with plain columns, and Mooncake's and Bailian's JSON lines.

mod lines;
mod row;
mod table;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, ensure};
use weir_simulator::{Arrival, Engine};

use crate::text_file;

const MAX_SPAN_DAYS: f64 = 62.0;

#[derive(Debug, Default, PartialEq)]
pub struct Trace {
    /// In order of time, from 0.
    pub arrivals: Vec<Arrival>,
    /// For each arrival, ids of its prompt's blocks of [`BLOCK_TOKENS`]. Only Mooncake's format has any.
    pub blocks: Vec<Vec<u64>>,
    /// If it names services: the places in `arrivals` of the requests of each.
    pub services: BTreeMap<String, Vec<usize>>,
    /// The replica that suits its format.
    pub engine: Engine,
}

pub const BLOCK_TOKENS: u32 = 512;

pub fn read(path: &Path) -> anyhow::Result<Trace> {
    text_file::read(path).and_then(|bytes| parse(&bytes)).with_context(|| format!("cannot read {}", path.display()))
}

pub fn parse(bytes: &[u8]) -> anyhow::Result<Trace> {
    let text = text_file::decode(bytes).context("it is not text; unpack it, or save it as CSV")?.text;
    let (mut rows, engine) = if text.trim_start().starts_with(['{', '[']) {
        (lines::parse(&text)?, Engine::FAST)
    } else {
        (table::parse(&text)?, Engine::DEFAULT)
    };
    rows.sort_by(|one, other| one.arrival.seconds.total_cmp(&other.arrival.seconds));
    let (first, last) = rows.first().zip(rows.last()).context("it has no requests")?;
    let start = first.arrival.seconds;
    ensure!(
        last.arrival.seconds - start <= MAX_SPAN_DAYS * 86_400.0,
        "lines {} and {} are more than {MAX_SPAN_DAYS} days apart; check their times and the unit",
        first.line,
        last.line
    );
    let mut trace = Trace { engine, ..Trace::default() };
    for (index, row) in rows.into_iter().enumerate() {
        trace.arrivals.push(Arrival { seconds: row.arrival.seconds - start, ..row.arrival });
        trace.blocks.push(row.blocks);
        if let Some(service) = row.service {
            trace.services.entry(service).or_default().push(index);
        }
    }
    Ok(trace)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn requests(bytes: impl AsRef<[u8]>) -> Vec<(f64, u32, u32)> {
        let arrivals = parse(bytes.as_ref()).unwrap().arrivals.into_iter();
        arrivals.map(|arrival| (arrival.seconds, arrival.prompt_tokens, arrival.output_tokens)).collect()
    }

    #[test]
    fn every_format_and_every_way_of_saving_it_gives_the_same_requests() {
        let expected = [(0.0, 1200, 7), (4.5, 30, 0)];
        for text in [
            "seconds,prompt_tokens,output_tokens\n1,1200,7\n5.5,30,0",
            "\u{feff}Seconds, Prompt Tokens ,output_tokens,note\r\n5.5, 30,0,\"a,\r\nb\"\r\n\r\n1,\"1,200\",7.0,\r\n,,,\r\n",
            "sep=;\nMonday, all day\noutput_tokens;seconds;prompt_tokens\n7;1;1.200\n0;5,5;30\n",
            "\n\"seconds\"\t\"prompt_tokens\"\t\"output_tokens\"\r1\t1.2E+03\t7\r5.5\t30\t0\r",
            "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 23:59:58.0000000,1200,7\n2023-11-17 00:00:02.5,30,0\n",
            "TIMESTAMP;ContextTokens;GeneratedTokens\n2024/05/10 01:00:00+01:00;1200;7\n2024-05-10T00:00:04,500Z;30;0\n",
            "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type\n5,ChatGPT,1200,7,1207,API log\n9.5,GPT-4,30,0,30,API log",
            "timestamp,prompt_tokens,output_tokens\n1700000000000,1200,7\n1700000004500,30,0",
            "{\"chat_id\": 0, \"timestamp\": 0.5, \"input_length\": 1200, \"output_length\": 7}\n{\"chat_id\": 1, \"timestamp\": 5, \"input_length\": 30, \"output_length\": 0}",
            "{\"timestamp\": 500, \"input_length\": 1200, \"output_length\": 7}\r\n\n{\"timestamp\": 5000, \"input_length\": 30, \"output_length\": 0, \"hash_ids\": [1]}",
        ] {
            assert_eq!(requests(text), expected, "{text}");
        }
        let wide = "\u{feff}seconds\tprompt_tokens\toutput_tokens\r\n1\t1200\t7\r\n5.5\t30\t0".encode_utf16();
        assert_eq!(requests(wide.flat_map(u16::to_le_bytes).collect::<Vec<_>>()), expected);
    }

    #[test]
    fn what_cannot_be_read_is_named_by_line_and_column() {
        let (plain, azure) =
            ("seconds,prompt_tokens,output_tokens\r\n0,1,1\r\n", "TIMESTAMP,ContextTokens,GeneratedTokens\n");
        for (text, expected) in [
            (String::new(), "it has no requests"),
            (azure.into(), "it has no requests"),
            ("PK\u{3}\u{4}\0".into(), "save it as CSV"),
            (format!("A title\n{plain}x,1,1"), "line 4, column 1"),
            ("seconds,tokens\n1,2".into(), "line 1: no column is named prompt_tokens, ContextTokens or Request tokens"),
            (format!("{plain}\r\n1,many,1"), "line 4, column 2 (prompt_tokens): \"many\" is not"),
            (format!("{plain}1,1,-1"), "line 3, column 3 (output_tokens)"),
            (format!("{plain}1,1.5,1"), "line 3, column 2"),
            (format!("{plain}1,1"), "line 3, column 3"),
            (format!("{plain}1,5,1,1"), "line 3, column 4"),
            (format!("{plain}NaN,1,1"), "line 3, column 1 (seconds)"),
            (format!("{plain}1e9,1,1"), "lines 2 and 3 are more than 62 days apart"),
            (format!("{azure}17:04.0,1,1"), "yyyy-mm-dd hh:mm:ss.000"),
            (format!("{azure}45246.76,1,1"), "yyyy-mm-dd hh:mm:ss.000"),
            (format!("{azure}2023-11-16 18:17,1,1"), "line 2, column 1 (TIMESTAMP)"),
            ("\n{\"timestamp\": 0, \"input_length\": \"x\"}".into(), "line 2, column 36: invalid type"),
        ] {
            let error = format!("{:#}", parse(text.as_bytes()).unwrap_err());
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn json_lines_that_share_a_time_are_spread_up_to_the_next() {
        let line = |millis| format!("{{\"timestamp\": {millis}, \"input_length\": 1, \"output_length\": 1}}\n");
        let times: Vec<_> =
            requests(line(0) + &line(9000).repeat(200) + &line(11_000)).iter().map(|request| request.0).collect();
        assert!(
            times[1..].iter().all(|time| (9.0..=11.0).contains(time)) && (9.8..10.2).contains(&times[100]),
            "{times:?}"
        );
    }
}
