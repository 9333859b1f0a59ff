//! The newest resource sample, for as long as it is fresh.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::time::Instant;
use weir_protocol::report;
use weir_protocol::resources::Resources;

use super::state::Proxy;
use crate::resources::{self, SamplerArgs};

const FRESH_FOR: Duration = Duration::from_secs(5);
const READ_PERIOD: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct LatestSample(Mutex<Option<(Instant, Resources)>>);

impl LatestSample {
    pub fn get(&self) -> Option<Resources> {
        self.0.lock().as_ref().filter(|(taken, _)| taken.elapsed() < FRESH_FOR).map(|(_, sample)| sample.clone())
    }

    fn set(&self, sample: Resources) {
        if sample.is_possible() {
            *self.0.lock() = Some((Instant::now(), sample));
        }
    }
}

/// Follows the file that `launch` writes, or samples this process's own container when there is none.
pub fn follow(file: Option<PathBuf>, sampler: SamplerArgs, proxy: Arc<Proxy>) {
    let Some(file) = file else {
        return resources::sample_in_background(sampler, move |sample| proxy.sample.set(sample));
    };
    std::thread::spawn(move || {
        let mut seen = None;
        loop {
            if let Some(sample) = read_if_changed(&file, &mut seen) {
                proxy.sample.set(sample);
            }
            std::thread::sleep(READ_PERIOD);
        }
    });
}

fn read_if_changed(file: &Path, seen: &mut Option<SystemTime>) -> Option<Resources> {
    let metadata = file.metadata().ok().filter(|metadata| metadata.len() < report::MAX_BYTES as u64 / 2)?;
    let modified = metadata.modified().ok();
    if std::mem::replace(seen, modified) == modified {
        return None;
    }
    serde_json::from_slice(&std::fs::read(file).ok()?).ok()
}
