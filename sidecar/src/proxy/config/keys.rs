//! API keys: which ones are accepted, and the folder in which a mounted Secret has them.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fs, io};

use anyhow::Context;
use http::HeaderMap;
use parking_lot::RwLock;
use subtle::{Choice, ConstantTimeEq};
use weir_protocol::settings::{Keys, key_digest, key_in};
use weir_relay::http::keys;

const RELOAD_PERIOD: Duration = Duration::from_secs(1);
/// The digests of a folder's keys never leave this process.
const NO_SALT: &str = "";

/// Keys are kept as digests, so that a comparison takes the same time whatever the key's length.
type KeyDigest = [u8; 32];

/// The keys that let a request in.
pub enum AcceptedKeys {
    /// No key is needed.
    Open,
    /// None: only a gateway can let a request in.
    Callers,
    Mounted(KeyFolder),
    Listed {
        salt: String,
        digests: Vec<KeyDigest>,
    },
}

impl AcceptedKeys {
    pub fn new(keys: Keys, folder: &KeyFolder) -> anyhow::Result<Self> {
        Ok(match keys {
            Keys::Open => Self::Open,
            Keys::Callers => Self::Callers,
            Keys::Mounted => Self::Mounted(folder.clone()),
            Keys::Listed { salt, digests, .. } => {
                let digests: Option<_> = digests.iter().map(|text| hex::FromHex::from_hex(text).ok()).collect();
                Self::Listed { salt, digests: digests.context("a key's digest is not 64 hexadecimal digits")? }
            }
        })
    }

    /// Whether a request may come in. Where a key is needed it is taken out of `headers`, so the engine never sees it.
    /// Elsewhere the header stays, since it may be meant for the engine.
    pub fn admit(&self, headers: &mut HeaderMap) -> bool {
        match self {
            Self::Open => true,
            Self::Callers => false,
            Self::Mounted(folder) => take_digest(headers, NO_SALT).is_some_and(|key| is_among(&key, &folder.0.read())),
            Self::Listed { salt, digests } => take_digest(headers, salt).is_some_and(|key| is_among(&key, digests)),
        }
    }

    /// Whether a key is needed and there is none, so that every request is refused.
    pub fn are_missing(&self) -> bool {
        match self {
            Self::Open | Self::Callers => false,
            Self::Mounted(folder) => folder.0.read().is_empty(),
            Self::Listed { digests, .. } => digests.is_empty(),
        }
    }
}

/// Removes the headers that hold a key, and returns the digest of the bearer key.
fn take_digest(headers: &mut HeaderMap, salt: &str) -> Option<KeyDigest> {
    keys::bearer(&keys::take(headers)?).map(|key| key_digest(salt, key))
}

/// Compares with every digest, in constant time.
fn is_among(offered: &KeyDigest, digests: &[KeyDigest]) -> bool {
    digests.iter().fold(Choice::from(0), |found, known| found | known.ct_eq(offered)).into()
}

/// The current keys of a folder that has one in each file. The default stands for no folder, and has no keys.
#[derive(Clone, Default)]
pub struct KeyFolder(Arc<RwLock<Vec<KeyDigest>>>);

impl KeyFolder {
    /// Reads the folder now, and then again and again on a thread of its own.
    pub fn follow(folder: PathBuf) -> anyhow::Result<Self> {
        let digests = read(&folder).with_context(|| format!("cannot read the API keys in {}", folder.display()))?;
        let digests = Arc::new(RwLock::new(digests));
        let shared = Arc::downgrade(&digests);
        std::thread::spawn(move || reload(&folder, &shared));
        Ok(Self(digests))
    }
}

fn reload(folder: &Path, digests: &Weak<RwLock<Vec<KeyDigest>>>) {
    while let Some(digests) = digests.upgrade() {
        match read(folder) {
            Ok(current) => *digests.write() = current,
            Err(error) => tracing::warn!(%error, "cannot read the API keys; keeping the last ones"),
        }
        std::thread::sleep(RELOAD_PERIOD);
    }
}

fn read(folder: &Path) -> io::Result<Vec<KeyDigest>> {
    let mut digests = Vec::new();
    for entry in fs::read_dir(folder)? {
        // The kubelet keeps folders here too, and a removed key's link dangles for a moment.
        let path = entry?.path();
        if path.is_file()
            && let Some(key) = key_in(&fs::read(path)?)
        {
            digests.push(key_digest(NO_SALT, key));
        }
    }
    Ok(digests)
}

#[cfg(test)]
mod tests {
    use http::header::AUTHORIZATION;

    use super::*;

    #[test]
    fn the_key_is_left_for_the_engine_only_where_none_is_needed() {
        let folder = KeyFolder(Arc::new(RwLock::new(vec![key_digest(NO_SALT, b"key")])));
        let digests = vec![hex::encode(key_digest("salt", b"key"))];
        let listed = Keys::Listed { secret: "keys".into(), salt: "salt".into(), digests };
        for (keys, is_left) in [(Keys::Open, true), (Keys::Mounted, false), (listed, false)] {
            let mut headers = HeaderMap::from_iter([(AUTHORIZATION, "Bearer key".parse().unwrap())]);
            assert!(AcceptedKeys::new(keys, &folder).unwrap().admit(&mut headers));
            assert_eq!(headers.contains_key(AUTHORIZATION), is_left);
        }
    }
}
