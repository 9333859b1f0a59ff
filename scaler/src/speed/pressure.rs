//! How much a service stands to lose with fewer replicas. Its latency target plays no part.

/// Spare replicas for this many standard deviations of the work cut the late requests by a factor of e.
const SCALE_DEVIATIONS: f64 = 0.7;
const LEAST_SCALE: f64 = 0.1;

/// What a service has been asked for of late.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Activity {
    #[default]
    Idle,
    /// Nothing but flex requests keeps it awake.
    OnlyFlex,
    Requests,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Pressure {
    pub activity: Activity,
    /// The work to expect once a new replica could be ready, and its standard deviation. Both are in replicas.
    pub work: f64,
    pub deviation: f64,
    /// How many of its requests a full replica serves in a second.
    pub requests_per_replica_second: f64,
    /// A queue has lately stood behind one replica fewer than this, or zero.
    pub overloaded_below: u32,
    /// The count has lately risen to this, or zero. Those replicas have yet to pay for their start.
    pub risen_to: u32,
    pub cold_start_seconds: f64,
}

impl Pressure {
    /// The late requests that the `nth` replica saves in a second, counting from one.
    ///
    /// The share of late requests falls exponentially with the spare replicas, and the more slowly the burstier the work.
    pub fn saved_by(&self, nth: u32) -> f64 {
        let scale = (SCALE_DEVIATIONS * self.deviation).max(LEAST_SCALE);
        let late_with = |spare: f64| (-spare / scale).exp();
        let spare_without = (f64::from(nth) - 0.5 - self.work).max(0.0);
        self.work * self.requests_per_replica_second * (late_with(spare_without) - late_with(spare_without + 1.0))
    }
}
