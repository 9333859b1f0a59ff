//! The CSV formats, as programs and spreadsheets save them.

use anyhow::{Context, anyhow, ensure};
use csv::{ReaderBuilder, StringRecord, Trim};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use weir_simulator::Arrival;

use super::row::{Row, tokens};

/// The names of the time, the prompt and the output: in the plain format, in Azure's and in BurstGPT's.
const NAMES: [&[&str]; 3] = [
    &["seconds", "TIMESTAMP"],
    &["prompt_tokens", "ContextTokens", "Request tokens"],
    &["output_tokens", "GeneratedTokens", "Response tokens"],
];
/// A timestamp above this counts milliseconds since 1970.
const MOST_SECONDS: f64 = 1e11;
const DATE_ADVICE: &str = "a time such as 2023-11-16 18:17:03.979. In a spreadsheet, give the column the format yyyy-mm-dd hh:mm:ss.000 before saving";

pub fn parse(text: &str) -> anyhow::Result<Vec<Row>> {
    // A title may stand above the header.
    let is_header = |text: &str| {
        let text: String = letters(text).collect();
        NAMES.into_iter().flatten().filter(|name| text.contains(&letters(name).collect::<String>())).count() >= 2
    };
    let (lines_above, header_line) = text.lines().enumerate().find(|(_, line)| is_header(line)).unwrap_or((0, text));
    let delimiter = header_line.bytes().find(|byte| b",;\t".contains(byte)).unwrap_or(b',');
    let text = text.splitn(lines_above + 1, '\n').last().unwrap_or_default();
    let mut reader = ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .trim(Trim::All)
        .from_reader(text.as_bytes());
    let is_blank = |record: &StringRecord| record.iter().all(str::is_empty);
    let mut records = reader.records().filter(|record| !record.as_ref().is_ok_and(is_blank));
    let Some(header) = records.next().transpose()? else { return Ok(Vec::new()) };
    // A record's position is before the empty lines that precede it.
    let line_of = |record: &StringRecord| {
        record.position().map_or(0, |at| {
            lines_above as u64
                + at.line()
                + text.bytes().skip(at.byte() as usize).take_while(|&byte| byte == b'\n').count() as u64
        })
    };
    let find = |names: &[&str]| header.iter().position(|cell| names.iter().any(|name| letters(name).eq(letters(cell))));
    let [time, prompt, output] = NAMES.map(|names| {
        let (others, last) = names.split_at(names.len() - 1);
        find(names).with_context(|| {
            format!("line {}: no column is named {} or {}", line_of(&header), others.join(", "), last[0])
        })
    });
    let service = find(&["service"]);
    let (time, prompt, output) = (time?, prompt?, output?);
    let is_dated = letters(&header[time]).eq(letters(NAMES[0][1]));
    // Azure's times are dates, so a number among them is a spreadsheet's count of days.
    let is_azures = letters(&header[prompt]).eq(letters(NAMES[1][1]));
    let timestamp = |cell: &str| {
        let number = number(cell, delimiter).filter(|_| !is_azures);
        number.map(|number| if number > MOST_SECONDS { number / 1e3 } else { number }).or_else(|| date(cell))
    };

    let row = |record: csv::Result<StringRecord>| {
        let record = record?;
        let (line, cell) = (line_of(&record), |column| record.get(column).unwrap_or_default());
        let unreadable = |column: usize, wanted: &str| {
            let shown: String = cell(column).chars().take(40).collect();
            anyhow!("line {line}, column {} ({}): {shown:?} is not {wanted}", column + 1, &header[column])
        };
        ensure!(
            record.iter().skip(header.len()).all(str::is_empty),
            "line {line}, column {}: the header has no such column",
            header.len() + 1
        );
        let seconds = match is_dated {
            true => timestamp(cell(time)).ok_or_else(|| unreadable(time, DATE_ADVICE)),
            false => number(cell(time), delimiter).ok_or_else(|| unreadable(time, "a number of seconds")),
        }?;
        let count = |column| count(cell(column), delimiter).ok_or_else(|| unreadable(column, "a number of tokens"));
        Ok(Row {
            line,
            arrival: Arrival { seconds, prompt_tokens: count(prompt)?, output_tokens: count(output)? },
            blocks: Vec::new(),
            service: service.map(|column| cell(column).into()),
        })
    };
    records.map(row).collect()
}

fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(char::is_ascii_alphanumeric).map(|letter| letter.to_ascii_lowercase())
}

/// Where commas do not part the cells, one may be the decimal mark.
fn number(cell: &str, delimiter: u8) -> Option<f64> {
    let cell = if delimiter == b',' { cell.into() } else { cell.replace(',', ".") };
    cell.parse().ok().filter(|number: &f64| number.is_finite())
}

/// A count is whole, so a mark before three digits groups thousands, unless it is the file's decimal point.
fn count(cell: &str, delimiter: u8) -> Option<u32> {
    let is_mark = |mark| matches!(mark, ',' | ' ' | '\u{a0}' | '\u{202f}' | '\'') || (mark == '.' && delimiter == b';');
    let is_grouped = cell.split(is_mark).skip(1).all(|group| group.len() == 3);
    tokens(if is_grouped { cell.replace(is_mark, "").parse().ok()? } else { number(cell, delimiter)? })
}

/// Seconds since 1970. Only a date with the year first cannot be misread, and one without seconds has lost too much.
fn date(cell: &str) -> Option<f64> {
    let cell = (cell.matches(':').count() >= 2).then(|| cell.replace('/', "-"))?;
    let time = cell.parse::<Timestamp>().or_else(|_| TimeZone::UTC.to_timestamp(cell.parse::<DateTime>()?));
    Some(time.ok()?.as_duration().as_secs_f64())
}
