//! Puts a history's figures in their places on a small chart.

use serde::Serialize;

use crate::serve::history::{History, SPAN_SECONDS, STEP_SECONDS, Sample};

/// The template's view box. Across, a unit is a step.
const WIDTH: i64 = SPAN_SECONDS / STEP_SECONDS;
const HEIGHT: f32 = 100.0;

type Figure = fn(&Sample) -> Option<f32>;

#[derive(Serialize)]
pub struct Chart {
    title: &'static str,
    /// The value at the top.
    top: u64,
    /// SVG paths: the main figure's, then any that it is compared with.
    lines: Vec<String>,
}

pub fn charts(history: &History, now: i64) -> [Chart; 3] {
    let chart = |title, figures: &[Figure]| {
        let samples = || history.samples.iter().filter(|sample| place(sample.second.into(), now) >= 0);
        let top =
            samples().flat_map(|sample| figures.iter().filter_map(|figure| figure(sample))).fold(1.0, f32::max).ceil();
        let line =
            |figure: &Figure| path(samples().filter_map(|it| Some((place(it.second.into(), now), figure(it)? / top))));
        Chart { title, top: top as u64, lines: figures.iter().map(line).collect() }
    };
    [
        chart("Replicas online, and wanted", &[|it| Some(it.ready.into()), |it| Some(it.desired.into())]),
        chart("Queue", &[|it| it.queue.map(f32::from)]),
        chart("Tokens/s", &[|it| it.tokens_per_second]),
    ]
}

/// The left edge of the step that holds `second`.
pub fn place(second: i64, now: i64) -> i64 {
    WIDTH - 1 - (now / STEP_SECONDS - second / STEP_SECONDS)
}

/// Takes places and shares of the height. Where a figure was not known, the line has a gap.
fn path(points: impl Iterator<Item = (i64, f32)>) -> String {
    let mut previous = None;
    let step = |(x, share): (i64, f32)| {
        let y = (HEIGHT * (1.0 - share)).round();
        if previous.replace(x) == Some(x - 1) { format!("V{y}h1") } else { format!("M{x} {y}h1") }
    };
    points.map(step).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_ends_at_the_right_edge_and_has_a_gap_where_nothing_was_known() {
        let queues = [(0, Some(99)), (1960, Some(0)), (1970, Some(2)), (1980, None), (1990, Some(4))];
        let samples =
            queues.map(|(second, queue)| Sample { second, queue, tokens_per_second: None, ready: 0, desired: 0 });
        let [_, queue, _] = charts(&History { samples: samples.into(), ..History::default() }, 1999);
        assert_eq!((queue.top, &*queue.lines[0]), (4, "M176 100h1V50h1M179 0h1"));
    }
}
