//! Made-up loads in the simulator, beside the cheapest fixed count that keeps the target.

use std::f64::consts::TAU;

use weir_simulator::{Arrival, Contender, Setting, Sweep};

const SETTING: Setting = Setting::DEFAULT;
const HOUR: f64 = 3600.0;
/// No load is higher, in requests a second.
const MOST_RATE: f64 = 30.0;
const SEED: u64 = 2027;

/// A name, its hours, and the requests a second at each time.
type Load = (&'static str, f64, fn(f64) -> f64);

const LOADS: [Load; 9] = [
    ("Steady, 1 a second", 4.0, |_| 1.0),
    ("Steady, 3", 4.0, |_| 3.0),
    ("Steady, 9", 4.0, |_| 9.0),
    ("5 minutes at 8, and 5 at 1", 2.0, |time| if time % 600.0 < 300.0 { 8.0 } else { 1.0 }),
    ("10 s at 30 every 15 minutes", 4.0, |time| if time % 900.0 > 890.0 { 30.0 } else { 1.0 }),
    ("10 minutes at 8 every hour", 8.0, |time| if time % HOUR > 3000.0 { 8.0 } else { 0.7 }),
    ("A sawtooth of 7 minutes, to 12 (held out)", 3.0, |time| time % 420.0 / 35.0),
    ("A wave of 100 minutes, to 10 (held out)", 10.0, |time| 5.5 + 4.5 * (time / 6000.0 * TAU).sin()),
    ("An hour at 6 each day (held out)", 120.0, |time| if (time / HOUR % 24.0).floor() == 9.0 { 6.0 } else { 0.3 }),
];

pub fn run() {
    println!(
        "| Requests a second | Hours | Fixed | Weir | Weir ÷ fixed | On time | Changes an hour |\n|{}",
        "---|".repeat(7)
    );
    for (name, hours, rate) in LOADS {
        let trace = trace(hours, rate);
        let weir = weir_simulator::run(&trace, &SETTING, Contender::Weir { headroom: None });
        let fixed = weir_simulator::sweep(&trace, &SETTING, &Sweep::Static.candidates(&SETTING), f64::INFINITY, false);
        let fixed = fixed.map_or(f64::INFINITY, |best| best.outcome.mean_replicas);
        let scored = &weir.counts[SETTING.warm_up.as_secs() as usize..];
        let changes = scored.windows(2).filter(|pair| pair[0] != pair[1]).count();
        println!(
            "| {name} | {hours} | {fixed:.0} | {:.2} | {:.2} | {:.1}% | {:.1} |",
            weir.mean_replicas,
            weir.mean_replicas / fixed,
            weir.attainment * 100.0,
            changes as f64 * HOUR / scored.len() as f64,
        );
    }
}

/// Poisson arrivals, with log-normal sizes of about 800 tokens in and 180 out.
fn trace(hours: f64, rate: fn(f64) -> f64) -> Vec<Arrival> {
    let mut dice = fastrand::Rng::with_seed(SEED);
    let mut trace = Vec::new();
    let mut seconds = 0.0;
    while seconds < hours * HOUR {
        if dice.f64() < rate(seconds) / MOST_RATE {
            let [prompt_tokens, output_tokens] = [6.5, 5.0].map(|mean: f64| {
                let normal = (-2.0 * (1.0 - dice.f64()).ln()).sqrt() * (TAU * dice.f64()).cos();
                (mean + 0.6 * normal).exp().ceil() as u32
            });
            trace.push(Arrival { seconds, prompt_tokens, output_tokens });
        }
        seconds -= (1.0 - dice.f64()).ln() / MOST_RATE;
    }
    trace
}
