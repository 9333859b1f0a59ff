//! Where discovery puts what it finds.

use std::sync::Arc;

use crate::callers::keys::AcceptedKeys;
use crate::catalog::services::Catalog;

/// The catalog, with what must go when a service does.
pub struct Writer {
    pub catalog: Arc<Catalog>,
    pub keys: Arc<AcceptedKeys>,
}

impl Writer {
    pub fn remove(&self, name: &str) {
        self.catalog.remove(name);
        self.keys.forget_service(name);
    }
}
