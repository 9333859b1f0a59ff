//! The usable samples in an engine's Prometheus text.

use std::borrow::Cow;
use std::collections::HashMap;

use nom_openmetrics::Sample;

use super::names::Dialect;

pub struct Exposition<'a> {
    /// By the name that the engine wrote. Lines are parsed only when asked for, as most never are.
    lines: HashMap<&'a str, Vec<Cow<'a, str>>>,
    pub dialect: Option<Dialect>,
}

impl<'a> Exposition<'a> {
    pub fn new(text: &'a str, dialects: &[Dialect]) -> Self {
        let mut lines = HashMap::<_, Vec<_>>::new();
        // A last line with no end may have lost digits.
        for line in text.split_inclusive('\n').filter(|line| line.ends_with('\n') && !line.starts_with('#')) {
            let name = line.split(['{', ' ']).next().unwrap_or_default();
            lines.entry(name).or_default().extend(usable(line, line.rfind('}').map_or(name.len(), |brace| brace + 1)));
        }
        let is_spoken = |dialect: &Dialect| lines.keys().any(|name| name.starts_with(dialect.prefix));
        Self { dialect: dialects.iter().copied().find(is_spoken), lines }
    }

    /// The finite, non-negative samples of `source`, which is written `PREFIX:NAME`, with none counted twice.
    pub fn samples(&self, source: &str) -> Vec<Sample<'_>> {
        let lines =
            self.dialect.zip(source.split_once(':')).and_then(|(Dialect { prefix, listed_as, .. }, (listed, name))| {
                // Some builds and relays write an underscore for the colon.
                let mut spellings = [':', '_'].into_iter().filter(|_| listed == listed_as);
                spellings.find_map(|separator| self.lines.get(format!("{prefix}{separator}{name}").as_str()))
            });
        let parsed = lines.into_iter().flatten().filter_map(|line| nom_openmetrics::parser::family(line).ok());
        let mut samples: Vec<_> = parsed.flat_map(|(_, family)| family.samples).collect();
        samples.retain(|sample| !repeats_another_rank(sample));
        // SGLang prints a total under an empty priority, and then its parts.
        if samples.iter().any(|sample| label(sample, "priority") == Some("")) {
            samples.retain(|sample| label(sample, "priority") == Some(""));
        }
        samples
    }
}

/// The line without its timestamp, which the parser does not take, if its value is finite and not negative.
fn usable(line: &str, value_start: usize) -> Option<Cow<'_, str>> {
    let (series, rest) = line.split_at(value_start);
    let value =
        rest.split_whitespace().next().filter(|value| value.parse().is_ok_and(|value| (0.0..1e18).contains(&value)))?;
    Some(if rest.len() == value.len() + 2 { line.into() } else { format!("{series} {value}\n").into() })
}

pub fn label<'s>(sample: &'s Sample<'_>, name: &str) -> Option<&'s str> {
    sample.labels().iter().find(|label| label.name == name).map(|label| label.value.as_str())
}

/// The shards of one model each report the same requests. Data-parallel ranks have their own.
fn repeats_another_rank(sample: &Sample<'_>) -> bool {
    let is_later_shard = |rank| label(sample, rank).is_some_and(|rank| rank != "0");
    label(sample, "dp_rank").is_none() && ["tp_rank", "pp_rank", "moe_ep_rank"].into_iter().any(is_later_shard)
}
