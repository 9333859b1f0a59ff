//! Where services leave their claims to GPUs, and find what their pools have answered.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::Notify;

use crate::model::pool::{Claimant, Claimants, GpuClaim, Share};
use crate::model::resource::Resource;

#[derive(Default)]
pub struct Claims {
    claimants: RwLock<Claimants>,
    answers: RwLock<Answers>,
    /// Told when a service's count or wish has changed.
    pub news: Notify,
}

#[derive(Default)]
pub struct Answers {
    /// False until that is known.
    pub has_no_pools: bool,
    pub shares: BTreeMap<Arc<str>, Share>,
    /// A sentence on the services that hold the most GPUs.
    pub holders: Option<Arc<str>>,
}

impl Claims {
    /// `gpus` is `None` for a service that needs none, or has gone.
    pub fn post(&self, resource: &Arc<Resource>, gpus: Option<GpuClaim>) {
        let key = resource.key();
        let counts = |gpus: &GpuClaim| (gpus.claim.wanted, gpus.claim.replicas, gpus.claim.held_gpus());
        let now = gpus.as_ref().map(counts);
        let before = match gpus {
            Some(gpus) => self.claimants.write().insert(key.into(), Claimant { resource: resource.clone(), gpus }),
            None => self.claimants.write().remove(&*key),
        };
        if before.map(|claimant| counts(&claimant.gpus)) != now {
            self.news.notify_one();
        }
    }

    pub fn claimants(&self) -> Claimants {
        self.claimants.read().clone()
    }

    pub fn share_of(&self, service: &str) -> Share {
        let answers = self.answers.read();
        if answers.has_no_pools {
            Share::NoPool
        } else {
            answers.shares.get(service).cloned().unwrap_or(Share::Unknown)
        }
    }

    pub fn holders(&self) -> Option<Arc<str>> {
        self.answers.read().holders.clone()
    }

    /// Returns the services that may now have another count.
    pub fn answer(&self, answers: Answers) -> Vec<Arc<str>> {
        let mut known = self.answers.write();
        let count = |share: &Share| if let Share::Granted(grant) = share { Some(grant.replicas) } else { None };
        let changed =
            answers.shares.iter().filter(|&(name, share)| known.shares.get(name).map(count) != Some(count(share)));
        let changed = changed.map(|(name, _)| name.clone()).collect();
        *known = answers;
        changed
    }
}
