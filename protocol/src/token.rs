//! How a gateway proves itself to a sidecar.
//!
//! The operator and the gateways share one key, from which each service's token follows. A pod is told only the digest
//! of its own service's token, so whoever can read the pod cannot pass for a gateway.

use std::fmt;

use sha2::{Digest, Sha256};

use crate::settings::key_digest;

#[derive(Clone, PartialEq, Eq)]
pub struct GatewayKey(pub Vec<u8>);

impl GatewayKey {
    pub fn token(&self, service_uid: &str) -> String {
        hex::encode(key_digest(service_uid, &self.0))
    }
}

impl fmt::Debug for GatewayKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("GatewayKey(hidden)")
    }
}

/// In hex. A line end that was pasted with the token is no part of it.
pub fn token_digest(token: &str) -> String {
    hex::encode(Sha256::digest(token.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_and_each_service_has_its_own_token() {
        let token = |key: &str, uid| GatewayKey(key.into()).token(uid);
        assert_eq!(token("key", "a"), token("key", "a"));
        assert_ne!(token("key", "a"), token("key", "b"));
        assert_ne!(token("key", "a"), token("other", "a"));
    }
}
