//! Where discovery puts what it finds.

use std::sync::Arc;

use crate::callers::directory::Directory;
use crate::callers::keys::AcceptedKeys;
use crate::callers::peers::Peers;
use crate::catalog::services::Catalog;

#[derive(Clone)]
pub struct Writer {
    pub catalog: Arc<Catalog>,
    pub keys: Arc<AcceptedKeys>,
    pub callers: Arc<Directory>,
    pub peers: Arc<Peers>,
}

impl Writer {
    /// Removes a service, and what must go when it does.
    pub fn remove(&self, name: &str) {
        self.catalog.remove(name);
        self.keys.forget_service(name);
    }
}
