//! The services that the gateway knows, and what they share.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use tokio::time::Instant;
use weir_protocol::queues::{GatewayReport, QueueReport};
use weir_relay::http::lifecycle::{Lifecycle, Phase};

use crate::metrics::Metrics;
use crate::room::{Room, Share};
use crate::service::{Service, Settings};

pub struct Gateway {
    pub lifecycle: Lifecycle,
    pub metrics: Metrics,
    /// For bodies that have yet to name their service.
    pub unrouted: Arc<Share>,
    pub wakes: watch::Sender<u64>,
    /// By `NAMESPACE/NAME`.
    services: RwLock<BTreeMap<String, Arc<Service>>>,
    room: Arc<Room>,
    is_open: AtomicBool,
    last_arrival: Mutex<Instant>,
    boot_id: String,
}

impl Gateway {
    pub fn new(max_queue_bytes: usize) -> anyhow::Result<Self> {
        let room = Room::new(max_queue_bytes);
        Ok(Self {
            lifecycle: Lifecycle::default(),
            metrics: Metrics::new()?,
            unrouted: room.share(),
            wakes: watch::Sender::new(0),
            services: RwLock::default(),
            room,
            is_open: AtomicBool::new(false),
            last_arrival: Mutex::new(Instant::now()),
            boot_id: format!("{:016x}", fastrand::u64(..)),
        })
    }

    /// Every service is known, and the gateway listens.
    pub fn open(&self) {
        self.is_open.store(true, Ordering::Relaxed);
    }

    pub fn is_ready(&self) -> bool {
        self.is_open.load(Ordering::Relaxed) && self.lifecycle.phase() == Phase::Serving
    }

    pub fn note_arrival(&self) {
        *self.last_arrival.lock() = Instant::now();
    }

    pub fn quiet_for(&self) -> Duration {
        self.last_arrival.lock().elapsed()
    }

    pub fn set(&self, key: &str, settings: Settings, pods: &[SocketAddr]) {
        let new = || Arc::new(Service::new(settings, &self.room, self.wakes.clone()));
        let service = self.services.write().entry(key.into()).or_insert_with(new).clone();
        service.update(settings, pods);
    }

    pub fn remove(&self, key: &str) {
        let removed = self.services.write().remove(key);
        removed.into_iter().for_each(|service| service.close());
    }

    pub fn get(&self, key: &str) -> Option<Arc<Service>> {
        self.services.read().get(key).cloned()
    }

    pub fn all(&self) -> Vec<(String, Arc<Service>)> {
        self.services.read().iter().map(|(key, service)| (key.clone(), service.clone())).collect()
    }

    pub fn report(&self) -> GatewayReport {
        // Read first, so that a wake in between is reported again and not lost.
        let wakes = *self.wakes.borrow();
        let services = self.all().into_iter().map(|(key, service)| (key, service.report()));
        let services = services.filter(|(_, report)| *report != QueueReport::default()).collect();
        GatewayReport { boot_id: self.boot_id.clone(), wakes, services }
    }
}
