//! One pod: the way to its sidecar, and what that has said.

use std::net::SocketAddr;

use tokio::sync::Notify;
use weir_relay::http::upstream::Upstream;

use super::listing::RevisionId;

/// A listed pod, as requests and its probe share it.
pub struct Pod {
    pub address: SocketAddr,
    pub upstream: Upstream,
    /// Tells the probe that a request has been sent here.
    pub used: Notify,
    /// Tells the probe that a request has found the pod checking no keys.
    pub found_open: Notify,
}

/// What a pod's sidecar has said of itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    /// Whether its first probe is over, with or without an answer.
    pub is_probed: bool,
    pub traits: Option<Traits>,
    /// False until it has refused a request with no key.
    pub checks_keys: bool,
}

/// What a pod keeps for life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traits {
    pub slots: u32,
    pub revision: Option<RevisionId>,
    /// If not, its engine would answer for any adapter from the base model.
    pub takes_adapters: bool,
}

impl Pod {
    pub fn new(address: SocketAddr) -> anyhow::Result<Self> {
        Ok(Self { address, upstream: Upstream::remote(address)?, used: Notify::new(), found_open: Notify::new() })
    }
}
