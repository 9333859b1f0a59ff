//! What all requests share.

use std::sync::Arc;

use crate::callers::directory::Directory;
use crate::callers::keys::AcceptedKeys;
use crate::callers::peers::Peers;
use crate::catalog::services::Catalog;
use crate::metrics::Metrics;

pub struct Shared {
    pub catalog: Arc<Catalog>,
    pub keys: Arc<AcceptedKeys>,
    pub callers: Arc<Directory>,
    pub peers: Arc<Peers>,
    pub metrics: Metrics,
}
