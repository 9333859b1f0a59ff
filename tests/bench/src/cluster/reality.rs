//! One slice of a trace on the real cluster, beside the simulator's run of it.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use serde_json::json;
use weir_crds::InferenceService;
use weir_simulator::{Arrival, Contender, Setting};

use super::Subject;
use crate::{replay, traces};

/// From one, the first minute is so overloaded that a second more of cold start moves the simulated cost by 13%.
const MIN_REPLICAS: u32 = 2;
const MAX_REPLICAS: u32 = 12;

/// It starts from too few replicas and scores everything, so that the late requests of the first minutes are compared too.
pub async fn run(folder: &Path) -> anyhow::Result<()> {
    let trace = traces::first_ten_minutes(folder, traces::CONVERSATION)?;
    let flags = replay::engine_flags(&trace.engine, 1.0) + " --startup 25s";
    let subject = Subject::start(
        "reality",
        trace.engine.slots,
        &flags,
        json!({"scaling": {"minReplicas": MIN_REPLICAS, "maxReplicas": MAX_REPLICAS}}),
    )
    .await?;
    let bill = async {
        let (mut seconds, mut pods) = (tokio::time::interval(Duration::from_secs(1)), 0);
        let span = weir_simulator::span_seconds(&trace.arrivals) as usize;
        for _ in 0..span {
            seconds.tick().await;
            pods += subject.pods().await?.len();
        }
        Ok(pods as f64 / span as f64)
    };
    let (answers, cost) = tokio::try_join!(replay::send(&trace, std::slice::from_ref(&subject.url), 1.0), bill)?;
    let status = subject.api::<InferenceService>().get(&subject.name).await?.status;
    let learned = status.and_then(|status| status.learned).context("nothing was learned")?;
    subject.remove().await?;

    let cold_start = Duration::from_secs_f64(learned.cold_start_seconds.context("no cold start was learned")?);
    let setting = Setting {
        cold_start,
        max_queue: 20_000,
        max_replicas: MAX_REPLICAS,
        min_replicas: MIN_REPLICAS,
        first_replicas: Some(MIN_REPLICAS),
        starts_cold: true,
        warm_up: cold_start,
        ..Setting::DEFAULT
    };
    // The real policy had watched its first pods start before the first request came.
    let later = |arrival: &Arrival| Arrival { seconds: arrival.seconds + cold_start.as_secs_f64(), ..*arrival };
    let simulated = weir_simulator::run(
        &trace.arrivals.iter().map(later).collect::<Vec<_>>(),
        &setting,
        Contender::Weir { headroom: None },
    );
    let on_time =
        trace.arrivals.iter().zip(&answers).filter(|(arrival, answer)| setting.is_on_time(arrival, answer.first_token));
    let costs = simulated.learned.and_then(|learned| learned.costs).unwrap_or_default();
    println!("| | Real | Simulated |\n|---|---|---|\n| Mean replicas | {cost:.2} | {:.2} |", simulated.mean_replicas);
    println!(
        "| On time | {:.1}% | {:.1}% |",
        on_time.count() as f64 / answers.len() as f64 * 100.0,
        simulated.attainment * 100.0
    );
    for (rate, real, simulated) in [
        ("prefill", learned.prefill_tokens_per_second, costs.prefill_tokens_per_second()),
        ("decode", learned.decode_tokens_per_second, costs.decode_tokens_per_second()),
    ] {
        let [real, simulated] = [real, simulated].map(Option::unwrap_or_default);
        println!("| Learned {rate} rate, tokens/s | {real:.0} | {simulated:.0} |");
    }
    println!("\nThe cold start was {cold_start:?}.");
    Ok(())
}
