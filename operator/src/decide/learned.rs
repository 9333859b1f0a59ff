//! What the policy has learned, as status keeps it.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use weir_crds::PastWork;
use weir_scaler::{Autoscaler, Costs, Learned, WorkRecord};

pub fn autoscaler_of(stored: &weir_crds::Learned) -> Autoscaler {
    let record = |past: &PastWork| {
        Some(WorkRecord {
            step_seconds: past.step_seconds.try_into().ok()?,
            until: past.until.0.as_second().try_into().ok()?,
            codes: BASE64_STANDARD.decode(&past.peaks).ok()?,
        })
    };
    let mut autoscaler = Autoscaler::restore(restore(stored));
    autoscaler.restore_work(&stored.past_work.iter().filter_map(record).collect::<Vec<_>>());
    autoscaler
}

pub fn of_autoscaler(autoscaler: &Autoscaler, fingerprint: &str) -> weir_crds::Learned {
    let past_work = |record: WorkRecord| {
        Some(PastWork {
            step_seconds: record.step_seconds.cast_signed(),
            until: Time(Timestamp::from_second(record.until.cast_signed()).ok()?),
            peaks: BASE64_STANDARD.encode(record.codes),
        })
    };
    weir_crds::Learned {
        rhythm_seconds: autoscaler.rhythm().map(|period| period.as_secs().cast_signed()),
        past_work: autoscaler.work_records().into_iter().filter_map(past_work).collect(),
        ..for_status(&autoscaler.learned(), fingerprint)
    }
}

fn restore(stored: &weir_crds::Learned) -> Learned {
    let costs = || {
        let prompt_bytes = stored.mean_request_bytes?;
        let prompt_tokens = stored.mean_prompt_tokens?;
        Some(Costs {
            seconds_per_prompt_byte: stored
                .prefill_tokens_per_second
                .map_or(0.0, |rate| prompt_tokens / rate / prompt_bytes),
            seconds_per_output_token: stored.decode_tokens_per_second.map_or(0.0, f64::recip),
            prompt_bytes,
            prompt_tokens,
            output_tokens: stored.mean_output_tokens?,
        })
    };
    Learned {
        costs: costs(),
        cold_start: stored.cold_start_seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
        mean_work: stored.mean_work_replicas.unwrap_or(0.0),
        burstiness: stored.burstiness.unwrap_or(0.0),
        headroom_trim: stored.headroom_trim.unwrap_or(0.0),
    }
}

/// Four significant digits.
pub fn significant(figure: f64) -> Option<f64> {
    format!("{figure:.3e}").parse().ok()
}

fn for_status(learned: &Learned, fingerprint: &str) -> weir_crds::Learned {
    let of_costs = |figure: fn(Costs) -> Option<f64>| significant(figure(learned.costs?)?);
    let of_traffic = |figure: f64| learned.costs.and_then(|_| significant(figure));
    weir_crds::Learned {
        fingerprint: fingerprint.into(),
        prefill_tokens_per_second: of_costs(|costs| costs.prefill_tokens_per_second()),
        decode_tokens_per_second: of_costs(|costs| costs.decode_tokens_per_second()),
        mean_prompt_tokens: of_costs(|costs| Some(costs.prompt_tokens)),
        mean_request_bytes: of_costs(|costs| Some(costs.prompt_bytes)),
        mean_output_tokens: of_costs(|costs| Some(costs.output_tokens)),
        cold_start_seconds: learned.cold_start.map(|time| time.as_secs_f64()),
        mean_work_replicas: of_traffic(learned.mean_work),
        burstiness: of_traffic(learned.burstiness),
        headroom_trim: of_traffic(learned.headroom_trim),
        ..weir_crds::Learned::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_survives_status() {
        let costs = Costs {
            seconds_per_prompt_byte: 0.125,
            seconds_per_output_token: 0.25,
            prompt_bytes: 400.0,
            prompt_tokens: 100.0,
            output_tokens: 50.0,
        };
        let cold_start = Some(Duration::from_secs(42));
        let learned = Learned { costs: Some(costs), cold_start, mean_work: 3.5, burstiness: 0.4, headroom_trim: -0.25 };
        assert_eq!(restore(&for_status(&learned, "")), learned);
    }
}
