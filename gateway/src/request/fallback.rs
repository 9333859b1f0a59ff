//! Gives a request to the first of its services that can serve it.

use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use tokio::time::{Instant, sleep};
use weir_relay::api::keep_alive::Answer;

use super::admit::Admitted;
use super::forward::{Outcome, forward};
use super::shared::Shared;
use crate::catalog::service::Service;

/// How often a request that waits for a service with no pod looks whether another has one.
const LOOKOUT_PERIOD: Duration = Duration::from_millis(100);
/// The request itself may be what kills engines.
const MOST_DEATHS: u8 = 2;

pub async fn serve(shared: &Shared, head: &Parts, mut request: Admitted) -> Answer {
    match request.alias.take() {
        None => forward(shared, head, &mut request, std::future::pending()).await.into_answer(),
        // Boxed, so that any other request is small.
        Some(alias) => Box::pin(through_alias(shared, head, request, alias.others)).await,
    }
}

async fn through_alias(shared: &Shared, head: &Parts, mut request: Admitted, mut left: Vec<Arc<Service>>) -> Answer {
    left.insert(0, request.service.clone());
    let mut best_error = None;
    // A flex request wakes a service only by waiting for it.
    let is_flex = request.summary.is_flex;
    let pass_over = |services: &[Arc<Service>]| {
        services.iter().filter(|_| !is_flex).for_each(|service| service.queue.note_passed_over());
    };
    loop {
        let next = left.iter().position(|service| service.has_usable_pod()).unwrap_or(0);
        pass_over(&left[..next]);
        let service = left.remove(next);

        let mut head = head.clone();
        request.turn_to(service.clone(), &mut head.headers);
        let another_can_serve = async {
            while service.has_usable_pod() || !left.iter().any(|other| other.has_usable_pod()) {
                sleep(LOOKOUT_PERIOD).await;
            }
        };
        let answer = match forward(shared, &head, &mut request, another_can_serve).await {
            Outcome::Final(answer) => return answer,
            Outcome::Unserved(answer) => answer,
        };
        // A service that does not take its key, or cannot start, has not kept it waiting.
        let was_barred = answer.as_ref().is_err_and(|error| error.status == 401 || error.code == "model_unavailable");
        let answer = match best_error.take() {
            Some(earlier) if was_barred => earlier,
            _ => answer,
        };
        let has_hope = if was_barred { !left.is_empty() } else { left.iter().any(|other| other.has_usable_pod()) };
        if !has_hope || request.deaths >= MOST_DEATHS {
            pass_over(&left);
            return answer;
        }
        best_error = Some(answer);
        shared.metrics.fallbacks.inc();
        request.arrived = Instant::now();
    }
}
