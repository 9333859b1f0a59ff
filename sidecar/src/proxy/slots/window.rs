//! Tokens per second over the last ten seconds, in fixed memory.

use std::collections::VecDeque;
use std::time::Duration;

const WINDOW: Duration = Duration::from_secs(10);
const BUCKET: Duration = Duration::from_millis(100);

struct TokenBucket {
    /// The time of its first token.
    opened: Duration,
    tokens: u64,
}

#[derive(Default)]
pub struct TokenWindow {
    buckets: VecDeque<TokenBucket>,
}

impl TokenWindow {
    pub fn add(&mut self, now: Duration, tokens: u64) {
        match self.buckets.back_mut() {
            Some(bucket) if now < bucket.opened + BUCKET => bucket.tokens += tokens,
            _ => {
                while self.buckets.pop_front_if(|bucket| bucket.opened + WINDOW <= now).is_some() {}
                self.buckets.push_back(TokenBucket { opened: now, tokens });
            }
        }
    }

    pub fn per_second(&self, now: Duration) -> f64 {
        let recent = self.buckets.iter().filter(|bucket| now < bucket.opened + WINDOW);
        recent.map(|bucket| bucket.tokens).sum::<u64>() as f64 / WINDOW.as_secs_f64()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_is_steady_under_steady_load_and_zero_a_window_later() {
        let mut window = TokenWindow::default();
        for tick in 0..3000 {
            window.add(Duration::from_millis(tick * 10), 1);
        }
        assert_eq!(window.buckets.len(), 100);
        let rates = [29_999, 34_999, 40_000].map(|millis| window.per_second(Duration::from_millis(millis)));
        assert_eq!(rates, [100.0, 50.0, 0.0]);
    }
}
