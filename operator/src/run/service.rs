//! One task for each service: observe, decide, act, report. It alone writes that service's count and status, and
//! nothing that goes wrong in it reaches another's.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::{Instant, sleep_until};
use tracing::Instrument;

use super::usage::whole_seconds;
use super::writing::Writing;
use crate::act::status::report;
use crate::act::writes::act;
use crate::decide::service::{Memory, decide};
use crate::model::installation::Installation;
use crate::model::observed::{Objects, Observed};
use crate::model::resource::Resource;
use crate::observe::observer::{Observer, Sources};
use crate::serve::metrics::Metrics;
use crate::serve::snapshots::Snapshots;

pub const PERIOD: Duration = Duration::from_secs(1);
/// While requests wait, so that a burst is met sooner.
const QUEUEING_PERIOD: Duration = Duration::from_millis(500);
/// A change or an outcome starts a pass early, but no sooner than this after the last.
const SHORTEST_PERIOD: Duration = Duration::from_millis(200);
/// Passes start on a grid of this many milliseconds: waking a thread costs more than a pass does.
const GRID_MILLISECONDS: u128 = 50;
/// A pass holds about 15 KiB while it waits for its pods, and an operator that is short of CPU would start them all.
pub const PASSES_AT_ONCE: usize = 1024;

/// What all services' tasks share.
pub struct Context {
    pub sources: Sources,
    pub installation: Installation,
    pub leading: watch::Receiver<bool>,
    pub snapshots: Arc<Snapshots>,
    pub metrics: Arc<Metrics>,
    pub passes: Semaphore,
}

/// What the task keeps while one resource exists.
struct Reconciler {
    /// As it was last seen.
    resource: Arc<Resource>,
    started: Instant,
    observer: Observer,
    memory: Memory,
    writing: Writing,
    is_queueing: bool,
    doorbell: Arc<Notify>,
}

/// Runs until nothing of the service is left.
pub async fn run(context: Arc<Context>, mut changes: watch::Receiver<Arc<Objects>>) {
    let mut reconciler: Option<Reconciler> = None;
    // Services that are all seen at once must not all poll and write at once, ever after.
    let mut head_start = PERIOD.mul_f64(fastrand::f64());
    loop {
        let permit = context.passes.acquire().await;
        let began = Instant::now();
        let objects = changes.borrow_and_update().clone();
        let resource = objects.resource.clone().filter(|resource| !resource.is_deleted);
        let uid = resource.as_ref().map(|resource| &resource.uid);
        if let Some(gone) = reconciler.take_if(|reconciler| Some(&reconciler.resource.uid) != uid) {
            context.snapshots.remove(&gone.resource.namespace, &gone.resource.name);
            context.sources.claims.post(&gone.resource, None);
        }
        let Some(resource) = resource else {
            drop((objects, permit));
            match changes.changed().await {
                Ok(()) => continue,
                Err(_) => return,
            }
        };

        let reconciler = reconciler.get_or_insert_with(|| Reconciler::new(&context, resource.clone()));
        let span = tracing::info_span!("service", namespace = resource.namespace, name = resource.name);
        reconciler.resource = resource;
        // Boxed, so that a service at rest is small.
        let pass = Box::pin(reconciler.pass(&context, objects).instrument(span));
        if AssertUnwindSafe(pass).catch_unwind().await.is_err() {
            context.metrics.count_panic();
            *reconciler = Reconciler::new(&context, reconciler.resource.clone());
        }
        drop(permit);
        reconciler.rest(&context, &mut changes, began, std::mem::take(&mut head_start)).await;
    }
}

impl Reconciler {
    fn new(context: &Context, resource: Arc<Resource>) -> Self {
        Self {
            memory: Memory::new(&resource),
            doorbell: context.sources.doorbells.fit(resource.key()),
            resource,
            started: Instant::now(),
            observer: Observer::default(),
            writing: Writing::default(),
            is_queueing: false,
        }
    }

    async fn pass(&mut self, context: &Arc<Context>, objects: Arc<Objects>) {
        let resource = self.resource.clone();
        let readings = self.observer.read(&context.sources, &resource, &objects).await;
        let is_leader = *context.leading.borrow();
        let observed = Observed {
            now: self.started.elapsed(),
            time: whole_seconds(),
            is_leader,
            installation: &context.installation,
            resource: &resource,
            objects: &objects,
            readings,
            outcomes: self.writing.take_outcomes(&context.metrics),
            is_writing: self.writing.is_under_way(),
        };

        let plan = decide(&mut self.memory, &observed);
        drop(observed);
        self.is_queueing = plan.is_queueing;
        context.sources.claims.post(&resource, plan.gpus);
        context.snapshots.post(plan.snapshot);
        if !is_leader {
            return;
        }

        if !plan.writes.is_empty() {
            let (context, resource) = (context.clone(), resource.clone());
            let writes = async move {
                let writes = act(&context.sources.server, &context.installation.pods, &resource, &objects, plan.writes);
                while_leading(&context, writes).await
            };
            self.writing.start(writes.in_current_span());
        }
        if let Some(status) = plan.status {
            let write = report(&context.sources.server, &resource, status);
            self.writing.note_status(while_leading(context, write).await);
        }
    }

    /// Returns when the next pass is due.
    async fn rest(
        &mut self,
        context: &Context,
        changes: &mut watch::Receiver<Arc<Objects>>,
        began: Instant,
        head_start: Duration,
    ) {
        let period = if self.is_queueing { QUEUEING_PERIOD } else { PERIOD };
        let news = async {
            sleep_until(began + SHORTEST_PERIOD).await;
            tokio::select! {
                _ = changes.changed() => {}
                () = self.writing.news(&context.metrics) => {}
            }
        };
        tokio::select! {
            () = news => {}
            () = self.doorbell.notified() => {}
            () = sleep_until(on_grid(began + period.saturating_sub(head_start))) => {}
        }
    }
}

fn on_grid(time: Instant) -> Instant {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    let milliseconds = time.duration_since(*ORIGIN).as_millis() / GRID_MILLISECONDS * GRID_MILLISECONDS;
    *ORIGIN + Duration::from_millis(milliseconds as u64)
}

/// A write ends the moment that this operator stops leading, whatever it was about to do.
async fn while_leading<T>(context: &Context, write: impl Future<Output = T>) -> Option<T> {
    let mut leading = context.leading.clone();
    tokio::select! {
        biased;
        () = leading.wait_for(|&leads| !leads).map(drop) => None,
        outcome = write => Some(outcome),
    }
}
