//! Queues one request, and offers it to pods until one answers it.

use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{Response, StatusCode};
use tokio::time::Instant;
use weir_protocol::error::ApiError;
use weir_protocol::offer::{PACE_HEADER, Refusal};
use weir_relay::http::message::take_header;

use super::admit::Admitted;
use super::attempt::{Attempt, attempt};
use super::shared::Shared;
use super::stream::{AnswerBody, Relayed};

/// The request itself may be what kills its engines, so it is not given to them all.
const MAX_FAILURES: u32 = 3;

pub async fn forward(shared: &Shared, head: &Parts, admitted: Admitted) -> Result<Response<AnswerBody>, ApiError> {
    // The body is kept for another attempt, and counts against the memory budget, until the answer begins.
    let Admitted { service, body, memory: _memory, arrived, summary } = admitted;
    let mut ticket = service.queue.enter(arrived, summary)?;
    let mut max_wait = service.queue_settings().max_wait;
    let mut failures = 0;
    loop {
        let offer = ticket.next_offer(arrived, max_wait).await?;
        let offered = Instant::now();
        // Since the offer was made, the pod may have gone or the service may have come to need a key.
        let attempt = match service.use_pod(offer.pod) {
            // Boxed, so that a request that waits is small.
            Some(pod) => Box::pin(attempt(&pod, head, &body, offer.terms)).await,
            None => Attempt::Refused(Refusal::Unavailable),
        };
        match attempt {
            Attempt::Answered { mut response, first } => {
                if let Some(pace) = take_header(response.headers_mut(), PACE_HEADER) {
                    ticket.learn_pace(pace);
                }
                if response.status() == StatusCode::UNAUTHORIZED
                    && let Some(key) = head.headers.get(AUTHORIZATION)
                {
                    shared.keys.forget(&service, key);
                }
                return Ok(Relayed::response(*response, first, Some(ticket)));
            }
            // There may always be another offer to make, and so never a wait to time out.
            Attempt::Refused(_) if arrived.elapsed() > max_wait => return Err(ticket.time_out(max_wait)),
            Attempt::Refused(refusal) => {
                shared.metrics.refused_offers.inc();
                ticket.requeue(refusal);
            }
            Attempt::Failed => {
                failures += 1;
                if failures == MAX_FAILURES {
                    let message = format!("{MAX_FAILURES} engines in turn failed to answer this request.");
                    return Err(ApiError::new(502, "engine_failed", message));
                }
                // Its time on that pod was no wait.
                max_wait += offered.elapsed();
                shared.metrics.retries.inc();
                ticket.requeue(Refusal::Unavailable);
            }
        }
    }
}
