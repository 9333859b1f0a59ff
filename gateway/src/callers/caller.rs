//! One Caller, as requests use it.

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use weir_crds::{CallerSpec, MonthlyUse, Seniority};
use weir_protocol::offer::Sponsor;
use weir_relay::http::memory::Budget;

use super::limits::account::{Account, Terms};

/// One version of it. An edit makes another, which takes over the last two fields.
pub struct Caller {
    pub sponsor: Sponsor,
    pub seniority: Seniority,
    pub spec: CallerSpec,
    /// What the operator has stored of its month.
    pub billed: Option<MonthlyUse>,
    /// Its requests count against this and not against their service's share, so that a flood crowds out nobody else.
    pub memory: Arc<Budget>,
    pub account: Arc<Mutex<Account>>,
}

impl Caller {
    pub fn has_limits(&self) -> bool {
        !self.spec.limits.are_absent()
    }

    pub fn terms(&self, time: Timestamp, peers: u64) -> Terms<'_> {
        Terms { time, limits: &self.spec.limits, billed: self.billed.as_ref(), peers }
    }
}
