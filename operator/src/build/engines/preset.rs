//! What a preset says, and the words that presets share.

use weir_crds::Gpus;
use weir_protocol::pod::ENGINE_PORT;

#[derive(Default)]
pub struct Preset {
    /// `None` is Weir's own engine image.
    pub image: Option<&'static str>,
    pub program: &'static [&'static str],
    pub args: Vec<String>,
    /// Defaults, which the resource's `env` overrides.
    pub env: &'static [(&'static str, &'static str)],
    /// Workers on several GPUs talk through /dev/shm, and a container's own has only 64 MiB.
    pub needs_shared_memory: bool,
    /// More flags for `weir-sidecar launch`.
    pub launch_flags: &'static [&'static str],
}

/// The words of `text`, and the address to listen on. A service's name has no spaces.
pub fn arguments(text: &str) -> Vec<String> {
    format!("{text} --host 127.0.0.1 --port {ENGINE_PORT}").split(' ').map(Into::into).collect()
}

/// The flag after a space, or nothing if there is no value.
pub fn flag(name: &str, value: Option<u32>) -> String {
    value.map(|value| format!(" {name} {value}")).unwrap_or_default()
}

/// How many GPUs the model is split over, if more than one.
pub fn shards(gpus: Gpus) -> Option<u32> {
    match gpus {
        Gpus::Whole(count) if count > 1 => Some(count),
        _ => None,
    }
}
