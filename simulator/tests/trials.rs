//! How often the judge of a rollout is wrong.

use weir_simulator::Trial;

#[test]
fn of_a_thousand_equally_good_revisions_at_most_one_is_rolled_back() {
    let wronged: Vec<_> = (0..1000).filter(|&seed| Trial::of_equals(seed).run(seed).is_rolled_back).collect();
    assert!(wronged.len() <= 1, "{:?}", wronged.into_iter().map(Trial::of_equals).collect::<Vec<_>>());
}

#[test]
fn one_that_fails_a_tenth_or_more_is_caught_within_two_minutes() {
    for new_failures in [0.1, 0.2, 1.0] {
        let trial = Trial {
            requests_per_second: 20.0,
            old_pods: 3,
            new_failures,
            old_failures: 0.0,
            bursts: 0.0,
            is_canary: false,
        };
        for end in (0..200).map(|seed| trial.run(seed)) {
            assert!(end.is_rolled_back && end.seconds < 120, "{new_failures}: {end:?}");
        }
    }
}
