//! From an engine's series to ours. What is missing or senseless stays absent.

use prometheus::proto::{Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType};
use weir_protocol::text::one_line;

use super::exposition::{Exposition, label};
use super::names::{
    CACHE_SIZE_LABEL, CACHE_SIZE_SERIES, Dialect, INFO_LABELS, KV_CACHE_USAGE, PROGRESS, SERIES, Series, Shape,
    WAITING_BY_REASON, dialects,
};
use crate::proxy::config::args::EngineKind;

const MAX_BUCKETS: usize = 29;

#[derive(Default)]
pub struct Translation {
    pub families: Vec<MetricFamily>,
    pub figures: Figures,
    /// Its value means nothing. A change means that the engine has taken a step.
    pub progress: Option<f64>,
}

/// What the sidecar acts on.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Figures {
    pub running: Option<f64>,
    pub waiting: Option<f64>,
    pub kv_cache_usage: Option<f64>,
    pub kv_cache_tokens: Option<f64>,
    pub prompt_tokens: Option<f64>,
    pub generated_tokens: Option<f64>,
}

pub fn translate(text: &str, kind: EngineKind) -> Translation {
    let exposition = Exposition::new(text, dialects(kind));
    let Some(Dialect { engine, .. }) = exposition.dialect else { return Translation::default() };
    let own_info = exposition.samples("weir:info");
    let details = INFO_LABELS.iter().filter_map(|name| Some((name, one_line(label(own_info.first()?, name)?, 253))));
    let info = details.fold(labelled(gauge(1.0), "engine", engine), |info, (name, value)| labelled(info, name, &value));
    let mut families = vec![family("info", "The engine whose metrics these are.", MetricType::GAUGE, vec![info])];
    let mut figures = Figures { kv_cache_tokens: cache_size(&exposition), ..Figures::default() };
    for series in SERIES {
        let own_name = format!("weir:{}", series.name);
        let mut sources = [own_name.as_str()].into_iter().chain(series.sources.iter().copied());
        let Some((kind, metrics)) = sources.find_map(|source| read(&exposition, series, source)) else { continue };
        let gauge = || Some(metrics[0].get_gauge().get_value());
        let counter = || Some(metrics[0].get_counter().get_value());
        match series.name {
            "requests_running" => figures.running = gauge(),
            "requests_waiting" => figures.waiting = gauge(),
            KV_CACHE_USAGE => figures.kv_cache_usage = gauge(),
            "prompt_tokens_total" => figures.prompt_tokens = counter(),
            "generated_tokens_total" => figures.generated_tokens = counter(),
            _ => {}
        }
        families.push(family(series.name, series.help, kind, metrics));
    }
    figures.waiting = waiting_for_room(&exposition).or(figures.waiting);
    let progress = PROGRESS.iter().filter_map(|source| sum(&exposition, source, None)).reduce(|all, one| all + one);
    Translation { families, figures, progress }
}

/// vLLM tells them from those that wait for a grammar or an adapter, and hold nobody else up.
fn waiting_for_room(exposition: &Exposition<'_>) -> Option<f64> {
    let samples = exposition.samples(WAITING_BY_REASON);
    let for_room = samples.iter().filter(|sample| label(sample, "reason") == Some("capacity"));
    for_room.map(|sample| sample.number()).reduce(|all, one| all + one)
}

fn cache_size(exposition: &Exposition<'_>) -> Option<f64> {
    let (source, name) = CACHE_SIZE_LABEL;
    let samples = exposition.samples(source);
    let labelled = samples.iter().filter_map(|sample| label(sample, name)?.parse::<u32>().ok().map(f64::from));
    labelled
        .reduce(|all, one| all + one)
        .or_else(|| sum(exposition, CACHE_SIZE_SERIES, None))
        .filter(|&size| size > 0.0)
}

fn read(exposition: &Exposition<'_>, series: &Series, source: &str) -> Option<(MetricType, Vec<Metric>)> {
    let total = |tier| source.split('+').map(|term| sum(exposition, term, tier)).sum::<Option<f64>>();
    let (kind, metrics) = match series.shape {
        Shape::Gauge => (MetricType::GAUGE, vec![gauge(total(None)?)]),
        Shape::Counter => (MetricType::COUNTER, vec![counter(total(None)?)]),
        Shape::Ratio => {
            let highest = exposition.samples(source).iter().map(|sample| sample.number()).reduce(f64::max)?;
            (MetricType::GAUGE, vec![gauge(highest.min(1.0))])
        }
        Shape::TieredCounter => {
            let tiers = ["device", "host"].map(|tier| Some(labelled(counter(total(Some(tier))?), "tier", tier)));
            (MetricType::COUNTER, tiers.into_iter().flatten().collect())
        }
        Shape::Histogram => (MetricType::HISTOGRAM, vec![histogram(exposition, source)?]),
    };
    (!metrics.is_empty()).then_some((kind, metrics))
}

