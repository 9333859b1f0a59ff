//! A pod's recent failures, and how far it is trusted for them.

use std::time::Duration;

const FAILURES_TO_SUSPECT: u32 = 3;
/// The pause between the probes of a pod that is not trusted. It doubles with each.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);

/// The better one sorts first.
///
/// A pod becomes `Suspect` by failing several requests in a row. That may be one client's doing, so it rests only once
/// its fault is confirmed. Any answer that it finishes makes it `Sound` again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trust {
    Sound,
    /// It gets only the requests that no sound pod has room for, and probes.
    Suspect,
    /// It gets only probes.
    Resting,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Accrual {
    failures_in_a_row: u32,
    is_confirmed: bool,
    probes: u32,
    next_probe_at: Duration,
}

impl Accrual {
    pub fn trust(self) -> Trust {
        if self.failures_in_a_row < FAILURES_TO_SUSPECT {
            Trust::Sound
        } else if self.is_confirmed {
            Trust::Resting
        } else {
            Trust::Suspect
        }
    }

    /// A probe is an ordinary request that still has its retry.
    pub fn is_probe_due(self, now: Duration) -> bool {
        self.trust() != Trust::Sound && now >= self.next_probe_at
    }

    pub fn offered(&mut self, now: Duration) {
        if self.is_probe_due(now) {
            self.probes += 1;
            self.next_probe_at = now + FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(self.probes)).min(LONGEST_PAUSE);
        }
    }

    pub fn failed(&mut self, now: Duration) {
        self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
        if self.failures_in_a_row == FAILURES_TO_SUSPECT {
            self.next_probe_at = now + FIRST_PAUSE;
        }
    }

    /// Records that a request which failed here was not at fault itself.
    pub fn confirm(&mut self) {
        self.is_confirmed = self.failures_in_a_row > 0;
    }
}
