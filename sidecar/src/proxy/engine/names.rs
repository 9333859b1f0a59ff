//! Which of each engine's series becomes which of ours.

use crate::proxy::config::args::EngineKind;

/// How one engine names its series.
#[derive(Clone, Copy)]
pub struct Dialect {
    pub engine: &'static str,
    pub prefix: &'static str,
    /// The prefix under which [`SERIES`] lists them.
    pub listed_as: &'static str,
}

/// In the order of [`EngineKind`].
const DIALECTS: &[Dialect] = &[
    Dialect { engine: "weir", prefix: "weir_engine", listed_as: "weir" },
    Dialect { engine: "llamacpp", prefix: "llamacpp", listed_as: "llamacpp" },
    Dialect { engine: "vllm", prefix: "vllm", listed_as: "vllm" },
    Dialect { engine: "sglang", prefix: "sglang", listed_as: "sglang" },
    Dialect { engine: "aphrodite", prefix: "aphrodite", listed_as: "vllm" },
    Dialect { engine: "tgi", prefix: "tgi", listed_as: "tgi" },
];

/// The dialects that an engine of this kind may speak.
pub fn dialects(kind: EngineKind) -> &'static [Dialect] {
    DIALECTS.get(kind as usize).map_or(DIALECTS, std::slice::from_ref)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// Added over the engine's labels.
    Gauge,
    /// The highest over the engine's labels, at most 1.
    Ratio,
    Counter,
    /// A counter with the label `tier`: `device`, unless the engine says `host`.
    TieredCounter,
    Histogram,
}

pub struct Series {
    /// After `weir_engine_`. It is also the name that weir-server uses.
    pub name: &'static str,
    pub shape: Shape,
    pub help: &'static str,
    /// Newest name first. Only the first that is present counts, since some releases print old and new together.
    /// `a+b` is the sum of two.
    pub sources: &'static [&'static str],
}

const fn series(name: &'static str, shape: Shape, help: &'static str, sources: &'static [&'static str]) -> Series {
    Series { name, shape, help, sources }
}

/// Counters that move during a request. Most token counters move only at its end.
pub const PROGRESS: &[&str] = &[
    "weir:step_tokens_count",
    "llamacpp:n_decode_total",
    "vllm:iteration_tokens_total_count",
    "vllm:generation_tokens_total",
    "sglang:realtime_tokens_total",
    "tgi:batch_inference_count",
];

/// The labels of `weir_engine_info` that are passed on.
pub const INFO_LABELS: &[&str] = &[
    "context_length",
    "device",
    "embedding_size",
    "instructions",
    "model",
    "parameters",
    "threads",
    "vocabulary_size",
];

/// The tokens that the KV cache holds: a label of vLLM's series, and a series of SGLang's.
pub const CACHE_SIZE_LABEL: (&str, &str) = ("vllm:cache_config_info", "kv_cache_size_tokens");
pub const CACHE_SIZE_SERIES: &str = "sglang:max_total_num_tokens";

pub const WAITING_BY_REASON: &str = "vllm:num_requests_waiting_by_reason";

pub const KV_CACHE_USAGE: &str = "kv_cache_usage_ratio";

#[rustfmt::skip]
pub const SERIES: &[Series] = &[
    series("requests_running", Shape::Gauge, "Requests that the engine says it runs.",
        &["vllm:num_requests_running", "sglang:num_running_reqs", "tgi:batch_current_size", "llamacpp:requests_processing"]),
    series("requests_waiting", Shape::Gauge, "Requests in the engine's own queue.",
        &["vllm:num_requests_waiting", "sglang:num_queue_reqs", "tgi:queue_size", "llamacpp:requests_deferred"]),
    series("requests_swapped", Shape::Gauge, "Requests whose cache is swapped out.",
        &["vllm:num_requests_swapped"]),
    series(KV_CACHE_USAGE, Shape::Ratio, "The share of the KV cache in use.",
        &["vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc", "sglang:token_usage", "llamacpp:kv_cache_usage_ratio"]),
    series("host_cache_usage_ratio", Shape::Ratio, "The share of the cache in host memory in use.",
        &["vllm:cpu_cache_usage_perc"]),
    series("preemptions_total", Shape::Counter, "Requests paused for lack of cache.",
        &["vllm:num_preemptions_total", "sglang:num_retracted_requests_total"]),
    series("prompt_tokens_total", Shape::Counter, "Prompt tokens by the engine's own count.",
        &["vllm:prompt_tokens_total", "sglang:prompt_tokens_total", "tgi:request_input_length_sum",
          "llamacpp:prompt_tokens_total+llamacpp:prompt_tokens_cached_total", "llamacpp:prompt_tokens_total"]),
    series("generated_tokens_total", Shape::Counter, "Generated tokens by the engine's own count.",
        &["vllm:generation_tokens_total", "sglang:generation_tokens_total", "tgi:request_generated_tokens_sum",
          "llamacpp:tokens_predicted_total"]),
    series("prefix_cache_query_tokens_total", Shape::TieredCounter, "Prompt tokens looked up in the prefix cache.",
        &["vllm:prefix_cache_queries_total", "vllm:gpu_prefix_cache_queries_total", "sglang:prompt_tokens_total",
          "llamacpp:prompt_tokens_total+llamacpp:prompt_tokens_cached_total"]),
    series("prefix_cache_hit_tokens_total", Shape::TieredCounter, "Prompt tokens found in the prefix cache.",
        &["vllm:prefix_cache_hits_total", "vllm:gpu_prefix_cache_hits_total", "sglang:cached_tokens_total",
          "llamacpp:prompt_tokens_cached_total"]),
    series("speculative_draft_tokens_total", Shape::Counter, "Tokens drafted by speculative decoding.",
        &["vllm:spec_decode_num_draft_tokens_total", "llamacpp:spec_decode_num_draft_tokens_total"]),
    series("speculative_accepted_tokens_total", Shape::Counter, "Drafted tokens that were accepted.",
        &["vllm:spec_decode_num_accepted_tokens_total", "llamacpp:spec_decode_num_accepted_tokens_total"]),
    series("load_seconds", Shape::Gauge, "How long the model took to load.", &[]),
    series("threads", Shape::Gauge, "Threads that compute now.", &[]),
    series("state_bytes", Shape::Gauge, "The size of the engine's state.", &[]),
    series("prefill_tokens_per_second", Shape::Gauge, "Tokens per second of prefill time in the last 10 s.", &[]),
    series("decode_tokens_per_second", Shape::Gauge, "Tokens per second of decode time in the last 10 s.", &[]),
    series("sampling_tokens_per_second", Shape::Gauge, "Tokens per second of sampling time in the last 10 s.", &[]),
    series("prefill_seconds", Shape::Histogram, "Time that a request spent on its prompt.",
        &["vllm:request_prefill_time_seconds"]),
    series("decode_seconds", Shape::Histogram, "Time that a request spent generating.",
        &["vllm:request_decode_time_seconds"]),
    series("sampling_seconds", Shape::Histogram, "Time that a request spent choosing tokens.", &[]),
    series("step_tokens", Shape::Histogram, "Tokens in one step of the model.", &["vllm:iteration_tokens_total"]),
    series("request_n", Shape::Histogram, "The n of a request.", &["vllm:request_params_n"]),
    series("request_best_of", Shape::Histogram, "The best_of of a request.", &["vllm:request_params_best_of"]),
];
