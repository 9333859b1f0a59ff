//! What all requests share.

use std::sync::Arc;

use crate::callers::keys::AcceptedKeys;
use crate::catalog::services::Catalog;
use crate::metrics::Metrics;

pub struct Shared {
    pub catalog: Arc<Catalog>,
    pub keys: Arc<AcceptedKeys>,
    pub metrics: Metrics,
}
