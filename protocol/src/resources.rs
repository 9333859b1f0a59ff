//! One sample of the engine's container. A figure that could not be read is absent, never zero.

use serde::{Deserialize, Serialize};

/// The most devices in one sample: eight GPUs of seven MIG slices fit.
pub const MAX_GPUS: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Resources {
    pub cpu_seconds: Option<f64>,
    pub cpu_throttled_seconds: Option<f64>,
    /// Cores in use since the previous sample.
    pub cpu_cores: Option<f64>,
    /// The CPU limit, or the cores that the container may run on where it has none.
    pub cpu_limit_cores: Option<f64>,
    /// The working set, as the kubelet counts it.
    pub memory_bytes: Option<u64>,
    pub memory_limit_bytes: Option<u64>,
    pub gpus: Vec<Gpu>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Gpu {
    /// Its position among the devices that the container sees.
    pub index: u32,
    pub uuid: Option<String>,
    pub name: Option<String>,
    pub utilization_percent: Option<u32>,
    pub memory_used_bytes: Option<u64>,
    pub memory_free_bytes: Option<u64>,
    /// Held by all the compute processes on the device.
    pub process_memory_bytes: Option<u64>,
    pub temperature_celsius: Option<u32>,
    pub power_milliwatts: Option<u32>,
    /// Slowed by heat or a hardware fault. A power cap or idling does not count.
    pub throttled: Option<bool>,
    /// Fallen off the bus, or in need of a reset.
    pub lost: bool,
}

impl Resources {
    pub fn cpu_utilization(&self) -> Option<f64> {
        Some(self.cpu_cores? / self.cpu_limit_cores?)
    }

    pub fn memory_utilization(&self) -> Option<f64> {
        Some(self.memory_bytes? as f64 / self.memory_limit_bytes? as f64)
    }

    /// Whether every figure, and each ratio above, is finite and not negative.
    pub fn is_possible(&self) -> bool {
        let ratios = [self.cpu_utilization(), self.memory_utilization()];
        let figures = [self.cpu_seconds, self.cpu_throttled_seconds, self.cpu_cores, self.cpu_limit_cores];
        self.gpus.len() <= MAX_GPUS && figures.iter().chain(&ratios).flatten().all(|value| (0.0..1e15).contains(value))
    }
}
