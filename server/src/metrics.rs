//! The engine's own Prometheus series. They are atomics, so a scrape never waits for a step.

use std::time::Duration;

use prometheus::core::Collector;
use prometheus::{
    Counter, Gauge, Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, Opts, Registry, Result, TextEncoder,
    exponential_buckets,
};

use crate::job::Tally;

pub struct Metrics {
    registry: Registry,
    pub running: IntGauge,
    pub waiting: IntGauge,
    pub swapped: IntGauge,
    ended: IntCounterVec,
    pub preemptions: IntCounter,
    pub prompt_tokens: IntCounter,
    pub generated_tokens: IntCounter,
    pub kv_cache_usage: Gauge,
    pub host_cache_usage: Gauge,
    pub cache_queries: IntCounterVec,
    pub cache_hits: IntCounterVec,
    pub drafted: IntCounter,
    pub accepted: IntCounter,
    pub prefill: Phase,
    pub decode: Phase,
    pub sampling: Phase,
    pub time_to_first_token: Histogram,
    pub step_tokens: Histogram,
    pub n: Histogram,
    pub best_of: Histogram,
    pub load_seconds: Gauge,
    pub state_bytes: IntGauge,
    pub threads: IntGauge,
}

/// One kind of work that the engine's thread does.
pub struct Phase {
    pub tokens: IntCounter,
    pub busy_seconds: Counter,
    pub tokens_per_second: Gauge,
    per_request: Histogram,
}

impl Phase {
    fn new(register: &Register, name: &str) -> Result<Self> {
        let (tokens, busy) = (format!("{name}_tokens_total"), format!("{name}_busy_seconds_total"));
        let speed = format!("Tokens per second of {name} time in the last 10 s.");
        Ok(Self {
            tokens: register.add(IntCounter::new(tokens, format!("Tokens that went through {name}.")))?,
            busy_seconds: register.add(Counter::new(busy, format!("Time spent on {name}.")))?,
            tokens_per_second: register.add(Gauge::new(format!("{name}_tokens_per_second"), speed))?,
            per_request: register
                .seconds(&format!("{name}_seconds"), &format!("Time that a request spent on {name}."))?,
        })
    }

    pub fn add(&self, tokens: usize, took: Duration) {
        self.tokens.inc_by(tokens as u64);
        self.busy_seconds.inc_by(took.as_secs_f64());
    }
}

struct Register(Registry);

impl Register {
    fn add<M: Collector + Clone + 'static>(&self, metric: Result<M>) -> Result<M> {
        let metric = metric?;
        self.0.register(Box::new(metric.clone()))?;
        Ok(metric)
    }

    /// Every value is there from the start, so that a rate sees the first increase.
    fn labelled(&self, name: &str, help: &str, label: &str, values: &[&str]) -> Result<IntCounterVec> {
        let counters = self.add(IntCounterVec::new(Opts::new(name, help), &[label]))?;
        values.iter().for_each(|value| counters.with_label_values(&[value]).reset());
        Ok(counters)
    }

    fn doubling(&self, name: &str, help: &str, first: f64, count: usize) -> Result<Histogram> {
        self.add(Histogram::with_opts(HistogramOpts::new(name, help).buckets(exponential_buckets(first, 2.0, count)?)))
    }

    fn seconds(&self, name: &str, help: &str) -> Result<Histogram> {
        self.doubling(name, help, 0.001, 20)
    }
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let register = Register(Registry::new_custom(Some("weir_engine".into()), None)?);
        let count = |name, help| register.add(IntCounter::new(name, help));
        let level = |name, help| register.add(IntGauge::new(name, help));
        let gauge = |name, help| register.add(Gauge::new(name, help));
        let tiered = |name, help| register.labelled(name, help, "tier", &["device", "host"]);
        let reasons = ["stop", "length", "tool_calls", "cancelled", "error"];
        Ok(Self {
            running: level("requests_running", "Requests that hold a slot and are not swapped out.")?,
            waiting: level("requests_waiting", "Requests waiting for a slot.")?,
            swapped: level("requests_swapped", "Requests paused for lack of cache.")?,
            ended: register.labelled("requests_finished_total", "Requests that have ended.", "reason", &reasons)?,
            preemptions: count("preemptions_total", "Times that a request was paused for lack of cache.")?,
            prompt_tokens: count("prompt_tokens_total", "Prompt tokens, cached or not.")?,
            generated_tokens: count("generated_tokens_total", "Tokens generated.")?,
            kv_cache_usage: gauge("kv_cache_usage_ratio", "The share of the KV pool that running requests hold.")?,
            host_cache_usage: gauge("host_cache_usage_ratio", "The share of the cache in host memory in use.")?,
            cache_queries: tiered("prefix_cache_query_tokens_total", "Prompt tokens looked up in the prefix cache.")?,
            cache_hits: tiered("prefix_cache_hit_tokens_total", "Prompt tokens found in the prefix cache.")?,
            drafted: count("speculative_draft_tokens_total", "Tokens drafted by speculative decoding.")?,
            accepted: count("speculative_accepted_tokens_total", "Drafted tokens that were accepted.")?,
            prefill: Phase::new(&register, "prefill")?,
            decode: Phase::new(&register, "decode")?,
            sampling: Phase::new(&register, "sampling")?,
            time_to_first_token: register.seconds("time_to_first_token_seconds", "From arrival to the first token.")?,
            step_tokens: register.doubling("step_tokens", "Tokens in one step of the model.", 1.0, 10)?,
            n: register.doubling("request_n", "The n of a request.", 1.0, 8)?,
            best_of: register.doubling("request_best_of", "The best_of of a request.", 1.0, 8)?,
            load_seconds: gauge("load_seconds", "How long the model took to load.")?,
            state_bytes: level("state_bytes", "The size of the KV pool, and of the cache in host memory.")?,
            threads: level("threads", "Threads that compute now. Fewer do while cores are scarce.")?,
            registry: register.0,
        })
    }

    pub fn describe(&self, labels: &[(&str, String)]) -> Result<()> {
        let labels = labels.iter().map(|(name, value)| ((*name).to_owned(), value.clone())).collect();
        let info = IntGauge::with_opts(Opts::new("info", "The model, and how it is run.").const_labels(labels))?;
        info.set(1);
        self.registry.register(Box::new(info))
    }

    /// Host memory is asked only for what the pool lacks.
    pub fn count_lookup(&self, prompt_tokens: usize, from_device: usize, from_host: usize) {
        self.prompt_tokens.inc_by(prompt_tokens as u64);
        for (tier, queried, found) in
            [("device", prompt_tokens, from_device), ("host", prompt_tokens - from_device, from_host)]
        {
            self.cache_queries.with_label_values(&[tier]).inc_by(queried as u64);
            self.cache_hits.with_label_values(&[tier]).inc_by(found as u64);
        }
    }

    pub fn count_end(&self, reason: &str) {
        self.ended.with_label_values(&[reason]).inc();
    }

    pub fn count_times(&self, tally: &Tally) {
        self.prefill.per_request.observe(tally.prefill.as_secs_f64());
        self.decode.per_request.observe(tally.generation.as_secs_f64());
        self.sampling.per_request.observe(tally.sampling.as_secs_f64());
    }

    pub fn render(&self) -> Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}