fn sum(exposition: &Exposition<'_>, source: &str, tier: Option<&str>) -> Option<f64> {
    let mut samples = exposition.samples(source);
    samples.retain(|sample| tier.is_none_or(|tier| label(sample, "tier").unwrap_or("device") == tier));
    // Starting from 0 turns -0 into 0.
    (!samples.is_empty()).then(|| samples.iter().fold(0.0, |sum, sample| sum + sample.number()))
}

fn histogram(exposition: &Exposition<'_>, source: &str) -> Option<Metric> {
    let count = sum(exposition, &format!("{source}_count"), None)?;
    let samples = exposition.samples(&format!("{source}_bucket"));
    let bounds = samples.iter().filter_map(|sample| Some((label(sample, "le")?.parse::<f64>().ok()?, sample.number())));
    let mut bounds: Vec<_> = bounds.filter(|(bound, _)| bound.is_finite()).collect();
    bounds.sort_by(|a, b| a.0.total_cmp(&b.0));
    let merged = bounds.chunk_by(|a, b| a.0 == b.0).map(|same| (same[0].0, same.iter().map(|(_, count)| count).sum()));
    let merged: Vec<(f64, f64)> = merged.collect();
    if !merged.iter().map(|&(_, count)| count).chain([count]).is_sorted() {
        return None;
    }
    let buckets = merged.iter().step_by(merged.len().div_ceil(MAX_BUCKETS).max(1)).map(|&(bound, count)| {
        let mut bucket = Bucket::default();
        bucket.set_upper_bound(bound);
        bucket.set_cumulative_count(count as u64);
        bucket
    });
    let (mut histogram, mut metric) = (Histogram::default(), Metric::default());
    histogram.set_bucket(buckets.collect());
    histogram.set_sample_count(count as u64);
    histogram.set_sample_sum(sum(exposition, &format!("{source}_sum"), None)?);
    metric.set_histogram(histogram);
    Some(metric)
}

fn gauge(value: f64) -> Metric {
    let mut gauge = Gauge::default();
    gauge.set_value(value + 0.0);
    Metric::from_gauge(gauge)
}

fn counter(value: f64) -> Metric {
    let (mut counter, mut metric) = (Counter::default(), Metric::default());
    counter.set_value(value);
    metric.set_counter(counter);
    metric
}

fn labelled(mut metric: Metric, name: &str, value: &str) -> Metric {
    let mut pair = LabelPair::default();
    pair.set_name(name.into());
    pair.set_value(value.into());
    let labels = [metric.take_label(), vec![pair]].concat();
    metric.set_label(labels);
    metric
}

