//! What a service's owner asks of the autoscaler.

use std::time::Duration;

/// The latency objective: this share of the requests gets its first token within this time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Target {
    pub first_token: Duration,
    /// From 0 to 1.
    pub attainment: f64,
}

impl Target {
    pub const DEFAULT: Self = Self { first_token: Duration::from_secs(2), attainment: 0.95 };

    /// The share of the requests that may be late.
    pub(super) fn allowed_misses(self) -> f64 {
        (1.0 - self.attainment).clamp(1e-4, 1.0)
    }
}

/// A service's scaling settings.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub min_replicas: u32,
    pub max_replicas: u32,
    pub target: Target,
    /// `None`: learned.
    pub scale_down_delay: Option<Duration>,
    /// The time without a request after which the last replica goes, if the minimum lets it.
    pub idle_timeout: Duration,
    /// Spare capacity, in standard deviations of the work. `None`: it tunes itself.
    pub headroom: Option<f64>,
}

impl Policy {
    /// The count nearest to `replicas` that is within the bounds. If they cross, the minimum wins.
    pub(super) fn bounded(&self, replicas: u32) -> u32 {
        replicas.min(self.max_replicas).max(self.min_replicas)
    }
}
