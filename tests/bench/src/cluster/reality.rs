//! A small fleet on one pool of the real cluster, beside the simulator's run of it.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Node;
use kube::api::{ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use weir_cli::trace::{self, Trace};
use weir_crds::{GpuPool, InferenceService};
use weir_simulator::{Arrival, Engine, Setting, Sharing, run_pool};

use super::{NAMESPACE, Subject};
use crate::{replay, traces};

const NAMES: [&str; 3] = ["first", "second", "third"];
const SECONDS: u32 = 600;
const GPU: &str = "example.com/gpu";
/// Fewer than the services wish for together.
const GPUS: u32 = 8;
/// From one, the first minute is so overloaded that a second more of cold start moves the simulated cost by 13%.
const MIN_REPLICAS: u32 = 2;

/// What one service did on the cluster.
struct Real {
    mean_replicas: f64,
    on_time: usize,
    cold_start_seconds: f64,
}

/// It starts from too few replicas and scores everything, so that the late requests of the first minutes are compared too.
pub async fn run(folder: &Path) -> anyhow::Result<()> {
    let whole = trace::read(&folder.join(traces::CONVERSATION.1))?;
    let slices = [0, 1, 2].map(|nth| half_of_slice(&whole.arrivals, nth));
    make_pool().await?;
    let flags = replay::engine_flags(&Engine::DEFAULT, 1.0) + " --startup 25s";
    let spec = json!({
        "scaling": {"minReplicas": MIN_REPLICAS, "maxReplicas": GPUS},
        "engine": {"resources": {"limits": {GPU: "1"}}},
    });
    let subjects =
        try_join_all(NAMES.map(|name| Subject::start(name, Engine::DEFAULT.slots, &flags, spec.clone()))).await?;
    try_join_all(subjects.iter().map(|subject| subject.await_ready(MIN_REPLICAS))).await?;
    let real = try_join_all(subjects.iter().zip(&slices).map(|(subject, slice)| measure(subject, slice))).await?;
    try_join_all(subjects.into_iter().map(Subject::remove)).await?;

    let cold_start = real.iter().map(|it| it.cold_start_seconds).sum::<f64>() / real.len() as f64;
    let setting = Setting {
        cold_start: Duration::from_secs_f64(cold_start),
        max_queue: 20_000,
        max_replicas: GPUS,
        min_replicas: MIN_REPLICAS,
        first_replicas: Some(MIN_REPLICAS),
        starts_cold: true,
        warm_up: Duration::from_secs_f64(cold_start),
        ..Setting::DEFAULT
    };
    // The real policy had watched its first pods start before the first request came.
    let later = |arrival: &Arrival| Arrival { seconds: arrival.seconds + cold_start, ..*arrival };
    let delayed = slices.each_ref().map(|slice| slice.arrivals.iter().map(later).collect::<Vec<_>>());
    let simulated = run_pool(&delayed.each_ref().map(Vec::as_slice), &setting, GPUS, Sharing::Weir);

    println!("| Service | Replicas, real | Simulated | On time, real | Simulated |\n|---|---|---|---|---|");
    let print = |name: &str, replicas: [f64; 2], on_time: [f64; 2]| {
        let [real, simulated] = on_time.map(|share| share * 100.0);
        println!("| {name} | {:.2} | {:.2} | {real:.1}% | {simulated:.1}% |", replicas[0], replicas[1]);
    };
    for (index, (real, simulated)) in real.iter().zip(&simulated.services).enumerate() {
        let on_time = real.on_time as f64 / slices[index].arrivals.len() as f64;
        print(NAMES[index], [real.mean_replicas, simulated.mean_replicas], [on_time, simulated.attainment]);
    }
    let requests: usize = slices.iter().map(|slice| slice.arrivals.len()).sum();
    let on_time = real.iter().map(|it| it.on_time).sum::<usize>() as f64 / requests as f64;
    print(
        "All",
        [real.iter().map(|it| it.mean_replicas).sum(), simulated.mean_replicas()],
        [on_time, simulated.attainment()],
    );
    println!("\nThere were {requests} requests, and the cold start was {cold_start:.0} s.");
    Ok(())
}

/// Every second request of the `nth` ten minutes.
fn half_of_slice(arrivals: &[Arrival], nth: u32) -> Trace {
    let earlier = |arrival: &Arrival| Arrival { seconds: arrival.seconds - f64::from(nth * SECONDS), ..*arrival };
    let slice = arrivals.iter().map(earlier).filter(|arrival| (0.0..f64::from(SECONDS)).contains(&arrival.seconds));
    Trace { arrivals: slice.step_by(2).collect(), ..Trace::default() }
}

/// Has the node advertise GPUs, and makes each service a member of a pool of them.
async fn make_pool() -> anyhow::Result<()> {
    let client = Client::try_default().await?;
    let nodes = Api::<Node>::all(client.clone());
    let node = nodes.list(&ListParams::default()).await?.items.pop().context("there is no node")?;
    let gpus = json!({GPU: GPUS.to_string()});
    let offer = Patch::Merge(json!({"status": {"capacity": gpus, "allocatable": gpus}}));
    nodes.patch_status(&node.name_any(), &PatchParams::default(), &offer).await?;
    let members = NAMES.map(|name| json!({"namespace": NAMESPACE, "selector": {"matchLabels": {"name": name}}}));
    let pool = GpuPool::new("main", serde_json::from_value(json!({"resource": GPU, "members": members}))?);
    Api::namespaced(client, "weir-system").create(&PostParams::default(), &pool).await?;
    Ok(())
}

async fn measure(subject: &Subject, trace: &Trace) -> anyhow::Result<Real> {
    let bill = async {
        let (mut seconds, mut pods) = (tokio::time::interval(Duration::from_secs(1)), 0);
        for _ in 0..SECONDS {
            seconds.tick().await;
            pods += subject.pods().await?.len();
        }
        Ok(pods as f64 / f64::from(SECONDS))
    };
    let (answers, mean_replicas) =
        tokio::try_join!(replay::send(trace, std::slice::from_ref(&subject.url), 1.0), bill)?;
    let status = subject.api::<InferenceService>().get(&subject.name).await?.status;
    let cold_start_seconds =
        status.and_then(|it| it.learned?.cold_start_seconds).context("no cold start was learned")?;
    let pairs = trace.arrivals.iter().zip(&answers);
    let on_time = pairs.filter(|(arrival, answer)| Setting::DEFAULT.is_on_time(arrival, answer.first_token)).count();
    Ok(Real { mean_replicas, on_time, cold_start_seconds })
}
