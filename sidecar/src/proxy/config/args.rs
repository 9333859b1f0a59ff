//! The proxy's flags.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use clap::value_parser;
use http::uri::{Authority, Uri};
use weir_protocol::health::Thresholds;
use weir_protocol::priority::Priority;

use crate::launch::resources::SamplerArgs;

/// The highest limit that a queue may be given.
pub const LONGEST_QUEUE: u32 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum EngineKind {
    Weir,
    Llamacpp,
    Vllm,
    Sglang,
    Aphrodite,
    Tgi,
    /// Any of the others' names, or no metrics at all
    Custom,
}

#[derive(clap::Args)]
pub struct ProxyArgs {
    /// The engine's address, such as http://127.0.0.1:8000
    #[arg(long, env = "WEIR_UPSTREAM", value_name = "URL", value_parser = parse_upstream)]
    pub upstream: Authority,
    /// Where to take inference requests
    #[arg(long, env = "WEIR_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:8080")]
    pub listen: SocketAddr,
    /// Where to serve probes, metrics and the load report
    #[arg(long, env = "WEIR_ADMIN_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:9090")]
    pub admin_listen: SocketAddr,
    /// Requests that the engine runs at once
    #[arg(long, env = "WEIR_SLOTS", value_name = "N", value_parser = value_parser!(u32).range(1..=4096))]
    pub slots: u32,
    /// Whose metric names to read
    #[arg(long, env = "WEIR_ENGINE", value_name = "KIND", default_value = "custom")]
    pub engine: EngineKind,
    /// Replace each colon in a request's `model` with a hyphen. SGLang takes what follows one for an adapter
    #[arg(long, env = "WEIR_HIDE_MODEL_COLON")]
    pub hide_model_colon: bool,
    /// Where `fetch-adapters` leaves the adapters of the settings file. With it, a request's `model` must be one of them
    /// or the service
    #[arg(long, env = "WEIR_ADAPTERS_DIR", value_name = "DIR", requires_all = ["service", "settings_file"])]
    pub adapters_dir: Option<PathBuf>,
    /// The service, as NAMESPACE/NAME. The engine knows its base model as NAME
    #[arg(long, env = "WEIR_SERVICE", value_name = "NAME")]
    pub service: Option<String>,
    /// The pod's revision, by which a gateway tells a rollout's two sides apart
    #[arg(long, env = "WEIR_REVISION", value_name = "HASH")]
    pub revision: Option<String>,
    /// A JSON file that is followed while the proxy runs. It replaces --max-queue, --max-wait, --max-priority, the
    /// load percents, --stall-timeout, --probe-callers and --gateway-token, and says which API keys count
    #[arg(long, env = "WEIR_SETTINGS_FILE", value_name = "FILE")]
    pub settings_file: Option<PathBuf>,
    /// How long the engine may make no progress before it counts as stalled
    #[arg(long, env = "WEIR_STALL_TIMEOUT", value_name = "D", default_value = "60s", value_parser = humantime::parse_duration)]
    pub stall_timeout: Duration,
    /// The highest Weir-Priority that is honoured
    #[arg(long, env = "WEIR_MAX_PRIORITY", value_name = "PRIORITY", default_value = "high")]
    pub max_priority: Priority,
    /// Callers whose answers are left out of the means
    #[arg(long, env = "WEIR_PROBE_CALLERS", value_name = "NAME,…", value_delimiter = ',')]
    pub probe_callers: Vec<String>,
    /// A folder with one API key in each file. Without it or a settings file, no key is needed
    #[arg(long, env = "WEIR_API_KEYS_DIR", value_name = "DIR")]
    pub api_keys_dir: Option<PathBuf>,
    /// The `token` in a gateway's services file. Without it, gateways count as ordinary clients, unless --listen is on
    /// loopback and there is no --settings-file
    #[arg(long, env = "WEIR_GATEWAY_TOKEN", value_name = "TOKEN", hide_env_values = true, value_parser = NonEmptyStringValueParser::new())]
    pub gateway_token: Option<String>,
    /// Take only the requests of Callers, which a gateway with --gateway-token vouches for
    #[arg(long, env = "WEIR_ONLY_CALLERS", requires = "gateway_token", conflicts_with = "api_keys_dir")]
    pub only_callers: bool,
    /// The name in Extra-Usage [default: the host's]
    #[arg(long, env = "WEIR_POD_NAME", value_name = "NAME")]
    pub pod_name: Option<String>,
    /// Requests that may wait for a slot. Past it, the answer is 429
    #[arg(long, env = "WEIR_MAX_QUEUE", value_name = "N", default_value_t = 256, value_parser = value_parser!(u32).range(..=i64::from(LONGEST_QUEUE)))]
    pub max_queue: u32,
    /// How long a request may wait for a slot. Past it, the answer is 503
    #[arg(long, env = "WEIR_MAX_WAIT", value_name = "D", default_value = "5m", value_parser = humantime::parse_duration)]
    pub max_wait: Duration,
    /// The container's memory limit. Connections, bodies and answers together get three quarters of it
    #[arg(long, env = "WEIR_MEMORY_LIMIT", value_name = "BYTES", default_value_t = 512 << 20)]
    pub memory_limit: usize,
    /// How long a client may take none of its answer before its connection is closed
    #[arg(long, env = "WEIR_READER_TIMEOUT", value_name = "D", default_value = "60s", value_parser = humantime::parse_duration)]
    pub reader_timeout: Duration,
    /// The largest request body, up to an eighth of --memory-limit. Past it, the answer is 413
    #[arg(long, env = "WEIR_MAX_BODY_BYTES", value_name = "N", default_value_t = weir_protocol::pod::MAX_BODY_BYTES)]
    pub max_body_bytes: usize,
    /// The most bytes in all the bodies that have not yet gone to the engine, up to a quarter of --memory-limit.
    /// Past it, the answer is 429
    #[arg(long, env = "WEIR_MAX_QUEUE_BYTES", value_name = "N", default_value_t = 128 << 20)]
    pub max_queue_bytes: usize,
    /// Warning above this many requests in flight per 100 slots
    #[arg(long, env = "WEIR_WARNING_LOAD_PERCENT", value_name = "N", default_value_t = Thresholds::DEFAULT.warning_percent)]
    pub warning_load_percent: u32,
    /// Critical from this many requests in flight per 100 slots
    #[arg(long, env = "WEIR_CRITICAL_LOAD_PERCENT", value_name = "N", default_value_t = Thresholds::DEFAULT.critical_percent)]
    pub critical_load_percent: u32,
    /// Where `launch` writes its samples. Without it, the proxy samples its own cgroup and GPUs
    #[arg(long, env = "WEIR_RESOURCES_FILE", value_name = "FILE")]
    pub resources_file: Option<PathBuf>,
    /// A Unix socket to create for `drain`, `await-drain` and `launch`
    #[arg(long, env = "WEIR_CONTROL_SOCKET", value_name = "FILE")]
    pub control_socket: Option<PathBuf>,
    #[command(flatten)]
    pub sampler: SamplerArgs,
}

fn parse_upstream(text: &str) -> Result<Authority, &'static str> {
    let uri = text.parse::<Uri>().ok().filter(|uri| uri.scheme_str() == Some("http") && uri.path() == "/");
    uri.and_then(|uri| uri.into_parts().authority).ok_or("write it as http://HOST:PORT, with no path")
}
