//! All the Callers, by name and by key.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::RwLock;
use sha2::{Digest, Sha256};
use weir_crds::{ApiKey, Seniority};
use weir_protocol::offer::Sponsor;
use weir_relay::http::memory::Budget;

use super::caller::Caller;

type KeyDigest = [u8; 32];

pub struct Directory {
    index: RwLock<Index>,
    memory: Arc<Budget>,
}

#[derive(Default)]
struct Index {
    by_name: HashMap<Arc<str>, Arc<Caller>>,
    /// The senior first. The time that a lookup takes tells of a digest, which is no secret.
    by_digest: HashMap<KeyDigest, Vec<Claim>>,
    with_limits: usize,
}

/// A Caller lists a key.
struct Claim {
    caller: Arc<Caller>,
    /// Its place among the Caller's keys.
    key: usize,
}

pub enum Found {
    Caller(Arc<Caller>),
    Expired(Arc<Caller>),
    Nobody,
}

impl Found {
    pub fn is_known(&self) -> bool {
        !matches!(self, Self::Nobody)
    }
}

impl Index {
    fn remove(&mut self, name: &str) -> Option<Arc<Caller>> {
        let caller = self.by_name.remove(name)?;
        self.with_limits -= usize::from(caller.has_limits());
        for digest in caller.spec.keys.iter().filter_map(ApiKey::digest) {
            let claims = self.by_digest.entry(digest).or_default();
            claims.retain(|claim| !Arc::ptr_eq(&claim.caller, &caller));
            if claims.is_empty() {
                self.by_digest.remove(&digest);
            }
        }
        Some(caller)
    }
}

impl Directory {
    /// `memory` is for all the requests that wait.
    pub fn new(memory: Arc<Budget>) -> Self {
        Self { index: RwLock::default(), memory }
    }

    pub fn set(&self, resource: weir_crds::Caller) {
        let seniority = Seniority::of(&resource.metadata);
        let mut index = self.index.write();
        let before = index.remove(&seniority.name);
        let caller = Arc::new(Caller {
            sponsor: Sponsor { name: seniority.name.as_str().into(), share: resource.spec.share },
            seniority,
            spec: resource.spec,
            billed: resource.status.and_then(|status| status.usage),
            memory: before.as_ref().map_or_else(|| self.memory.fair_share(), |before| before.memory.clone()),
            account: before.map(|before| before.account.clone()).unwrap_or_default(),
        });
        for (key, listed) in caller.spec.keys.iter().enumerate() {
            let Some(digest) = listed.digest() else { continue };
            let claims = index.by_digest.entry(digest).or_default();
            claims.push(Claim { caller: caller.clone(), key });
            claims.sort_by(|one, other| one.caller.seniority.cmp(&other.caller.seniority));
        }
        index.with_limits += usize::from(caller.has_limits());
        index.by_name.insert(caller.sponsor.name.clone(), caller);
    }

    pub fn remove(&self, name: &str) {
        self.index.write().remove(name);
    }

    pub fn is_empty(&self) -> bool {
        self.index.read().by_name.is_empty()
    }

    pub fn has_limits(&self) -> bool {
        self.index.read().with_limits > 0
    }

    pub fn get(&self, name: &str) -> Option<Arc<Caller>> {
        self.index.read().by_name.get(name).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Caller>> {
        self.index.read().by_name.values().cloned().collect()
    }

    pub fn find(&self, key: &[u8], time: Timestamp) -> Found {
        let digest: KeyDigest = Sha256::digest(key).into();
        let index = self.index.read();
        match index.by_digest.get(&digest).and_then(|claims| claims.first()) {
            Some(Claim { caller, key }) if caller.spec.keys[*key].has_expired(time) => Found::Expired(caller.clone()),
            Some(claim) => Found::Caller(claim.caller.clone()),
            None => Found::Nobody,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_key_is_the_oldest_callers_that_lists_it_until_it_expires() {
        let directory = Directory::new(Budget::new(0));
        let digest: String = Sha256::digest("key").iter().map(|byte| format!("{byte:02X}")).collect();
        for (name, year) in [("a-new", 2026), ("old", 2025), ("a-new", 2026)] {
            let keys = json!([{"name": "main", "sha256": digest, "expires": "2027-06-01T02:00:00+02:00"}]);
            let metadata = json!({"name": name, "creationTimestamp": format!("{year}-01-01T00:00:00Z")});
            directory.set(serde_json::from_value(json!({"metadata": metadata, "spec": {"keys": keys}})).unwrap());
        }
        let owner = |key: &str, time: &str| match directory.find(key.as_bytes(), time.parse().unwrap()) {
            Found::Caller(caller) => caller.sponsor.name.to_string(),
            Found::Expired(_) => "expired".into(),
            Found::Nobody => "nobody".into(),
        };
        let before = "2027-05-31T23:59:59Z";
        assert_eq!([owner("key", before), owner(&digest, before)], ["old", "nobody"]);
        assert_eq!(owner("key", "2027-06-01T00:00:00Z"), "expired");
        directory.remove("old");
        assert_eq!(owner("key", before), "a-new");
        directory.remove("a-new");
        assert_eq!(owner("key", before), "nobody");
        assert!(directory.is_empty() && directory.index.read().by_digest.is_empty());
    }
}
