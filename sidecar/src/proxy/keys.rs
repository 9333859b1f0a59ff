//! API keys, from a folder with one key in each file, as a mounted Secret has them.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fs, io};

use anyhow::Context;
use http::HeaderValue;
use parking_lot::RwLock;
use sha2::{Digest, Sha256};
use subtle::{Choice, ConstantTimeEq};

const RELOAD_PERIOD: Duration = Duration::from_secs(1);

/// Digests, so that a comparison takes the same time whatever the key's length.
type Digests = Vec<[u8; 32]>;

pub struct Keys(Arc<RwLock<Digests>>);

impl Keys {
    pub fn follow(folder: PathBuf) -> anyhow::Result<Self> {
        let digests = read(&folder).with_context(|| format!("cannot read the API keys in {}", folder.display()))?;
        if digests.is_empty() {
            tracing::warn!("there are no API keys, so every request is refused");
        }
        let digests = Arc::new(RwLock::new(digests));
        let shared = Arc::downgrade(&digests);
        std::thread::spawn(move || reload(&folder, &shared));
        Ok(Self(digests))
    }

    pub fn accept(&self, authorization: Option<&HeaderValue>) -> bool {
        let credentials = authorization.and_then(|value| value.as_bytes().split_at_checked("Bearer ".len()));
        let Some((_, key)) = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"Bearer ")) else {
            return false;
        };
        let offered = digest(key);
        self.0.read().iter().fold(Choice::from(0), |found, known| found | known.ct_eq(&offered)).into()
    }
}

fn reload(folder: &Path, digests: &Weak<RwLock<Digests>>) {
    while let Some(digests) = digests.upgrade() {
        match read(folder) {
            Ok(current) => *digests.write() = current,
            Err(error) => tracing::warn!(%error, "cannot read the API keys; keeping the last ones"),
        }
        std::thread::sleep(RELOAD_PERIOD);
    }
}

fn read(folder: &Path) -> io::Result<Digests> {
    let mut digests = Vec::new();
    for entry in fs::read_dir(folder)? {
        // The kubelet keeps folders here too, and a removed key's link dangles for a moment.
        let path = entry?.path();
        if path.is_file() {
            let content = fs::read(path)?;
            let key = content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&content).trim_ascii();
            digests.extend((!key.is_empty()).then(|| digest(key)));
        }
    }
    Ok(digests)
}

fn digest(key: &[u8]) -> [u8; 32] {
    Sha256::digest(key.trim_ascii()).into()
}
