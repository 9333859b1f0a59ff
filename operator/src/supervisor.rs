//! One task for each service, which runs its rounds. It alone writes that service's count and status, and nothing
//! that goes wrong in it reaches another's.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures::FutureExt;
use futures::future::OptionFuture;
use kube::{Resource, ResourceExt};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};
use tracing::Instrument;

use crate::board::Board;
use crate::cache::Objects;
use crate::children::Settings;
use crate::gateways::Gateways;
use crate::metrics::{ErrorKind, Metrics};
use crate::round::Supervisor;
use crate::turns::Turns;

pub const ROUND_PERIOD: Duration = Duration::from_secs(1);
/// While requests wait, so that a burst is met sooner.
const QUEUEING_PERIOD: Duration = Duration::from_millis(500);
/// A change to an object starts a round early, but no sooner than this after the last.
const SHORTEST_PERIOD: Duration = Duration::from_millis(200);
/// Rounds start on a grid of this many milliseconds: waking a thread costs more than a round does.
const GRID_MILLISECONDS: u128 = 50;
const ROUND_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Context {
    pub client: kube::Client,
    pub turns: Turns,
    pub gateways: Option<Arc<Gateways>>,
    pub settings: Settings,
    pub serves_custom_metrics: bool,
    pub leading: watch::Receiver<bool>,
    pub board: Arc<Board>,
    pub metrics: Arc<Metrics>,
}

/// Runs until nothing of the service is left.
pub async fn run(context: Arc<Context>, mut changes: watch::Receiver<Arc<Objects>>) {
    let mut supervisor: Option<Supervisor> = None;
    // Services that are all seen at once must not all poll and write at once, ever after.
    let mut lead = ROUND_PERIOD.mul_f64(fastrand::f64());
    loop {
        let began = Instant::now();
        let objects = changes.borrow_and_update().clone();
        let resource = objects.resource().filter(|resource| resource.meta().deletion_timestamp.is_none());
        if let Some(gone) =
            supervisor.take_if(|supervisor| supervisor.uid != resource.and_then(|resource| resource.uid()))
        {
            context.board.remove(&gone.namespace, &gone.name);
        }
        if let Some(resource) = resource {
            let span = tracing::info_span!("service", namespace = resource.namespace(), name = resource.name_any());
            let round = supervisor.get_or_insert_with(|| Supervisor::new(resource)).round(&context, resource, &objects);
            // Boxed, so that a service at rest is small.
            let round = AssertUnwindSafe(while_leading(context.leading.clone(), Box::pin(round))).catch_unwind();
            match timeout(ROUND_TIMEOUT, round).instrument(span.clone()).await {
                Ok(Ok(Ok(()))) => {}
                // The cache was behind. It will catch up, and that starts a round.
                Ok(Ok(Err(kube::Error::Api(status)))) if status.is_conflict() || status.is_not_found() => {}
                Ok(Ok(Err(error))) => {
                    context.metrics.count_error(ErrorKind::Write);
                    tracing::warn!(parent: &span, %error, "cannot write; trying again");
                }
                Ok(Err(_panic)) => {
                    context.metrics.count_error(ErrorKind::Panic);
                    supervisor = Some(Supervisor::new(resource));
                }
                Err(_timeout) => {
                    context.metrics.count_error(ErrorKind::Timeout);
                    tracing::warn!(parent: &span, "the API server did not answer; trying again");
                }
            }
        }
        drop(objects);
        let period = if supervisor.as_ref().is_some_and(|it| it.is_queueing) { QUEUEING_PERIOD } else { ROUND_PERIOD };
        let period = period.saturating_sub(std::mem::take(&mut lead));
        let change = async {
            sleep_until(began + SHORTEST_PERIOD).await;
            changes.changed().await
        };
        let sleeper = supervisor.as_ref().and_then(Supervisor::asleep).zip(context.gateways.as_ref());
        let woken = OptionFuture::from(sleeper.map(|((key, wakes), gateways)| gateways.woken(key, wakes)));
        tokio::select! {
            changed = change => if changed.is_err() { return },
            Some(()) = woken => {}
            () = sleep_until(on_grid(began + period)) => {}
        }
    }
}

fn on_grid(time: Instant) -> Instant {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    *ORIGIN
        + Duration::from_millis(
            (time.duration_since(*ORIGIN).as_millis() / GRID_MILLISECONDS * GRID_MILLISECONDS) as u64,
        )
}

/// A leader's round ends the moment that it stops leading, whatever it was about to write.
async fn while_leading(
    mut leading: watch::Receiver<bool>,
    round: impl Future<Output = kube::Result<()>>,
) -> kube::Result<()> {
    let leads = *leading.borrow_and_update();
    tokio::select! {
        biased;
        _ = leading.changed(), if leads => Ok(()),
        outcome = round => outcome,
    }
}
