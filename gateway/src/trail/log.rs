//! The access log.

use std::time::SystemTime;

use super::facts::Facts;

pub fn write(facts: &Facts, ended: SystemTime, trace_id: Option<String>) {
    let millis = |time: SystemTime| time.duration_since(facts.arrived).unwrap_or_default().as_millis() as u64;
    let was_queued = facts.service.is_some();
    let tokens = |count: u32| was_queued.then_some(count);
    tracing::info!(
        target: "access",
        request_id = facts.id,
        trace_id,
        route = facts.route,
        status = facts.status,
        error = facts.problem(),
        cause = facts.cause,
        caller = facts.caller.as_deref(),
        model = facts.model,
        service = facts.service.as_deref(),
        pod = facts.pod.map(|pod| pod.to_string()),
        wait_ms = was_queued.then(|| millis(facts.wait_ended(ended))),
        first_token_ms = facts.first_token.map(millis),
        duration_ms = millis(ended),
        prompt_tokens = tokens(facts.used.prompt),
        cached_tokens = tokens(facts.used.cached),
        generated_tokens = tokens(facts.used.generated),
        "request"
    );
}
