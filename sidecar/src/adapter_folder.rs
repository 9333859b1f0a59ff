//! The volume where `fetch-adapters` leaves each adapter, and the proxy learns how its download went.

use std::path::PathBuf;
use std::{fs, io};

/// The adapter's own folder, or why there is none.
pub type Outcome = Result<PathBuf, String>;

/// Each adapter has a folder in it, named after its [id](weir_protocol::adapters::Adapter::id).
#[derive(Clone)]
pub struct AdapterFolder(pub PathBuf);

impl AdapterFolder {
    pub fn of(&self, id: &str) -> PathBuf {
        self.0.join(id)
    }

    /// `None` until the first try has ended.
    pub fn outcome(&self, id: &str) -> Option<Outcome> {
        serde_json::from_slice(&fs::read(self.outcome_file(id)).ok()?).ok()
    }

    pub fn set_outcome(&self, id: &str, outcome: &Outcome) -> io::Result<()> {
        fs::create_dir_all(self.of(id))?;
        fs::write(self.outcome_file(id), serde_json::to_vec(outcome)?)
    }

    pub fn ids(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.0)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn outcome_file(&self, id: &str) -> PathBuf {
        self.of(id).join(".outcome.json")
    }
}
