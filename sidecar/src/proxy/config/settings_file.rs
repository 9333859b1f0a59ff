//! Follows the settings file. The kubelet replaces it by swapping a link, so it is opened anew for each read.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};

use super::keys::KeyFolder;
use super::live::LiveSettings;

const READ_PERIOD: Duration = Duration::from_millis(200);
/// All of a pod's annotations together can be no larger.
const MAX_BYTES: usize = 256 << 10;

pub struct SettingsFile {
    path: PathBuf,
    key_folder: KeyFolder,
    /// The last text that held good settings.
    accepted: String,
}

impl SettingsFile {
    /// Reads the first settings. A mistake here is fatal, since the flags might let in callers that the file keeps out.
    pub fn open(path: PathBuf, key_folder: KeyFolder) -> anyhow::Result<(Self, LiveSettings)> {
        let mut file = Self { path, key_folder, accepted: String::new() };
        let settings = file.read().and_then(|text| file.accept(text));
        let settings = settings.with_context(|| format!("cannot read the settings in {}", file.path.display()))?;
        Ok((file, settings))
    }

    /// Gives each later version to `apply`, on a thread of its own. A spell of mistakes gets one warning.
    pub fn follow(mut self, apply: impl Fn(LiveSettings) + Send + 'static) {
        std::thread::spawn(move || {
            let mut has_warned = false;
            loop {
                std::thread::sleep(READ_PERIOD);
                let change = self.read_change();
                if let Err(error) = &change
                    && !has_warned
                {
                    let file = self.path.display();
                    tracing::warn!(%error, %file, "cannot read the settings; keeping the last ones");
                }
                has_warned = change.is_err();
                if let Ok(Some(settings)) = change {
                    apply(settings);
                }
            }
        });
    }

    fn read_change(&mut self) -> anyhow::Result<Option<LiveSettings>> {
        let text = self.read()?;
        if text == self.accepted {
            return Ok(None);
        }
        self.accept(text).map(Some)
    }

    fn read(&self) -> anyhow::Result<String> {
        let mut bytes = Vec::new();
        File::open(&self.path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() <= MAX_BYTES, "it is larger than {} KiB", MAX_BYTES >> 10);
        Ok(String::from_utf8(bytes)?)
    }

    fn accept(&mut self, text: String) -> anyhow::Result<LiveSettings> {
        let settings = LiveSettings::parse(&text, &self.key_folder)?;
        self.accepted = text;
        Ok(settings)
    }
}
