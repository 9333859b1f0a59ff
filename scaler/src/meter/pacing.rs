//! Keeps the time between tokens, by limiting how many requests a replica runs at once.

use weir_protocol::settings::TokenTarget;

/// Each slow answer lowers the limit by this share. Punctual ones raise it by as much together, at the share aimed at.
const STEP: f64 = 0.05;
/// The limit settles where this share of the allowed slow answers is used.
const AIM: f64 = 0.7;
/// A full replica whose answers take less than this share of the target can run more at once.
const FAR_BELOW: f64 = 0.6;

#[derive(Clone, Copy, Debug)]
pub struct Pacing {
    pub target: TokenTarget,
    slots: f64,
    /// Each is `None` until an answer has been slow. Flex requests start only below the second.
    limit: Option<f64>,
    flex_limit: Option<f64>,
}

impl Pacing {
    pub fn new(target: TokenTarget, slots: u32) -> Self {
        Self { target, slots: slots.max(1).into(), limit: None, flex_limit: None }
    }

    pub fn limit(&self) -> Option<u32> {
        self.limit.map(|limit| limit as u32)
    }

    pub fn flex_limit(&self) -> Option<u32> {
        self.flex_limit.map(|limit| limit as u32)
    }

    /// Learns from one answer, beside which so many requests ran on average, itself included.
    pub fn observe(&mut self, seconds_per_token: f64, running: f64, was_beside_flex: bool) {
        let slowness = seconds_per_token * 1e6 / self.target.between_tokens_micros.get() as f64;
        // Flex work gives up all its slots before an ordinary request gives up one.
        let is_flex_to_blame = slowness > 1.0 && was_beside_flex && self.flex_limit() != Some(1);
        if is_flex_to_blame || slowness <= 1.0 {
            self.flex_limit = self.adjusted(self.flex_limit, slowness, running);
        }
        if !is_flex_to_blame {
            self.limit = self.adjusted(self.limit, slowness, running);
        }
    }

    fn adjusted(&self, limit: Option<f64>, slowness: f64, running: f64) -> Option<f64> {
        let allowed = AIM * (1.0 - self.target.attainment).clamp(1e-4, 0.5);
        let next = match limit {
            None if slowness <= 1.0 => return None,
            None => running / slowness,
            // It ran before the limit had taken hold.
            Some(limit) if slowness > 1.0 && running > limit + 1.0 => limit.min(running / slowness),
            Some(limit) if slowness > 1.0 => limit * (1.0 - STEP),
            Some(limit) if slowness < FAR_BELOW && running > limit.floor() * 0.9 => limit + STEP * limit.sqrt(),
            Some(limit) => limit * (1.0 + STEP * allowed / (1.0 - allowed)),
        };
        Some(next.max(1.0).min(self.slots))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// The limit after 2,000 answers of a full replica, where each request adds so much to a token's time.
    fn settle(pacing: &mut Pacing, seconds_per_request: f64) -> Option<u32> {
        for _ in 0..2000 {
            let running = f64::from(pacing.limit().unwrap_or(32));
            pacing.observe(running * seconds_per_request, running, false);
        }
        pacing.limit()
    }

    #[test]
    fn the_limit_finds_the_most_requests_that_keep_the_target_and_follows_the_replicas_speed() {
        let mut pacing = Pacing::new(TokenTarget::new(Duration::from_millis(105), 0.95).unwrap(), 32);
        let limits = [0.001, 0.01, 1.0, 0.001].map(|seconds| settle(&mut pacing, seconds));
        assert_eq!(limits, [None, Some(10), Some(1), Some(32)]);
    }

    #[test]
    fn answers_that_are_slow_beside_flex_work_first_take_its_slots() {
        let mut pacing = Pacing::new(TokenTarget::new(Duration::from_millis(100), 0.95).unwrap(), 32);
        pacing.observe(0.3, 4.0, true);
        assert_eq!((pacing.flex_limit(), pacing.limit()), (Some(1), None));
        pacing.observe(0.2, 20.0, true);
        assert_eq!(pacing.limit(), Some(10));
    }
}
