//! A contender's state.

use std::time::Duration;

use weir_scaler::{Autoscaler, Decision, Learned, Observation, Policy};

use crate::contender::Contender;
use crate::peers::PeerScaler;
use crate::setting::Setting;

const IDLE_TIMEOUT: Duration = Duration::from_mins(5);

pub enum Scaler {
    Weir { autoscaler: Box<Autoscaler>, policy: Policy },
    Static,
    Peer(PeerScaler),
}

impl Scaler {
    pub fn new(contender: Contender, setting: &Setting) -> Self {
        match contender {
            Contender::Weir { headroom } => {
                let Setting { min_replicas, max_replicas, target, scale_down_delay, .. } = *setting;
                let policy = Policy {
                    min_replicas,
                    max_replicas,
                    target,
                    scale_down_delay,
                    idle_timeout: IDLE_TIMEOUT,
                    headroom,
                };
                Self::Weir { autoscaler: Box::default(), policy }
            }
            Contender::Static { .. } => Self::Static,
            Contender::Peer { peer, target, slowness, .. } => Self::Peer(PeerScaler::new(peer, target, slowness)),
        }
    }

    /// The others go by the requests in flight alone, and once a second.
    pub fn reads_reports(&self) -> bool {
        matches!(self, Self::Weir { .. })
    }

    pub fn decide(&mut self, latest: &Observation, setting: &Setting, current: u32) -> Decision {
        let replicas = match self {
            Self::Weir { autoscaler, policy } => return autoscaler.decide(latest, policy, current),
            Self::Static => current,
            Self::Peer(peer) => {
                let count = peer.decide(latest.at.as_secs(), latest.running + latest.queued, latest.serving, current);
                count.min(setting.max_replicas).max(setting.min_replicas).max(1)
            }
        };
        Decision { replicas, ..Decision::default() }
    }

    pub fn learned(&self) -> Option<Learned> {
        if let Self::Weir { autoscaler, .. } = self { Some(autoscaler.learned()) } else { None }
    }
}
