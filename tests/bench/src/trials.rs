//! The judge of rollouts, on simulated failures.

use weir_simulator::Trial;

use crate::figures::percentile;

const RUNS: u64 = 1000;

pub fn run() {
    // The test has the first thousand seeds.
    let wronged = (RUNS..101 * RUNS).filter(|&seed| Trial::of_equals(seed).run(seed).is_rolled_back).count();
    println!("Of {} equally good revisions, {wronged} were rolled back.\n", 100 * RUNS);

    println!(
        "| It fails | Requests/s | Caught | Its requests until then: median | 95th percentile | Seconds: median |"
    );
    println!("|---|---|---|---|---|---|");
    for percent in [5, 20, 100] {
        for requests_per_second in [2.0, 20.0, 200.0] {
            let new_failures = f64::from(percent) / 100.0;
            let trial = Trial {
                requests_per_second,
                old_pods: 3,
                new_failures,
                old_failures: 0.001,
                bursts: 0.0,
                is_canary: false,
            };
            let caught: Vec<_> = (0..RUNS).map(|seed| trial.run(seed)).filter(|end| end.is_rolled_back).collect();
            let requests = |rank| percentile(caught.iter().map(|end| end.requests.into()), rank);
            let seconds = percentile(caught.iter().map(|end| end.seconds as f64), 50);
            let share = caught.len() as f64 * 100.0 / RUNS as f64;
            println!(
                "| {percent}% | {requests_per_second} | {share:.1}% | {} | {} | {seconds} |",
                requests(50),
                requests(95)
            );
        }
    }
}
