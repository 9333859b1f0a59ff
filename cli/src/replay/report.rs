//! The results, as text and as JSON.

use serde_json::{Value, json};
use weir_simulator::{Arrival, Contender, Outcome, Setting, mean_work, span_seconds};

const SHARES: [f64; 4] = [0.5, 0.95, 0.99, 0.999];
pub const HEADINGS: [&str; 8] = ["POLICY", "REPLICAS", "ON TIME", "P50", "P95", "P99", "P99.9", "SETTING"];

/// One policy's run.
pub struct Replayed {
    pub name: String,
    pub contender: Contender,
    pub outcome: Outcome,
}

pub fn summary(trace: &[Arrival], setting: &Setting) -> String {
    let Setting { engine, target, cold_start, .. } = setting;
    format!(
        "Simulated: {} requests over {:.0} s, whose work alone is {:.2} replicas. The first {:.0} s are not scored.\n\
         A replica has {} slots, reads {} tokens/s, steps in {} ms + {} ms a request, and starts in {cold_start:?}.\n\
         The target is a first token within {:?} + 1.3 × its own prefill, for {}% of requests.",
        trace.len(),
        span_seconds(trace),
        mean_work(trace, engine),
        setting.unscored_seconds(trace),
        engine.slots,
        engine.prefill_tokens_per_second,
        (engine.step_seconds * 1e6).round() / 1e3,
        (engine.step_seconds_per_request * 1e6).round() / 1e3,
        target.first_token,
        (target.attainment * 1e4).round() / 100.0,
    )
}

pub fn cells(setting: &Setting, Replayed { name, contender, outcome }: &Replayed) -> [String; 8] {
    let chosen = match contender {
        Contender::Weir { .. } => "none".into(),
        Contender::Static { replicas } => format!("a count of {replicas}"),
        Contender::Peer { target, .. } => format!("{target:.2} in flight a replica"),
    };
    let verdict = if outcome.attainment < setting.target.attainment { " (misses the target)" } else { "" };
    let mut notes = String::new();
    if outcome.flex_requests > 0 {
        notes += &format!("; {:.1}% busy, with {} flex requests", outcome.busy() * 100.0, outcome.flex_requests);
    }
    if setting.time_between_tokens.is_some() {
        notes += &format!("; {:.2}% have their tokens in time", outcome.token_attainment() * 100.0);
    }
    let [p50, p95, p99, p999] = outcome
        .percentiles(SHARES)
        .map(|seconds| if seconds.is_finite() { format!("{seconds:.2}s") } else { "never".into() });
    [
        name.clone(),
        format!("{:.2}", outcome.mean_replicas),
        format!("{:.2}%", outcome.attainment * 100.0),
        p50,
        p95,
        p99,
        p999,
        chosen + verdict + &notes,
    ]
}

pub fn table(setting: &Setting, results: &[Replayed]) -> String {
    let rows = [HEADINGS.map(String::from)].into_iter().chain(results.iter().map(|result| cells(setting, result)));
    rows.map(|row| row.map(|cell| format!("{cell:<9} ")).concat().trim_end().to_owned() + "\n").collect()
}

pub fn json(setting: &Setting, results: &[Replayed]) -> String {
    let object = |Replayed { name, contender, outcome }: &Replayed| {
        let [p50, p95, p99, p999] = outcome.percentiles(SHARES);
        let mut object = json!({
            "policy": name,
            "mean_replicas": outcome.mean_replicas,
            "attainment": outcome.attainment,
            "busy": outcome.busy(),
            "unanswered": outcome.first_token_seconds.iter().filter(|seconds| seconds.is_infinite()).count(),
            "meets_target": outcome.attainment >= setting.target.attainment,
            "time_to_first_token_seconds": {"p50": p50, "p95": p95, "p99": p99, "p999": p999},
        });
        if setting.flex.is_some() {
            object["flex_requests"] = outcome.flex_requests.into();
        }
        if setting.time_between_tokens.is_some() {
            object["token_attainment"] = outcome.token_attainment().into();
        }
        match *contender {
            Contender::Weir { .. } => {}
            Contender::Static { replicas } => object["replicas"] = replicas.into(),
            Contender::Peer { target, .. } => object["peer_target"] = target.into(),
        }
        object
    };
    let mut first = results.first().map(object).unwrap_or_default();
    first["policies"] = Value::from_iter(results.iter().map(object));
    format!("{first:#}\n")
}
