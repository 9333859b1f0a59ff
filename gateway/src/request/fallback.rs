//! Gives a request to the first of its services that can serve it.

use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use tokio::time::{Instant, sleep};
use weir_relay::api::keep_alive::Answer;
use weir_relay::api::request::with_field;

use super::admit::{Admitted, keep_key_from_open};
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
    loop {
        let next = left.iter().position(|service| service.has_usable_pod()).unwrap_or(0);
        left[..next].iter().for_each(|service| service.queue.note_passed_over());
        let service = left.remove(next);

        let mut head = head.clone();
        keep_key_from_open(&service, &mut head.headers);
        // Engines know themselves by their service's name, and some refuse any other.
        let own_name = service.name.rsplit('/').next().unwrap_or_default();
        if let Some(body) = with_field(&request.body, "model", |_| own_name.into()) {
            request.body = body.into();
        }
        request.service = service.clone();
        let another_can_serve = async {
            while service.has_usable_pod() || !left.iter().any(|other| other.has_usable_pod()) {
                sleep(LOOKOUT_PERIOD).await;
            }
        };
        match forward(shared, &head, &mut request, another_can_serve).await {
            Outcome::Unserved(_) if !left.is_empty() && request.deaths < MOST_DEATHS => {
                shared.metrics.fallbacks.inc();
                request.arrived = Instant::now();
            }
            outcome => return outcome.into_answer(),
        }
    }
}
