//! What one gateway knows of one pod: its own requests there, and what the pod's refusals have told of others'.

use std::time::Duration;

use weir_protocol::offer::{PATIENCE, Refusal};

use super::RequestId;
use super::prefix::Held;
use crate::backlog::Backlog;

/// A pod that has failed or is unavailable gets no offer for this long, and twice as long each further time.
const FIRST_REST: Duration = Duration::from_millis(500);
const LONGEST_REST: Duration = Duration::from_secs(4);
/// What a refusal has told of others' share of the slots is forgotten after this.
const CEILING_LASTS: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Vacancy {
    Likely,
    /// Others have filled it. One request may wait there for the next slot.
    Contested,
}

#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub is_listed: bool,
    pub in_flight: u32,
    pub backlog: Backlog,
    pub held: Held,
    /// When the prefill that others have sent will be done.
    others_until: Duration,
    /// How many of our requests it seems to have room for, and until when that is believed.
    ceiling: Option<(u32, Duration)>,
    /// Our one request that may be waiting there. If no refusal has come by this time, it runs.
    patient: Option<(RequestId, Duration)>,
    /// Zero while it answers.
    rest: Duration,
    rests_until: Duration,
}

impl Pod {
    pub fn vacancy(&self, now: Duration, slots: u32) -> Option<Vacancy> {
        if !self.is_listed || self.in_flight >= slots || now < self.rests_until {
            None
        } else if self.ceiling.is_none_or(|(ceiling, until)| self.in_flight < ceiling || now >= until) {
            Some(Vacancy::Likely)
        } else {
            self.patient.is_none_or(|(_, until)| now >= until).then_some(Vacancy::Contested)
        }
    }

    pub fn seconds_ahead(&self, now: Duration) -> f64 {
        self.backlog.seconds_ahead(now) + self.others_until.saturating_sub(now).as_secs_f64()
    }

    pub fn offered(&mut self, now: Duration, id: RequestId, vacancy: Vacancy) {
        self.in_flight += 1;
        // A pod that has failed is tried with one request at a time.
        self.rests_until = now + self.rest;
        if vacancy == Vacancy::Contested {
            self.patient = Some((id, now + PATIENCE * 3 / 2));
        }
    }

    /// Each request that it serves raises the ceiling, so a pod that others have left fills again quickly.
    pub fn served(&mut self, id: RequestId) {
        self.ceiling = self.ceiling.map(|(ceiling, until)| (ceiling + 1, until));
        self.patient.take_if(|(patient, _)| *patient == id);
        (self.others_until, self.rest, self.rests_until) = Default::default();
    }

    /// The pod cannot know what its cache will save, so no more than `longest` of others' prefill is believed.
    pub fn refused(&mut self, now: Duration, id: RequestId, refusal: Refusal, longest: Duration) {
        if let Some((_, until)) = self.patient.as_mut().filter(|(patient, _)| *patient == id) {
            // Not at once, in case it was refused without its wait.
            *until -= PATIENCE / 2;
        }
        self.rest = if refusal == Refusal::Unavailable {
            (self.rest * 2).clamp(FIRST_REST, LONGEST_REST)
        } else {
            Duration::ZERO
        };
        self.rests_until = now + self.rest;
        match refusal {
            Refusal::Full => self.ceiling = Some((self.in_flight, now + CEILING_LASTS)),
            Refusal::Busy(millis) => {
                let others = f64::from(millis) / 1e3 - self.backlog.seconds_ahead(now);
                self.others_until = now + Duration::from_secs_f64(others.max(0.0)).min(longest);
            }
            Refusal::Unavailable => {}
        }
    }
}
