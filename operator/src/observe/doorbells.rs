//! Lets a gateway's news, or a pool's, start one service's next pass at once.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// By `NAMESPACE/NAME`.
#[derive(Default)]
pub struct Doorbells(Mutex<HashMap<String, Weak<Notify>>>);

impl Doorbells {
    /// A ring is kept until it is waited for, so none is lost during a pass.
    pub fn fit(&self, service: String) -> Arc<Notify> {
        let bell = Arc::new(Notify::new());
        let mut all = self.0.lock();
        if all.len() == all.capacity() {
            all.retain(|_, bell| bell.strong_count() > 0);
        }
        all.insert(service, Arc::downgrade(&bell));
        bell
    }

    pub fn ring(&self, service: &str) {
        if let Some(bell) = self.0.lock().get(service).and_then(Weak::upgrade) {
            bell.notify_one();
        }
    }
}
