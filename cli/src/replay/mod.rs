//! `kubectl weir replay`.

mod args;
mod page;
mod report;

use anyhow::Context;
use clap::ValueEnum;
use weir_simulator::{Arrival, Contender, Peer, Setting, Sweep, Tuned};

use crate::trace;
pub use args::Args;
use args::PolicyName;
use report::Replayed;

/// Returns what to print.
pub fn run(args: &Args) -> anyhow::Result<String> {
    let trace = trace::read(&args.trace)?;
    let setting = args.setting(trace.engine)?;
    let arrivals = &trace.arrivals;
    let results = std::thread::scope(|scope| {
        let policies = args.policies();
        let runs: Vec<_> =
            policies.iter().map(|&policy| scope.spawn(move || replay(args, arrivals, &setting, policy))).collect();
        runs.into_iter()
            .map(|run| run.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect::<Vec<_>>()
    });
    let summary = report::summary(arrivals, &setting);
    if let Some(path) = &args.html {
        let title = args.trace.file_name().unwrap_or_default().to_string_lossy();
        std::fs::write(path, page::render(&title, &summary, arrivals, &setting, &results)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(if args.json {
        report::json(&setting, &results)
    } else {
        format!("{summary}\n\n{}", report::table(&setting, &results))
    })
}

fn replay(args: &Args, trace: &[Arrival], setting: &Setting, policy: PolicyName) -> Replayed {
    let of_peer = |peer| {
        let sweep = Sweep::of_peer(peer);
        args.peer_target.map_or_else(|| sweep.candidates(setting), |target| vec![Contender::of_peer(peer, target)])
    };
    let candidates = match policy {
        PolicyName::Weir | PolicyName::All => vec![Contender::Weir { headroom: None }],
        PolicyName::Static => args
            .replicas
            .map_or_else(|| Sweep::Static.candidates(setting), |replicas| vec![Contender::Static { replicas }]),
        PolicyName::Hpa => of_peer(Peer::Hpa),
        PolicyName::Kpa => of_peer(Peer::Kpa),
        PolicyName::Ray => of_peer(Peer::Ray),
        PolicyName::Kubeai => of_peer(Peer::KubeAi),
    };
    let swept = (candidates.len() > 1).then(|| {
        weir_simulator::sweep(
            trace,
            setting,
            &candidates,
            f64::INFINITY,
            args.thorough || trace.len() <= args::THOROUGH_REQUESTS,
        )
    });
    // If none meets the target, the most generous shows how near it comes.
    let Tuned { contender, outcome } = swept.flatten().unwrap_or_else(|| {
        let contender = candidates[candidates.len() - 1];
        Tuned { contender, outcome: weir_simulator::run(trace, setting, contender) }
    });
    Replayed {
        name: policy.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default(),
        contender,
        outcome,
    }
}
