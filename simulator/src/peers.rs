//! Other autoscalers with their default timing, each scaling on requests in flight.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::time::Duration;

use weir_protocol::peak::RecentPeak;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    /// Kubernetes' HorizontalPodAutoscaler, behind a Prometheus that scrapes every 15 s.
    Hpa,
    /// Knative's autoscaler.
    Kpa,
    /// Ray Serve's.
    Ray,
    KubeAi,
}

/// Which way the recommendations have pointed from the count, and since which second.
struct Trend {
    direction: Ordering,
    since: u64,
}

/// The state of one peer in one run.
pub struct PeerScaler {
    peer: Peer,
    target: f64,
    slowness: f64,
    /// The running sum of the samples, one a second, latest first.
    sums: VecDeque<u64>,
    recommendations: RecentPeak,
    panicked_at: Option<u64>,
    trend: Trend,
}

impl PeerScaler {
    pub fn new(peer: Peer, target: f64, slowness: f64) -> Self {
        Self {
            peer,
            target,
            slowness,
            sums: [0].into(),
            recommendations: RecentPeak::default(),
            panicked_at: None,
            trend: Trend { direction: Ordering::Equal, since: 0 },
        }
    }

    /// The count to have. Call it once a second.
    pub fn decide(&mut self, second: u64, in_flight: u32, ready: u32, current: u32) -> u32 {
        let is_sampled = matches!(self.peer, Peer::Hpa | Peer::Kpa) || second.is_multiple_of(10);
        let sample = if is_sampled || second == 1 { in_flight.into() } else { self.sum(0, 1) };
        self.sums.push_front(self.sums[0] + sample);
        self.sums.truncate(self.slowed(600) as usize + 20);
        match self.peer {
            Peer::Hpa if second.is_multiple_of(15) => self.hpa(second, ready, current),
            Peer::Kpa if second.is_multiple_of(2) => self.kpa(second, ready, current),
            Peer::Ray => self.ray(second, current),
            Peer::KubeAi if second.is_multiple_of(10) => self.kubeai(second, current),
            _ => current,
        }
    }

    fn hpa(&mut self, second: u64, ready: u32, current: u32) -> u32 {
        // The scrape is 7 s old, which with the wait for this evaluation makes 15 s on average.
        let needed = self.sum(7, 8) as f64 / self.target;
        // A pod that is starting counts as idle when the ratio points up, and as on target when it points down.
        let starting = f64::from(current.saturating_sub(ready));
        let points_up = needed > f64::from(ready);
        let needed = if points_up { needed } else { needed + starting };
        let ratio = needed / f64::from(current.max(1));
        let stays = (ratio - 1.0).abs() <= 0.1 || points_up != (ratio > 1.0);
        let now = Duration::from_secs(second);
        self.recommendations.set(now, if stays { current } else { needed.ceil() as u32 });
        let stabilised = self.recommendations.within(now, Duration::from_secs(self.slowed(300)));
        stabilised.min((current * 2).max(4))
    }

    fn kpa(&mut self, second: u64, ready: u32, current: u32) -> u32 {
        let window = self.slowed(60);
        let stable = self.recommend(self.mean(window));
        let panic = self.recommend(self.mean((window / 10).max(1)));
        if panic >= ready.max(1) * 2 {
            self.panicked_at = Some(second);
        }
        let is_panicking = self.panicked_at.is_some_and(|since| second < since + window);
        if is_panicking { stable.max(panic).max(current) } else { stable.max(ready / 2) }
    }

    fn ray(&mut self, second: u64, current: u32) -> u32 {
        let recommended = self.recommend(self.mean(30));
        let delay = if recommended > current { 30 } else { self.slowed(600) };
        self.after_delay(second, recommended, current, delay)
    }

    fn kubeai(&mut self, second: u64, current: u32) -> u32 {
        let recommended = self.recommend(self.mean(self.slowed(600)));
        self.after_delay(second, recommended, current, if recommended > current { 0 } else { 30 })
    }

    fn after_delay(&mut self, second: u64, recommended: u32, current: u32, delay: u64) -> u32 {
        let direction = recommended.cmp(&current);
        if direction != self.trend.direction {
            self.trend = Trend { direction, since: second };
        }
        if second < self.trend.since + delay {
            return current;
        }
        self.trend.since = second;
        recommended
    }

    fn recommend(&self, in_flight: f64) -> u32 {
        (in_flight / self.target).ceil() as u32
    }

    fn slowed(&self, seconds: u64) -> u64 {
        ((seconds as f64 * self.slowness) as u64).max(1)
    }

    fn mean(&self, seconds: u64) -> f64 {
        // A run joins a service in mid-life, so no window starts full of zeros.
        let seconds = (seconds as usize).min(self.sums.len() - 1);
        self.sum(0, seconds) as f64 / seconds as f64
    }

    /// The sum of the samples from `newest` up to `oldest` seconds ago. Those from before the start are zero.
    fn sum(&self, newest: usize, oldest: usize) -> u64 {
        let at = |age: usize| self.sums.get(age).copied().unwrap_or(0);
        at(newest) - at(oldest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which the count changes, as 20 in flight become 80 at 1,000 s and 20 again at 2,000 s.
    fn changes(peer: Peer) -> Vec<(u64, u32)> {
        let mut scaler = PeerScaler::new(peer, 10.0, 1.0);
        let mut count = 2;
        let counts = (1..3000).filter_map(|second| {
            let next = scaler.decide(second, if (1000..2000).contains(&second) { 80 } else { 20 }, count, count);
            (std::mem::replace(&mut count, next) != next && second >= 1000).then_some((second, next))
        });
        counts.collect()
    }

    #[test]
    fn each_peer_keeps_its_documented_timing() {
        assert_eq!(changes(Peer::Hpa), [(1020, 4), (1035, 8), (2310, 2)]);
        assert_eq!(changes(Peer::Ray), [(1030, 8), (2604, 2)]);
        let kpa = changes(Peer::Kpa);
        let kubeai = changes(Peer::KubeAi);
        assert_eq!((kpa[1], kpa.last()), ((1004, 7), Some(&(2060, 2))));
        assert_eq!((kubeai[5], kubeai.last()), ((1500, 8), Some(&(2630, 2))));
    }
}
