//! Who gets the GPUs of a pool that has too few.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use weir_scaler::share::{Claim, Member, Shortfall, allot};
use weir_scaler::{Activity, Pressure};

/// A service of this member, with requests that come to `work` replicas.
fn claim(member: usize, replicas: u32, wanted: u32, work: f64) -> Claim {
    let pressure = Pressure {
        activity: Activity::Requests,
        work,
        deviation: 1.0,
        requests_per_replica_second: 1.0,
        cold_start_seconds: 60.0,
        ..Pressure::default()
    };
    Claim { member, gpus_per_replica: 1, replicas, wanted, pressure, is_borne_out: true, ..Claim::default() }
}

fn overloaded(member: usize, replicas: u32) -> Claim {
    claim(member, replicas, 20, 20.0)
}

fn counts(gpus: u32, members: &[Member], claims: &[Claim]) -> Vec<u32> {
    allot(gpus, members, claims).iter().map(|allotment| allotment.replicas).collect()
}

#[test]
fn guarantees_come_first_and_then_priority_and_an_unused_guarantee_is_lent() {
    let members = [Member { priority: 0, guaranteed: 2 }, Member { priority: 1, guaranteed: 0 }, Member::default()];
    let claims = [overloaded(0, 0), overloaded(1, 0), overloaded(2, 6)];
    assert_eq!(counts(6, &members, &claims), [2, 4, 0]);
    assert_eq!(allot(6, &members, &claims)[2].shortfall, Some(Shortfall::Priority));
    assert_eq!(allot(2, &members, &claims)[1].shortfall, Some(Shortfall::Guarantees));
    assert_eq!(counts(6, &members, &[claim(0, 0, 0, 0.0), claim(1, 0, 1, 0.5), overloaded(2, 6)]), [0, 1, 5]);
}

#[test]
fn overloaded_members_get_equal_gpus_however_they_split_size_or_overstate_their_services() {
    assert_eq!(counts(4, &[], &[overloaded(0, 4), overloaded(1, 0)]), [2, 2]);
    assert_eq!(counts(8, &[], &[claim(0, 8, 9999, 9999.0), overloaded(1, 0)]), [4, 4]);
    assert_eq!(counts(8, &[], &[overloaded(0, 4), overloaded(0, 4), overloaded(1, 0)]), [2, 2, 4]);
    assert_eq!(counts(16, &[], &[Claim { gpus_per_replica: 4, ..overloaded(0, 4) }, overloaded(1, 0)]), [2, 8]);
    // The odd one stays where it is.
    assert_eq!([3, 2].map(|held| counts(5, &[], &[overloaded(0, held), overloaded(1, 5 - held)])), [[3, 2], [2, 3]]);
}

#[test]
fn many_small_services_keep_no_other_member_out_and_a_rollouts_extra_pod_is_its_own_members() {
    let mut claims = vec![claim(0, 1, 1, 0.1); 4];
    claims.push(overloaded(1, 0));
    assert_eq!(counts(4, &[], &claims), [1, 1, 0, 0, 2]);
    let rolling = |replicas| Claim { extra_gpus: 1, ..overloaded(0, replicas) };
    assert_eq!(counts(6, &[], &[rolling(3), overloaded(1, 2)]), [2, 3]);
    assert_eq!(counts(3, &[], &[rolling(1), overloaded(1, 2)]), [1, 1]);
}

#[test]
fn a_claim_that_no_gateway_bears_out_takes_only_an_equal_share_and_what_nobody_wants() {
    let unproven = Claim { is_borne_out: false, ..overloaded(0, 8) };
    let modest = claim(1, 0, 4, 1.0);
    assert_eq!(counts(8, &[], &[overloaded(0, 8), modest]), [7, 1]);
    assert_eq!(counts(8, &[], &[unproven, modest]), [4, 4]);
    assert_eq!(allot(8, &[], &[unproven, modest])[0].shortfall, Some(Shortfall::NotBorneOut));
    assert_eq!(counts(8, &[], &[unproven, claim(1, 0, 1, 0.5)]), [7, 1]);
}

