//! One target for each parser that Weir wrote. Each panics if what must hold of any input does not.
#![allow(clippy::unwrap_used, reason = "a target fails by panicking")]

mod events;
mod metrics;
mod report;
mod request;
mod trace;

#[derive(Clone, Copy)]
pub struct Target {
    /// Also its folder in `seeds`.
    pub name: &'static str,
    /// Returns whether the parser found anything in the input.
    pub check: fn(&[u8]) -> bool,
}

pub const TARGETS: [Target; 5] = [
    Target { name: "events", check: events::check },
    Target { name: "metrics", check: metrics::check },
    Target { name: "report", check: report::check },
    Target { name: "request", check: request::check },
    Target { name: "trace", check: trace::check },
];

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn every_target_has_seeds_that_its_parser_takes() {
        for Target { name, check } in TARGETS {
            let seeds = fs::read_dir(format!("seeds/{name}")).unwrap().map(|entry| entry.unwrap().path());
            let taken: Vec<_> = seeds.map(|seed| check(&fs::read(seed).unwrap())).collect();
            assert!(!taken.is_empty() && !taken.contains(&false), "{name}: {taken:?}");
        }
    }
}
