//! Queues one request, and offers it to pods until one answers it.

use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{Response, StatusCode};
use tokio::time::Instant;
use weir_protocol::error::ApiError;
use weir_protocol::offer::{PACE_HEADER, Refusal};
use weir_relay::http::body::AnswerBody;
use weir_relay::http::message::{forbid_retries, take_header};
use weir_scaler::route::{AfterFailure, Fault};

use super::admit::Admitted;
use super::attempt::{Answer, Attempt, attempt};
use super::shared::Shared;
use super::stream::Relayed;

pub async fn forward(shared: &Shared, head: &Parts, admitted: Admitted) -> Result<Response<AnswerBody>, ApiError> {
    // The body is kept for another attempt, and counts against the memory budget, until the answer begins.
    let Admitted { service, format, body, mut memory, arrived, summary } = admitted;
    let mut ticket = service.queue.enter(arrived, summary);
    let mut max_wait = service.queue_settings().max_wait;
    loop {
        let assignment = ticket.next_assignment(arrived, max_wait).await?;
        let offered = Instant::now();
        // Since it was assigned, the pod may have gone or the service may have come to need a key.
        let attempt = match service.use_pod(assignment.pod) {
            // Boxed, so that a request that waits is small.
            Some(pod) => {
                Box::pin(attempt(&pod, format, head, &body, service.offer(assignment.terms), &mut memory)).await
            }
            None => Attempt::Refused(Refusal::Unavailable),
        };
        let (fault, answer) = match attempt {
            Attempt::Served(mut answer) => {
                if let Some(pace) = take_header(answer.response.headers_mut(), PACE_HEADER) {
                    ticket.learn_pace(pace);
                }
                ticket.first_token();
                return Ok(Relayed::response(answer, Some(ticket)));
            }
            Attempt::Rejected(answer) => {
                if answer.response.status() == StatusCode::UNAUTHORIZED
                    && let Some(key) = head.headers.get(AUTHORIZATION)
                {
                    shared.keys.forget(&service, key);
                }
                ticket.reject();
                return Ok(Relayed::response(answer, None));
            }
            // There may always be another offer to make, and so never a wait to time out.
            Attempt::Refused(_) if arrived.elapsed() > max_wait => return Err(ticket.time_out(max_wait)),
            Attempt::Refused(refusal) => {
                shared.metrics.refused_offers.inc();
                ticket.requeue(refusal);
                continue;
            }
            Attempt::Failed(answer) => (Fault::Error, Some(answer)),
            Attempt::Died => (Fault::Death, None),
        };
        let next = ticket.fail(fault);
        if next != AfterFailure::Retry {
            return give_up(answer, next == AfterFailure::TriedTwice);
        }
        // Its time on that pod was no wait.
        max_wait += offered.elapsed();
        shared.metrics.retries.inc();
    }
}

/// Passes on the engine's own error, if there is one.
fn give_up(answer: Option<Answer>, was_tried_twice: bool) -> Result<Response<AnswerBody>, ApiError> {
    let Some(mut answer) = answer else {
        let message = if was_tried_twice {
            "Two engines in turn failed on this request, so it is given to no other."
        } else {
            "The engine failed before it answered."
        };
        return Err(ApiError { is_final: was_tried_twice, ..ApiError::new(502, "engine_failed", message) });
    };
    if was_tried_twice {
        forbid_retries(answer.response.headers_mut());
    }
    Ok(Relayed::response(answer, None))
}
