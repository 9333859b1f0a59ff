//! The API keys that sidecars have accepted.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use http::HeaderValue;
use parking_lot::RwLock;
use sha2::{Digest, Sha256};

use crate::catalog::service::{KeyEpoch, Service};

/// For one service. Past this they are forgotten, and each is checked again.
const MAX_KEYS: usize = 16_384;

/// Digests of the `Authorization` headers that each service's sidecars have accepted.
#[derive(Default)]
pub struct AcceptedKeys {
    by_service: RwLock<HashMap<Arc<str>, ServiceKeys>>,
}

struct ServiceKeys {
    epoch: KeyEpoch,
    digests: HashSet<[u8; 32]>,
}

impl AcceptedKeys {
    /// Whether the service needs no key, or a sidecar has accepted this one since the service got its Secret.
    pub fn allow(&self, service: &Service, authorization: Option<&HeaderValue>) -> bool {
        let Some(epoch) = service.key_epoch() else { return true };
        let Some(digest) = authorization.map(digest) else { return false };
        let by_service = self.by_service.read();
        by_service.get(&service.name).is_some_and(|keys| keys.epoch == epoch && keys.digests.contains(&digest))
    }

    /// `epoch` is the service's from before the sidecar was asked. If it has ended meanwhile, nothing is remembered.
    pub fn insert(&self, service: &Service, epoch: KeyEpoch, authorization: &HeaderValue) {
        let mut by_service = self.by_service.write();
        if service.key_epoch() != Some(epoch) {
            return;
        }
        let empty = || ServiceKeys { epoch, digests: HashSet::new() };
        let keys = by_service.entry(service.name.clone()).or_insert_with(empty);
        if keys.epoch != epoch || keys.digests.len() >= MAX_KEYS {
            *keys = empty();
        }
        keys.digests.insert(digest(authorization));
    }

    pub fn forget(&self, service: &Service, authorization: &HeaderValue) {
        if let Some(keys) = self.by_service.write().get_mut(&service.name) {
            keys.digests.remove(&digest(authorization));
        }
    }

    pub fn forget_service(&self, name: &str) {
        self.by_service.write().remove(name);
    }
}

fn digest(authorization: &HeaderValue) -> [u8; 32] {
    Sha256::digest(authorization).into()
}

#[cfg(test)]
mod tests {
    use weir_relay::http::memory::Budget;

    use super::*;
    use crate::catalog::listing::{Access, Settings};
    use crate::catalog::services::Catalog;

    #[test]
    fn a_key_is_remembered_only_while_the_service_keeps_its_secret() {
        let catalog = Catalog::new(Budget::new(0));
        let set = |secret: Option<&str>| {
            let access = secret.map_or(Access::Open, |secret| Access::Keyed { secret: Some(secret.into()) });
            catalog.set("team/chat", Settings::new(&Default::default(), &Default::default(), access, None), Vec::new());
            catalog.get("team/chat").unwrap()
        };
        let keys = AcceptedKeys::default();
        let key = HeaderValue::from_static("Bearer right");

        for interruption in [Some("other"), None] {
            let service = set(Some("first"));
            let epoch = service.key_epoch().unwrap();
            keys.insert(&service, epoch, &key);
            assert!(keys.allow(&set(Some("first")), Some(&key)));
            assert!(!keys.allow(&service, None));

            assert_eq!(keys.allow(&set(interruption), Some(&key)), interruption.is_none());
            set(Some("first"));
            // A sidecar's answer that was on its way all this time.
            keys.insert(&service, epoch, &key);
            assert!(!keys.allow(&service, Some(&key)));
        }
    }
}
