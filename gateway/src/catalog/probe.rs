//! The task that asks one pod for its traits and whether it checks keys, and when it does so.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};
use weir_relay::http::upstream::Upstream;

use super::pod::{Facts, Pod, Traits};
use super::sidecar;

/// Short, since other pods may be waiting for the permit.
const TIME_LIMIT: Duration = Duration::from_secs(1);
const RETRY_TIME_LIMIT: Duration = Duration::from_secs(3);
/// The pause after a probe with no answer. It doubles each time.
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(2);
/// A sidecar takes up new keys within a second or two, so one that checks none is asked often at first.
const FAST_PERIOD: Duration = Duration::from_millis(250);
const FAST_PROBES: u32 = 20;
const SLOW_PERIOD: Duration = Duration::from_secs(1);
/// A pod that checks keys is asked again this often, for as long as it gets requests.
const RECHECK_PERIOD: Duration = Duration::from_secs(5);
const FAILURES_BEFORE_WARNING: u32 = 5;

/// A limit on the probes that run at once. Retries have permits of their own, so a pod that hangs is in the way of
/// pods that answer only once.
pub struct Permits {
    regular: Semaphore,
    retries: Semaphore,
}

impl Permits {
    pub fn for_gateway() -> Arc<Self> {
        Self::new(256)
    }

    /// Far fewer than the gateway's, so that no service can take them all.
    pub fn for_service() -> Arc<Self> {
        Self::new(16)
    }

    fn new(count: usize) -> Arc<Self> {
        Arc::new(Self { regular: Semaphore::new(count), retries: Semaphore::new(count) })
    }

    fn of(&self, is_retry: bool) -> &Semaphore {
        if is_retry { &self.retries } else { &self.regular }
    }
}

/// What a pod must say before it gets a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Questions {
    pub traits: bool,
    pub keys: bool,
}

/// One pod's probe, before it is started.
pub struct Probe {
    /// `NAMESPACE/NAME`, for the log.
    pub service: Arc<str>,
    pub pod: Arc<Pod>,
    pub questions: Questions,
    pub service_permits: Arc<Permits>,
    pub gateway_permits: Arc<Permits>,
}

/// A started probe. Dropping it stops the probe.
pub struct ProbeTask(AbortHandle);

impl Drop for ProbeTask {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// How the latest probes of a pod have ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Streak {
    /// The pod may have requests.
    Passed,
    Unanswered(u32),
    ChecksNoKeys(u32),
}

impl Streak {
    fn unanswered(self) -> Self {
        match self {
            Self::Unanswered(count) => Self::Unanswered(count.saturating_add(1)),
            _ => Self::Unanswered(1),
        }
    }

    fn checks_no_keys(self) -> Self {
        match self {
            Self::ChecksNoKeys(count) => Self::ChecksNoKeys(count.saturating_add(1)),
            _ => Self::ChecksNoKeys(1),
        }
    }

    /// The time until the next probe.
    fn pause(self) -> Duration {
        match self {
            Self::Passed => RECHECK_PERIOD,
            Self::Unanswered(count) => {
                FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(count - 1)).min(LONGEST_BACKOFF)
            }
            Self::ChecksNoKeys(count) if count < FAST_PROBES => FAST_PERIOD,
            Self::ChecksNoKeys(_) => SLOW_PERIOD,
        }
    }
}

/// A pod's answers in one probe. What it was not asked is `None`.
#[derive(Clone, Copy, Default)]
pub struct Answers {
    traits: Option<Traits>,
    checks_keys: Option<bool>,
}

impl Answers {
    /// A probe with no answer leaves the earlier answers as they are: a slow moment must not take a pod out of use.
    pub fn apply_to(self, facts: &mut Facts) {
        facts.is_probed = true;
        facts.traits = self.traits.or(facts.traits);
        facts.checks_keys = self.checks_keys.unwrap_or(facts.checks_keys);
    }
}

