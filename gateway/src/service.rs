//! One service as the gateway knows it: its settings, its pods, and its requests' memory.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use weir_protocol::queues::QueueReport;
use weir_protocol::priority::Priority;
use weir_relay::http::upstream::Upstream;
use weir_scaler::dispatch::Rules;

use crate::keys::Keys;
use crate::queue::Queue;
use crate::room::{Room, Share};

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub rules: Rules,
    pub max_wait: Duration,
    pub max_priority: Priority,
    pub needs_key: bool,
}

/// The pods that take requests. `None` once the service has gone.
pub type Pods = Option<BTreeMap<SocketAddr, Arc<Upstream>>>;

pub struct Service {
    settings: Mutex<Settings>,
    pub pods: watch::Sender<Pods>,
    pub queue: Arc<Queue>,
    pub keys: Keys,
    pub share: Arc<Share>,
    /// For requests whose key no sidecar has accepted, so that they take no room from the others.
    pub unverified_share: Arc<Share>,
}

impl Service {
    pub fn new(settings: Settings, room: &Arc<Room>, wakes: watch::Sender<u64>) -> Self {
        Self {
            settings: Mutex::new(settings),
            pods: watch::Sender::new(Some(BTreeMap::new())),
            queue: Queue::new(settings.rules, wakes),
            keys: Keys::default(),
            share: room.share(),
            unverified_share: room.share(),
        }
    }

    pub fn settings(&self) -> Settings {
        *self.settings.lock()
    }

    pub fn update(&self, settings: Settings, addresses: &[SocketAddr]) {
        *self.settings.lock() = settings;
        let link = |address| self.pod(address).or_else(|| Upstream::remote(address).ok().map(Arc::new));
        let pods: BTreeMap<_, _> = addresses.iter().filter_map(|&address| Some((address, link(address)?))).collect();
        let addresses: Vec<_> = pods.keys().copied().collect();
        self.pods.send_replace(Some(pods));
        self.queue.update(settings.rules, addresses);
    }

    /// Requests that wait are turned away. Those on a pod run on.
    pub fn close(&self) {
        self.pods.send_replace(None);
        self.queue.close();
    }

    pub fn pod(&self, address: SocketAddr) -> Option<Arc<Upstream>> {
        self.pods.borrow().as_ref()?.get(&address).cloned()
    }

    pub fn any_pod(&self) -> Option<Arc<Upstream>> {
        fastrand::choice(self.pods.borrow().as_ref()?.values()).cloned()
    }

    pub fn report(&self) -> QueueReport {
        QueueReport { unverified: self.keys.waiting(), ..self.queue.report() }
    }
}