fn family(name: &str, help: &str, kind: MetricType, metrics: Vec<Metric>) -> MetricFamily {
    let mut family = MetricFamily::default();
    family.set_name(format!("weir_engine_{name}"));
    family.set_help(help.into());
    family.set_field_type(kind);
    family.set_metric(metrics);
    family
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Our samples, without the prefix and without `info`.
    fn translated(text: &str) -> Vec<String> {
        let text =
            prometheus::TextEncoder::new().encode_to_string(&translate(text, EngineKind::Custom).families).unwrap();
        text.lines().filter_map(|line| line.strip_prefix("weir_engine_")).skip(1).map(str::to_owned).collect()
    }

    #[test]
    fn old_new_both_and_underscored_names_give_the_same_values_once() {
        let new = "vllm:kv_cache_usage_perc{engine=\"0\"} 0.5\nvllm:prefix_cache_hits_total{engine=\"0\"} 7.0\n";
        let old = new.replace("kv_cache", "gpu_cache").replace(":prefix", ":gpu_prefix");
        let underscored = new.replace(':', "_");
        for text in [
            new,
            &old,
            &(old.clone() + new),
            &underscored,
            &(underscored.clone() + new),
            &old.replace("vllm", "aphrodite"),
        ] {
            assert_eq!(
                translated(text),
                ["kv_cache_usage_ratio 0.5", "prefix_cache_hit_tokens_total{tier=\"device\"} 7"],
                "{text}"
            );
        }
    }

    #[test]
    fn senseless_values_are_absent_and_the_lines_around_them_still_count() {
        for value in ["-nan", "NaN", "+Inf", "-Inf", "-1", "1e999", "many", ""] {
            let text = format!(
                "llamacpp:requests_processing {value}\n\u{0}{{\"\nllamacpp:tokens_predicted_total 1.23457e+06\n"
            );
            assert_eq!(
                translated(&(text + "llamacpp:requests_deferred 12")),
                ["generated_tokens_total 1234570"],
                "{value}"
            );
        }
    }

    #[test]
    fn counts_add_over_engines_and_ratios_take_the_fullest() {
        let text = "vllm:num_requests_running{engine=\"0\",model_name=\"a \\\"b\\\"\"} 2\nvllm:num_requests_running{engine=\"1\"} 3\n\
            vllm:num_requests_waiting_by_reason{reason=\"capacity\"} 9\nvllm:num_preemptions_created 1.7e9\n\
            vllm:kv_cache_usage_perc{engine=\"0\"} 0.25\nvllm:kv_cache_usage_perc{engine=\"1\"} 0.75\n";
        assert_eq!(translated(text), ["requests_running 5", "kv_cache_usage_ratio 0.75"]);
    }

    #[test]
    fn sglang_priorities_and_shards_are_not_added_to_their_total() {
        let text = "sglang:num_queue_reqs{priority=\"\",tp_rank=\"0\"} 5\nsglang:num_queue_reqs{priority=\"1\",tp_rank=\"0\"} 5\n\
            sglang:num_queue_reqs{priority=\"\",tp_rank=\"1\"} 5\n\
            sglang:generation_tokens_total{is_streaming=\"true\"} 10\nsglang:generation_tokens_total{is_streaming=\"false\"} 4\n";
        assert_eq!(translated(text), ["requests_waiting 5", "generated_tokens_total 14"]);
        assert_eq!(translate(text, EngineKind::Sglang).progress, None);
        assert!(translate(text, EngineKind::Vllm).families.is_empty());
    }

    #[test]
    fn tgi_and_llamacpp_token_counts_mean_the_same_as_the_others() {
        let tgi = "tgi_queue_size 2\ntgi_request_input_length_sum 30\ntgi_batch_inference_count{method=\"decode\"} 4\n";
        assert_eq!(translated(tgi), ["requests_waiting 2", "prompt_tokens_total 30"]);
        assert_eq!(translate(tgi, EngineKind::Tgi).progress, Some(4.0));
        assert_eq!(
            translated("llamacpp:prompt_tokens_total 10\nllamacpp:prompt_tokens_cached_total 20\n")[0],
            "prompt_tokens_total 30"
        );
    }

    #[test]
    fn a_histogram_is_merged_over_engines_and_kept_to_thirty_buckets() {
        let name = "vllm:request_prefill_time_seconds";
        let engine = |buckets: u32| {
            let buckets: String =
                (1..=buckets).map(|bound| format!("{name}_bucket{{le=\"{bound}.0\"}} {bound}\n")).collect();
            format!("{buckets}{name}_bucket{{le=\"+Inf\"}} 100\n{name}_sum 1.5\n{name}_count 100\n")
        };
        let expected =
            ["_bucket{le=\"1\"} 2", "_bucket{le=\"2\"} 4", "_bucket{le=\"+Inf\"} 200", "_sum 3", "_count 200"];
        assert_eq!(translated(&engine(2).repeat(2)), expected.map(|rest| format!("prefill_seconds{rest}")));
        assert!(translated(&engine(90)).len() <= 30 + 2);
        assert!(translated(&engine(200)).is_empty(), "more in a bucket than in all");
    }

    #[test]
    fn a_request_that_waits_for_its_grammar_does_not_wait_for_room() {
        let text = "vllm:num_requests_waiting 3\nvllm:num_requests_waiting_by_reason{reason=\"capacity\"} 1\n\
            vllm:num_requests_waiting_by_reason{reason=\"deferred\"} 2\n";
        assert_eq!(translate(text, EngineKind::Vllm).figures.waiting, Some(1.0));
    }
}
