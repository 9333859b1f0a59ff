//! One service's last half hour, for the status page.

use std::collections::VecDeque;

use k8s_openapi::jiff::Timestamp;
use weir_crds::{Decision, InferenceServiceStatus};

pub const SPAN_SECONDS: i64 = 1800;
pub const STEP_SECONDS: i64 = 10;
const MAX_SAMPLES: usize = (SPAN_SECONDS / STEP_SECONDS) as usize;
const MAX_DECISIONS: usize = 64;

/// It is kept small: 5,000 services have nearly a million.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    /// When its step began, in seconds since 1970.
    pub second: u32,
    /// The longest within the step. The others are the latest.
    pub queue: Option<u16>,
    pub tokens_per_second: Option<f32>,
    pub ready: u16,
    pub desired: u16,
}

/// Oldest first.
#[derive(Clone, Debug, Default)]
pub struct History {
    pub samples: VecDeque<Sample>,
    pub decisions: VecDeque<Decision>,
}

impl History {
    pub fn record(&mut self, status: &InferenceServiceStatus, now: Timestamp) {
        let second = (now.as_second() / STEP_SECONDS * STEP_SECONDS) as u32;
        let earlier = self.samples.pop_back_if(|last| last.second == second).and_then(|last| last.queue);
        let (load, count) = (status.load.as_ref(), |count: Option<i32>| count.unwrap_or(0) as u16);
        if self.samples.len() == MAX_SAMPLES {
            self.samples.pop_front();
        }
        self.samples.reserve_exact(MAX_SAMPLES - self.samples.len());
        self.samples.push_back(Sample {
            second,
            queue: load.map(|load| load.queue_depth.try_into().unwrap_or(u16::MAX)).max(earlier),
            tokens_per_second: load.map(|load| load.tokens_per_second as f32),
            ready: count(status.ready_replicas),
            desired: count(status.desired_replicas),
        });

        // Status keeps only the last few.
        let is_recent = |decision: &Decision| now.as_second() - decision.time.0.as_second() < SPAN_SECONDS;
        for decision in status.decisions.iter().filter(|decision| is_recent(decision)) {
            if !self.decisions.contains(decision) {
                self.decisions.push_back(decision.clone());
            }
        }
        self.decisions.retain(is_recent);
        self.decisions.drain(..self.decisions.len().saturating_sub(MAX_DECISIONS));
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
    use weir_crds::Load;

    use super::*;

    #[test]
    fn it_keeps_half_an_hour_with_each_spike_and_each_decision_once() {
        let (mut history, mut status) = (History::default(), InferenceServiceStatus::default());
        for second in 0..3600 {
            let now = Timestamp::from_second(second).unwrap();
            status.load = Some(Load { queue_depth: if second == 3591 { 9 } else { 1 }, ..Load::default() });
            if second % 100 == 0 {
                status.decisions.push(Decision { time: Time(now), from: 1, to: 2, why: String::new() });
                status.decisions.drain(..status.decisions.len().saturating_sub(8));
            }
            history.record(&status, now);
        }
        assert_eq!((history.samples.len(), history.samples[0].second), (180, 1800));
        assert_eq!([178, 179].map(|index| history.samples[index].queue), [Some(1), Some(9)]);
        assert_eq!(history.decisions.len(), 18);
    }
}
