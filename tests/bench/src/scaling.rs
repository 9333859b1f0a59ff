//! What each policy costs at the default target, in the simulator.

use std::path::Path;
use std::time::Duration;

use weir_cli::trace::{self, Trace};
use weir_simulator::{Contender, Outcome, Peer, Routing, Setting, Sweep};

use crate::traces;

const PEERS: [Peer; 4] = [Peer::Hpa, Peer::Kpa, Peer::Ray, Peer::KubeAi];
const SLOWNESS: [f64; 8] = [0.5, 0.25, 1.0, 0.1, 0.175, 0.35, 0.7, 2.0];

/// Each cost is infinite if the target was never met.
struct Row {
    fixed: f64,
    peers: [f64; 4],
    /// The 99th percentile of the cheapest of them.
    peers_tail: f64,
    tuned_peer: f64,
    untuned: Outcome,
    swept: f64,
}

pub fn run(folder: &Path) -> anyhow::Result<()> {
    let all =
        traces::ALL.iter().map(|(_, file)| trace::read(&folder.join(file))).collect::<anyhow::Result<Vec<_>>>()?;
    for seconds in [60, 10, 180] {
        let rows: Vec<_> = std::thread::scope(|scope| {
            let rows: Vec<_> = all.iter().map(|trace| scope.spawn(move || row(trace, seconds))).collect();
            rows.into_iter().map(|row| row.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
        });
        println!(
            "| Cold start {seconds} s | Static | HPA | Knative | Ray | KubeAI | Tuned peer | Weir | On time | p99 ÷ best peer's | Weir, swept |\n|{}",
            "---|".repeat(11)
        );
        let shown = |cost: f64| if cost.is_finite() { format!("{cost:.2}") } else { "–".into() };
        let tail = |row: &Row| tail_of(&row.untuned) / row.peers_tail;
        for ((name, _), row) in traces::ALL.iter().zip(&rows) {
            let Row { fixed, peers, tuned_peer, untuned, swept, .. } = row;
            let costs: Vec<_> =
                [*fixed].into_iter().chain(*peers).chain([*tuned_peer, untuned.mean_replicas]).map(shown).collect();
            println!(
                "| {name} | {} | {:.1}% | {:.2} | {} |",
                costs.join(" | "),
                untuned.attainment * 100.0,
                tail(row),
                shown(*swept)
            );
        }
        let mean = |ratio: &dyn Fn(&Row) -> f64| {
            (rows.iter().map(|row| ratio(row).ln()).sum::<f64>() / rows.len() as f64).exp()
        };
        let best = |row: &Row| row.peers.into_iter().fold(f64::INFINITY, f64::min);
        println!(
            "\nWeir ÷ the best autoscaling peer: {:.3}, with {:.2} times its p99. Swept: {:.3}. Swept ÷ the tuned peer: {:.3}.\n",
            mean(&|row| row.untuned.mean_replicas / best(row)),
            mean(&tail),
            mean(&|row| row.swept / best(row)),
            mean(&|row| row.swept / row.tuned_peer),
        );
    }
    Ok(())
}

fn tail_of(outcome: &Outcome) -> f64 {
    outcome.percentiles([0.99])[0]
}

fn row(trace: &Trace, cold_start_seconds: u64) -> Row {
    let setting =
        Setting { engine: trace.engine, cold_start: Duration::from_secs(cold_start_seconds), ..Setting::DEFAULT };
    let best = |sweep: Sweep, ceiling, thorough| {
        let best = weir_simulator::sweep(&trace.arrivals, &setting, &sweep.candidates(&setting), ceiling, thorough);
        best.map_or((ceiling, f64::NAN), |tuned| (tuned.outcome.mean_replicas, tail_of(&tuned.outcome)))
    };
    let cheapest = |sweep, ceiling, thorough| best(sweep, ceiling, thorough).0;
    let peers = PEERS.map(|peer| best(Sweep::of_peer(peer), f64::INFINITY, true));
    // Thirty-two thorough sweeps of a day's trace would take hours.
    let thorough = trace.arrivals.len() < 30_000;
    let tuned = SLOWNESS
        .into_iter()
        .flat_map(|slowness| PEERS.map(|peer| Sweep::Peer { peer, slowness, routing: Routing::Gateway }));
    Row {
        fixed: cheapest(Sweep::Static, f64::INFINITY, false),
        peers: peers.map(|(cost, _)| cost),
        peers_tail: peers.iter().min_by(|one, other| one.0.total_cmp(&other.0)).map_or(f64::NAN, |&(_, tail)| tail),
        tuned_peer: tuned.fold(f64::INFINITY, |best, sweep| cheapest(sweep, best, thorough)),
        untuned: weir_simulator::run(&trace.arrivals, &setting, Contender::Weir { headroom: None }),
        swept: cheapest(Sweep::Headroom, f64::INFINITY, thorough),
    }
}
