//! The modelled pods: how they start, drain and exit.

use std::collections::VecDeque;
use std::time::Duration;

use weir_protocol::report::Totals;

use crate::job::Job;
use crate::replica::Replica;
use crate::setting::Setting;
use crate::sidecar::Sidecar;

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Starting { ready_at: f64 },
    Serving,
    Draining,
}

pub struct Pod {
    pub id: u64,
    pub phase: Phase,
    pub replica: Replica,
    /// The requests that wait for a slot. Behind a gateway none does.
    pub queue: VecDeque<Job>,
    /// `None` without a gateway, since nothing would read it.
    pub sidecar: Option<Box<Sidecar>>,
}

impl Pod {
    /// Flex jobs aside.
    pub fn in_flight(&self) -> u32 {
        let flex = self.sidecar.as_ref().map_or(0, |sidecar| sidecar.flex.len() as u32);
        self.replica.running() + self.queue.len() as u32 - flex
    }

    /// How many jobs it runs at once.
    pub fn slots(&self, setting: &Setting) -> u32 {
        self.sidecar.as_ref().and_then(|sidecar| sidecar.meter.slot_limit()).unwrap_or(setting.engine.slots)
    }

    /// Stops one flex job that is in the way of a new request, and returns it.
    pub fn make_way(&mut self, now: f64, setting: &Setting) -> Option<Job> {
        let sidecar = self.sidecar.as_ref().filter(|sidecar| !sidecar.flex.is_empty())?;
        let reading = sidecar.meter.flex_in_the_way(Duration::from_secs_f64(now));
        match sidecar.flex.iter().find(|job| Some(job.id()) == reading) {
            Some(&job) => self.evict(now, job),
            None if self.replica.running() >= self.slots(setting) => self.evict_newest_flex(now),
            None => None,
        }
    }

    pub fn evict_newest_flex(&mut self, now: f64) -> Option<Job> {
        self.evict(now, *self.sidecar.as_ref()?.flex.last()?)
    }

    fn evict(&mut self, now: f64, job: Job) -> Option<Job> {
        self.sidecar.as_mut()?.end(now, &self.replica, job, None);
        self.replica.cancel(now, job);
        Some(job)
    }
}

#[derive(Default)]
pub struct Fleet {
    /// In order of id.
    pub pods: Vec<Pod>,
    created: u64,
    /// What pods that have exited counted after their last report.
    unreported: Totals,
}

impl Fleet {
    pub fn serving(&self) -> impl Iterator<Item = &Pod> {
        self.pods.iter().filter(|pod| pod.phase == Phase::Serving)
    }

    pub fn count(&self) -> u32 {
        self.pods.iter().filter(|pod| pod.phase != Phase::Draining).count() as u32
    }

    /// Adds pods in `phase`, or drains some. Those that are starting go first, newest first, and then the least busy.
    pub fn resize(&mut self, count: u32, phase: Phase, setting: &Setting, metered: bool) {
        for _ in self.count()..count {
            self.created += 1;
            let sidecar = metered.then(|| Box::new(Sidecar::new(setting)));
            self.pods.push(Pod {
                id: self.created,
                phase,
                replica: Replica::default(),
                queue: VecDeque::new(),
                sidecar,
            });
        }
        for _ in count..self.count() {
            let staying = self.pods.iter_mut().rev().filter(|pod| pod.phase != Phase::Draining);
            if let Some(pod) = staying.min_by_key(|pod| (pod.phase == Phase::Serving, pod.in_flight())) {
                pod.phase = Phase::Draining;
            }
        }
    }

    pub fn remove_drained(&mut self, now: f64) {
        for mut gone in self.pods.extract_if(.., |pod| pod.phase == Phase::Draining && pod.in_flight() == 0) {
            if let Some(sidecar) = &mut gone.sidecar {
                self.unreported = self.unreported.plus(sidecar.report(now, &gone.replica));
            }
        }
    }

    /// Lets the pods serve whose cold start is over. Returns whether there were any.
    pub fn mark_ready(&mut self, now: f64) -> bool {
        let mut has_changed = false;
        for pod in &mut self.pods {
            if matches!(pod.phase, Phase::Starting { ready_at } if ready_at <= now) {
                pod.phase = Phase::Serving;
                has_changed = true;
            }
        }
        has_changed
    }

    /// What all the sidecars have counted since the last call.
    pub fn flow(&mut self, now: f64) -> Totals {
        let reports = self.pods.iter_mut().filter_map(|pod| Some(pod.sidecar.as_mut()?.report(now, &pod.replica)));
        reports.fold(std::mem::take(&mut self.unreported), Totals::plus)
    }
}
