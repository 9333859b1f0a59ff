//! Twelve services in the simulator: each alone, and all on one pool of GPUs.

use std::path::Path;
use std::time::Instant;

use weir_cli::trace;
use weir_scaler::share::{self, Claim, Member};
use weir_scaler::{Activity, Pressure};
use weir_simulator::{Arrival, Contender, Setting, Sharing, Sweep, run_pool, span_seconds};

use crate::figures::median;

const SETTING: Setting = Setting::DEFAULT;
const POOLS: [u32; 4] = [33, 36, 38, 42];
const FLEX: Arrival = Arrival { seconds: 0.0, prompt_tokens: 1000, output_tokens: 200 };
/// In the second fleet, each service is this much later than the one before it.
const SHIFT_SECONDS: f64 = 777.0;

pub fn run(folder: &Path) -> anyhow::Result<()> {
    let trace = trace::read(&folder.join("fleet.csv"))?;
    let of_service = |places: &Vec<usize>| places.iter().map(|&place| trace.arrivals[place]).collect();
    let fleet: Vec<Vec<Arrival>> = trace.services.values().map(of_service).collect();
    let span = span_seconds(&trace.arrivals);
    let other = (0..).zip(&fleet).map(|(nth, trace)| reversed(trace, span, f64::from(nth) * SHIFT_SECONDS)).collect();

    let [tuned_on, held_out] =
        [fleet, other].map(|fleet| figures(&fleet.iter().map(Vec::as_slice).collect::<Vec<_>>()));
    println!("| | The fleet | Reversed and shifted |\n|---|---|---|");
    for ((name, one), (_, other)) in tuned_on.iter().zip(&held_out) {
        println!("| {name} | {one} | {other} |");
    }
    println!("\nOne division among 1,000 services takes {:.2} ms.", division_millis());
    Ok(())
}

/// Backwards in time, and turned round so that its peaks meet other peaks.
fn reversed(trace: &[Arrival], span: f64, shift: f64) -> Vec<Arrival> {
    let moved = |arrival: &Arrival| Arrival { seconds: (span - arrival.seconds + shift) % span, ..*arrival };
    let mut trace: Vec<_> = trace.iter().map(moved).collect();
    trace.sort_by(|one, other| one.seconds.total_cmp(&other.seconds));
    trace
}

fn figures(fleet: &[&[Arrival]]) -> Vec<(String, String)> {
    let percent = |share: f64| format!("{:.1}%", share * 100.0);
    let fixed = |trace: &&[Arrival]| {
        let best = weir_simulator::sweep(trace, &SETTING, &Sweep::Static.candidates(&SETTING), f64::INFINITY, false);
        best.map_or(f64::INFINITY, |best| best.outcome.mean_replicas)
    };
    let alone = fleet.iter().map(|trace| weir_simulator::run(trace, &SETTING, Contender::Weir { headroom: None }));
    let alone: Vec<_> = alone.collect();
    let mut rows = vec![
        ("GPUs in a fixed pool for each service".into(), format!("{:.0}", fleet.iter().map(fixed).sum::<f64>())),
        ("Each scaled alone: mean GPUs".into(), format!("{:.1}", alone.iter().map(|it| it.mean_replicas).sum::<f64>())),
        (
            "Each scaled alone: the worst on time".into(),
            percent(alone.iter().map(|it| it.attainment).fold(1.0, f64::min)),
        ),
    ];
    for gpus in POOLS {
        let both = [Sharing::Weir, Sharing::FirstCome].map(|sharing| run_pool(fleet, &SETTING, gpus, sharing));
        let [weir, first_come] = both.each_ref().map(|outcome| percent(1.0 - outcome.attainment()));
        let worst = percent(both[0].services.iter().map(|it| it.attainment).fold(1.0, f64::min));
        rows.push((
            format!("{gpus} GPUs: late; with first come; Weir's worst service on time"),
            format!("{weir}; {first_come}; {worst}"),
        ));
    }
    for (name, flex) in [("No flex", None), ("A flex backlog", Some(FLEX))] {
        let began = Instant::now();
        let outcome = run_pool(fleet, &Setting { flex, ..SETTING }, 64, Sharing::Weir);
        let (busy, on_time) = (percent(outcome.busy()), percent(outcome.attainment()));
        rows.push((
            format!("{name}, on 64 GPUs: mean held; busy; on time; the replay takes"),
            format!("{:.1}; {busy}; {on_time}; {:.0} s", outcome.mean_replicas(), began.elapsed().as_secs_f64()),
        ));
    }
    rows
}

/// 200 members hold 4,000 GPUs, and wish for about 5,500.
fn division_millis() -> f64 {
    let mut dice = fastrand::Rng::with_seed(1);
    let members: Vec<_> = (0..200).map(|_| Member { priority: dice.i32(0..2), guaranteed: dice.u32(0..10) }).collect();
    let claim = |index: usize| {
        let wanted = dice.u32(1..=10);
        let pressure = Pressure {
            activity: Activity::Requests,
            work: f64::from(wanted) * dice.f64(),
            deviation: dice.f64() * 2.0,
            requests_per_replica_second: dice.f64() * 4.0,
            ..Pressure::default()
        };
        Claim {
            member: index % 200,
            gpus_per_replica: 1,
            replicas: 4,
            wanted,
            pressure,
            is_borne_out: true,
            ..Claim::default()
        }
    };
    let claims: Vec<_> = (0..1000).map(claim).collect();
    median((0..99).map(|_| {
        let began = Instant::now();
        std::hint::black_box(share::allot(4000, &members, &claims));
        began.elapsed().as_secs_f64() * 1e3
    }))
}