impl Probe {
    /// `record` is called after each probe.
    pub fn start(self, record: impl Fn(&Arc<Pod>, Answers) + Send + 'static) -> ProbeTask {
        ProbeTask(tokio::spawn(self.run(record)).abort_handle())
    }

    async fn run(mut self, record: impl Fn(&Arc<Pod>, Answers)) {
        let mut streak = Streak::Passed;
        loop {
            let is_retry = matches!(streak, Streak::Unanswered(_));
            let answers = self.ask_with_permits(is_retry).await;
            record(&self.pod, answers.unwrap_or_default());
            if answers.is_some() {
                self.questions.traits = false;
            }
            streak = match answers {
                None => streak.unanswered(),
                Some(Answers { checks_keys: None, .. }) => return,
                Some(Answers { checks_keys: Some(false), .. }) => streak.checks_no_keys(),
                Some(Answers { checks_keys: Some(true), .. }) => Streak::Passed,
            };
            self.warn_once(streak);
            self.wait(streak).await;
        }
    }

    /// Waits for the permits, and asks within the time limit.
    async fn ask_with_permits(&self, is_retry: bool) -> Option<Answers> {
        let _of_service = self.service_permits.of(is_retry).acquire().await.ok()?;
        let _of_gateway = self.gateway_permits.of(is_retry).acquire().await.ok()?;
        let limit = if is_retry { RETRY_TIME_LIMIT } else { TIME_LIMIT };
        // Boxed, so that a probe that waits is small.
        Box::pin(timeout(limit, self.ask())).await.ok()?
    }

    async fn ask(&self) -> Option<Answers> {
        // A connection of its own, which closes with the probe. Otherwise every idle pod would keep one open.
        let upstream = Upstream::remote(self.pod.address).ok()?;
        let mut answers = Answers::default();
        if self.questions.traits {
            answers.traits = Some(sidecar::traits(&upstream).await?);
        }
        if self.questions.keys {
            answers.checks_keys = Some(sidecar::checks_keys(&upstream).await?);
        }
        Some(answers)
    }

    async fn wait(&self, streak: Streak) {
        if streak != Streak::Passed {
            return sleep(streak.pause()).await;
        }
        let used_later = async {
            sleep(streak.pause()).await;
            self.pod.used.notified().await;
        };
        tokio::select! {
            () = used_later => {}
            () = self.pod.found_open.notified() => {}
        }
    }

    fn warn_once(&self, streak: Streak) {
        let problem = match streak {
            Streak::Unanswered(FAILURES_BEFORE_WARNING) => "a listed pod does not answer the gateway's probes",
            Streak::ChecksNoKeys(FAST_PROBES) => "a pod gets no requests: its service needs a key, and it checks none",
            _ => return,
        };
        tracing::warn!(service = %self.service, pod = %self.pod.address, "{problem}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pauses(next: fn(Streak) -> Streak) -> Vec<u128> {
        let streaks = std::iter::successors(Some(next(Streak::Passed)), |&streak| Some(next(streak)));
        streaks.map(|streak| streak.pause().as_millis()).take(100).collect()
    }

    #[test]
    fn a_silent_pod_is_asked_ever_less_often_up_to_a_limit() {
        let pauses = pauses(Streak::unanswered);
        assert_eq!(pauses[..6], [100, 200, 400, 800, 1600, 2000]);
        assert_eq!(pauses[99], 2000);
    }

    #[test]
    fn a_pod_that_checks_no_keys_is_asked_often_at_first_and_then_each_second() {
        let pauses = pauses(Streak::checks_no_keys);
        assert_eq!(pauses[..19], [250; 19]);
        assert_eq!(pauses[19..], [1000; 81]);
    }

    #[test]
    fn a_probe_with_no_answer_forgets_nothing() {
        let known = Facts { is_probed: true, traits: Some(Traits::default()), checks_keys: true };
        let mut facts = known;
        Answers::default().apply_to(&mut facts);
        assert_eq!(facts, known);
    }
}
