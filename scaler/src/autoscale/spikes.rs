//! Keeps one observation's work out of what is remembered, until the next bears it out.

/// A spike that goes on is believed at once, unless it has risen by more than this factor.
const MOST_RISE: f64 = 8.0;

/// One observation's figures, in replica-seconds.
#[derive(Clone, Copy)]
pub struct Work {
    pub reported: f64,
    /// Up to this is no surprise.
    pub usual: f64,
    /// What the requests that now wait or run are worth.
    pub in_flight: f64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct SpikeFilter {
    last_reported: f64,
    held_back: f64,
}

impl SpikeFilter {
    /// The work to remember. A spike is believed one observation late, as far as it has left requests or goes on.
    pub fn believe(&mut self, Work { reported, usual, in_flight }: Work) -> f64 {
        let borne_out = self.held_back.min(in_flight.max(reported - usual));
        // A queue that was never believed cannot have gone.
        let least = if self.held_back > 0.0 { -usual } else { f64::MIN };
        let most = if self.last_reported > usual { self.last_reported * MOST_RISE } else { usual };
        self.last_reported = reported;
        self.held_back = (reported - most).max(0.0);
        reported.min(most).max(least) + borne_out
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spike_counts_only_if_it_leaves_requests_or_goes_on() {
        let believed = |observations: [(f64, f64); 3]| {
            let mut filter = SpikeFilter::default();
            observations.map(|(reported, in_flight)| filter.believe(Work { reported, usual: 10.0, in_flight }))
        };
        assert_eq!(believed([(5.0, 0.0), (900.0, 0.0), (1.0, 0.0)]), [5.0, 10.0, 1.0]);
        assert_eq!(believed([(1.0, 0.0), (900.0, 900.0), (-900.0, 0.0)]), [1.0, 10.0, -10.0]);
        assert_eq!(believed([(1.0, 0.0), (900.0, 900.0), (0.0, 899.0)]), [1.0, 10.0, 890.0]);
        assert_eq!(believed([(900.0, 0.0), (900.0, 0.0), (900.0, 0.0)]), [10.0, 1790.0, 900.0]);
    }
}
