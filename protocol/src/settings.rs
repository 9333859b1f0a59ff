//! The settings that reach a running sidecar.
//!
//! The operator writes them as JSON into an annotation of the pod, and the kubelet copies that into a file that the
//! sidecar follows. So only someone who may edit the pod can change them.

use std::num::NonZeroU64;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::adapters::Adapter;
use crate::priority::Priority;

/// A sidecar may be older than its operator, so it ignores fields that it does not know.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    pub max_queue: u32,
    pub max_wait_millis: u64,
    pub max_priority: Priority,
    pub warning_load_percent: u32,
    pub critical_load_percent: u32,
    pub stall_timeout_millis: u64,
    pub probe_callers: Vec<String>,
    pub keys: Keys,
    /// Offers for any other service are refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service_uid: Option<String>,
    /// The [digest](crate::token::token_digest) of the gateways' token. Without it, no request counts as an offer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway_token_digest: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub adapters: Vec<Adapter>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token_target: Option<TokenTarget>,
}

/// This share of the answers has at most this mean time between its tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TokenTarget {
    pub between_tokens_micros: NonZeroU64,
    /// From 0 to 1.
    pub attainment: f64,
}

impl TokenTarget {
    /// `None` for no time at all.
    pub fn new(between_tokens: Duration, attainment: f64) -> Option<Self> {
        Some(Self { between_tokens_micros: NonZeroU64::new(between_tokens.as_micros() as u64)?, attainment })
    }
}

/// Which API keys a sidecar accepts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Keys {
    /// No key is needed.
    Open,
    /// None. Only the requests of Callers get in, which a gateway vouches for. Those get in with any other value too.
    Callers,
    /// Those in the Secret that the pod mounts.
    Mounted,
    /// Those of a Secret that was named after the pod's template was made. Each digest is a [`key_digest`] in hex.
    Listed { secret: String, salt: String, digests: Vec<String> },
}

/// A short name for one text of the settings. A sidecar reports the id of the text that it has taken up.
pub fn id(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..8])
}

/// The key in one value of a Secret, without the byte-order mark and the line end that editors add.
pub fn key_in(value: &[u8]) -> Option<&[u8]> {
    let key = value.strip_prefix("\u{feff}".as_bytes()).unwrap_or(value).trim_ascii();
    (!key.is_empty()).then_some(key)
}

pub fn key_digest(salt: &str, key: &[u8]) -> [u8; 32] {
    Sha256::new().chain_update(salt).chain_update(key).finalize().into()
}
