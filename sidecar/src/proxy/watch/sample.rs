//! The newest resource sample, for as long as it is fresh.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::time::Instant;
use weir_protocol::report;
use weir_protocol::resources::Resources;

use crate::launch::resources::{self, SamplerArgs};

const FRESH_FOR: Duration = Duration::from_secs(5);
const READ_PERIOD: Duration = Duration::from_millis(500);

struct TimedSample {
    taken: Instant,
    resources: Resources,
}

#[derive(Clone, Default)]
pub struct LatestSample(Arc<Mutex<Option<TimedSample>>>);

impl LatestSample {
    pub fn get(&self) -> Option<Resources> {
        let latest = self.0.lock();
        latest.as_ref().filter(|sample| sample.taken.elapsed() < FRESH_FOR).map(|sample| sample.resources.clone())
    }

    /// Follows the file that `launch` writes, or samples this process's own container when there is none.
    pub fn follow(&self, file: Option<PathBuf>, sampler: SamplerArgs) {
        let latest = self.clone();
        let Some(file) = file else {
            return resources::sample_in_background(sampler, move |sample| latest.set(sample));
        };
        std::thread::spawn(move || {
            let mut seen = None;
            loop {
                if let Some(sample) = read_if_changed(&file, &mut seen) {
                    latest.set(sample);
                }
                std::thread::sleep(READ_PERIOD);
            }
        });
    }

    fn set(&self, resources: Resources) {
        if resources.is_possible() {
            *self.0.lock() = Some(TimedSample { taken: Instant::now(), resources });
        }
    }
}

fn read_if_changed(file: &Path, seen: &mut Option<SystemTime>) -> Option<Resources> {
    let metadata = file.metadata().ok().filter(|metadata| metadata.len() < report::MAX_BYTES as u64 / 2)?;
    let modified = metadata.modified().ok();
    if std::mem::replace(seen, modified) == modified {
        return None;
    }
    serde_json::from_slice(&std::fs::read(file).ok()?).ok()
}
