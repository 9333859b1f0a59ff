//! One HTML page of plots, which needs no script and no other file.

use anyhow::Context;
use minijinja::Environment;
use serde::Serialize;
use weir_simulator::{Arrival, Setting, span_seconds};

use super::args::Args;
use super::report::{self, Replayed};

const WIDTH: f64 = 860.0;
const HEIGHT: f64 = 220.0;
const MOST_BUCKETS: f64 = 240.0;

pub struct Series {
    pub name: String,
    pub points: Vec<(f64, f64)>,
}

#[derive(Serialize)]
pub struct Plot {
    title: &'static str,
    x_label: &'static str,
    /// Each series' name and its points on the page.
    series: Vec<(String, Vec<(f64, f64)>)>,
    /// Places on the page, and their labels.
    x_ticks: Vec<(f64, String)>,
    y_ticks: Vec<(f64, String)>,
}

#[derive(Serialize)]
pub struct Page {
    pub summary: String,
    pub headings: Vec<String>,
    pub rows: Vec<Vec<String>>,
    pub plots: Vec<Plot>,
}

/// Writes the page, if one is asked for.
pub fn write(args: &Args, page: impl FnOnce() -> Page) -> anyhow::Result<()> {
    let Some(path) = &args.html else { return Ok(()) };
    let mut values = serde_json::json!(page());
    values["title"] = args.trace.file_name().unwrap_or_default().to_string_lossy().into();
    values["width"] = WIDTH.into();
    values["height"] = HEIGHT.into();
    // The template's name turns escaping on.
    let text =
        Environment::new().render_named_str("page.html", include_str!("page.html"), minijinja::value::Serde(values))?;
    std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}

pub fn of_policies(summary: &str, trace: &[Arrival], setting: &Setting, results: &[Replayed]) -> Page {
    let span = span_seconds(trace);
    let width = (span / MOST_BUCKETS).ceil();
    let (x_label, unit) = if span > 3.0 * 3600.0 { ("hours", 3600.0) } else { ("minutes", 60.0) };
    let starts = || (0..(span / width).ceil() as usize).map(|bucket| bucket as f64 * width);
    // The requests that arrive in a bucket. The last one takes those at the very end too.
    let during = |start: f64| {
        let index =
            |time| if time >= span { trace.len() } else { trace.partition_point(|arrival| arrival.seconds < time) };
        index(start)..index(start + width)
    };
    let over_time = |name: &str, value: &dyn Fn(f64) -> Option<f64>| Series {
        name: name.into(),
        points: starts().filter_map(|start| Some((start / unit, value(start)?))).collect(),
    };
    let work =
        |start| Some(trace[during(start)].iter().map(|arrival| setting.engine.work(arrival)).sum::<f64>() / width);
    let counts = |Replayed { name, outcome, .. }: &Replayed| {
        over_time(name, &|start| {
            outcome.counts.iter().skip(start as usize).take(width as usize).max().map(|&count| count.into())
        })
    };
    let latency = |Replayed { name, outcome, .. }: &Replayed| {
        over_time(name, &|start| {
            let mut times = outcome.first_token_seconds[during(start)].to_vec();
            times.sort_by(f64::total_cmp);
            times.get(times.len() * 95 / 100).copied().filter(|time| time.is_finite())
        })
    };
    let trade = |Replayed { name, outcome, .. }: &Replayed| Series {
        name: name.clone(),
        points: vec![(outcome.mean_replicas, (1.0 - outcome.attainment) * 100.0)],
    };
    let plots = [
        plot("Demand, in replicas' worth of work", x_label, vec![over_time("work", &work)]),
        plot("Replicas", x_label, results.iter().map(counts).collect()),
        plot(
            "Latency: the 95th percentile of seconds to the first token",
            x_label,
            results.iter().map(latency).collect(),
        ),
        plot(
            "Cost against attainment: the percentage of requests that were late",
            "mean replicas",
            results.iter().map(trade).collect(),
        ),
    ];
    Page {
        summary: summary.into(),
        headings: report::HEADINGS.map(String::from).into(),
        rows: results.iter().map(|result| report::cells(setting, result).into()).collect(),
        plots: plots.into(),
    }
}

pub fn plot(title: &'static str, x_label: &'static str, series: Vec<Series>) -> Plot {
    let points = || series.iter().flat_map(|series| &series.points);
    let (x_step, y_step) = (step(points().map(|point| point.0)), step(points().map(|point| point.1)));
    let place =
        |&(x, y): &(f64, f64)| ((x / x_step * WIDTH / 5.0).round(), (HEIGHT - y / y_step * HEIGHT / 5.0).round());
    let label = |value: f64| ((value * 1e6).round() / 1e6).to_string();
    let ticks = || (0..=5).map(f64::from);
    Plot {
        title,
        x_label,
        x_ticks: ticks().map(|tick| (place(&(tick * x_step, 0.0)).0, label(tick * x_step))).collect(),
        y_ticks: ticks().map(|tick| (place(&(0.0, tick * y_step)).1, label(tick * y_step))).collect(),
        series: series.iter().map(|series| (series.name.clone(), series.points.iter().map(place).collect())).collect(),
    }
}

/// A round number, five of which reach the largest value.
fn step(values: impl Iterator<Item = f64>) -> f64 {
    let least = values.fold(0.01, f64::max) / 5.0;
    let power = 10_f64.powf(least.log10().floor());
    [1.0, 1.2, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0, 6.0, 8.0]
        .into_iter()
        .find(|factor| factor * power >= least)
        .unwrap_or(10.0)
        * power
}
