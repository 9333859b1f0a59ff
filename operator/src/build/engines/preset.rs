//! What a preset says, and the words that presets share.

use weir_crds::{Engine, Gpus};
use weir_protocol::pod::ENGINE_PORT;

/// Where the pods of a replica meet.
pub const RENDEZVOUS_PORT: u16 = 29501;
/// The value of `toolParser` and `reasoningParser` that turns one off.
pub const NO_PARSER: &str = "none";
/// Adapters that run in one batch, and the highest rank of any. Arguments in the spec come later, and win.
pub const ADAPTERS_AT_ONCE: u32 = 4;
pub const HIGHEST_RANK: u32 = 64;

#[derive(Default)]
pub struct Preset {
    /// `None` is Weir's own engine image.
    pub image: Option<&'static str>,
    pub program: &'static [&'static str],
    pub args: Vec<String>,
    /// These come after the spec's, and win.
    pub last_args: Vec<String>,
    /// Defaults, which the resource's `env` overrides.
    pub env: Vec<(&'static str, &'static str)>,
    /// The variables that say where compiled kernels are kept. Each gets a folder of its own.
    pub kernel_variables: &'static [&'static str],
    /// The variable that tells the engine its pod's address, in a replica of several pods.
    pub address_variable: Option<&'static str>,
    /// Workers on several GPUs talk through /dev/shm, and a container's own has only 64 MiB.
    pub needs_shared_memory: bool,
    /// It loads safetensors where it finds them, so the same weights need not be downloaded in other forms.
    pub prefers_safetensors: bool,
    /// More flags for `weir-sidecar launch`.
    pub launch_flags: Vec<&'static str>,
    /// More flags for `weir-sidecar proxy`.
    pub proxy_flags: Vec<&'static str>,
}

/// The words of `text`, and the address to listen on. No name in it has spaces.
pub fn arguments(text: &str) -> Vec<String> {
    format!("{text} --host 127.0.0.1 --port {ENGINE_PORT}").split_whitespace().map(Into::into).collect()
}

/// The flag after a space, or nothing if there is no value.
pub fn flag(name: &str, value: Option<impl std::fmt::Display>) -> String {
    value.map(|value| format!(" {name} {value}")).unwrap_or_default()
}

/// How many devices a pod has, over which a model can be split.
pub fn devices(gpus: Gpus) -> u32 {
    if let Gpus::Whole(count) = gpus { count } else { 1 }
}

/// Whether the user's own arguments have one of these flags.
pub fn has_flag(engine: &Engine, flags: &[&str]) -> bool {
    let mut words = engine.command.iter().chain(&engine.args).map(|word| word.replace('_', "-"));
    words.any(|word| word.split('=').next().is_some_and(|flag| flags.contains(&flag)))
}

/// Whether a flag is for the user to set. Theirs comes later and wins anyway, but a file of settings would lose.
pub fn is_users(engine: &Engine, flag: &str) -> bool {
    has_flag(engine, &[flag, "--config"])
}

/// Allows only a host that does not exist, so that the engine fetches no URL that a client names.
pub fn media_flag(engine: &Engine) -> String {
    let name = "--allowed-media-domains";
    flag(name, (!has_flag(engine, &[name])).then_some("none.invalid"))
}

/// Whether the user has left it to the engine which of a repository's weights it loads.
pub fn loads_default_weights(engine: &Engine) -> bool {
    engine.command.is_empty()
        && !has_flag(engine, &["--load-format", "--config-format", "--tokenizer-mode", "--config"])
}