#[test]
fn headroom_moves_for_a_clear_gain_that_pays_for_its_start_and_not_back() {
    let rival = |requests_per_replica_second, cold_start_seconds| {
        let claim = claim(1, 2, 3, 1.5);
        Claim { pressure: Pressure { requests_per_replica_second, cold_start_seconds, ..claim.pressure }, ..claim }
    };
    let holder = claim(0, 3, 3, 1.5);
    assert_eq!(counts(5, &[], &[holder, rival(1.5, 60.0)]), [3, 2]);
    assert_eq!(counts(5, &[], &[holder, rival(2.5, 60.0)]), [2, 3]);
    assert_eq!(counts(5, &[], &[holder, rival(2.5, 600.0)]), [3, 2]);
    assert_eq!(counts(5, &[], &[Claim { replicas: 2, ..holder }, Claim { replicas: 3, ..rival(0.7, 60.0) }]), [2, 3]);
    let just_started = Claim { pressure: Pressure { risen_to: 3, ..holder.pressure }, ..holder };
    assert_eq!(counts(5, &[], &[just_started, rival(2.5, 60.0)]), [3, 2]);
}

#[test]
fn a_replica_waits_for_the_gpu_of_the_pod_that_drains() {
    let may_run = |claims: &[Claim]| allot(4, &[], claims).iter().map(|it| it.may_run).collect::<Vec<_>>();
    assert_eq!(may_run(&[overloaded(0, 4), overloaded(1, 0)]), [2, 0]);
    assert_eq!(may_run(&[Claim { leaving_gpus: 1, ..overloaded(0, 2) }, overloaded(1, 0)]), [2, 1]);
    assert_eq!(may_run(&[overloaded(0, 2), overloaded(1, 1)]), [2, 2]);
}

#[test]
fn a_request_wakes_a_service_at_anothers_cost_and_a_flex_request_does_not() {
    let waking = |activity| {
        let claim = claim(1, 0, 1, 0.0);
        Claim { pressure: Pressure { activity, ..claim.pressure }, ..claim }
    };
    let members = [Member::default(), Member { priority: 9, guaranteed: 4 }];
    assert_eq!(counts(4, &[], &[overloaded(0, 4), waking(Activity::Requests)]), [3, 1]);
    assert_eq!(counts(4, &members, &[claim(0, 4, 4, 0.1), waking(Activity::OnlyFlex)]), [4, 0]);
    assert_eq!(counts(4, &members, &[claim(0, 3, 3, 0.1), waking(Activity::OnlyFlex)]), [3, 1]);
}

#[test]
fn a_replica_that_cannot_fit_takes_nothing_from_others() {
    let allotments = allot(4, &[], &[Claim { gpus_per_replica: 8, ..overloaded(0, 0) }, overloaded(1, 4)]);
    assert_eq!((allotments[0].shortfall, allotments[1].replicas), (Some(Shortfall::TooLarge), 4));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_gpu_is_given_twice_or_left_over_and_an_answer_that_is_followed_stands(
        gpus in 0..40_u32,
        members in prop::array::uniform3((0..2_i32, 0..6_u32)),
        services in prop::collection::vec((0..3_usize, 0..8_u32, 0..12_u32, 0.0..10.0, any::<bool>()), 1..8),
        gpus_per_replica in 1..3_u32,
    ) {
        let members = members.map(|(priority, guaranteed)| Member { priority, guaranteed });
        let mut claims: Vec<_> = services
            .into_iter()
            .map(|(member, replicas, wanted, work, is_borne_out)| Claim { gpus_per_replica, is_borne_out, ..claim(member, replicas, wanted, work) })
            .collect();
        let first = counts(gpus, &members, &claims);
        let wanted: u32 = claims.iter().map(|claim| claim.wanted).sum();
        prop_assert_eq!(first.iter().sum::<u32>(), wanted.min(gpus / gpus_per_replica));
        for (claim, &replicas) in claims.iter_mut().zip(&first) {
            prop_assert!(replicas <= claim.wanted);
            claim.replicas = replicas;
        }
        prop_assert_eq!(counts(gpus, &members, &claims), first);
    }
}
