//! When status is written, and what it and the snapshot say.

use serde_json::json;

use super::world::{Call, World};
use crate::model::snapshot::Metric;

#[test]
fn a_service_at_rest_causes_no_write_and_steady_load_at_most_one_in_ten_seconds() {
    let mut world = World::serving(json!({"apiKeySecret": "keys", "scaling": {"maxReplicas": 1}}));
    world.calls.clear();
    world.clients = 2;
    world.run(100);
    assert!((1..=10).contains(&world.calls.len()) && world.calls.iter().all(|&call| call == Call::Status));
    world.clients = 0;
    world.run(120);
    world.calls.clear();
    world.run(3600);
    assert_eq!(world.calls, []);
}

#[test]
fn a_word_that_this_release_does_not_know_is_rewritten_and_stops_nothing() {
    let pods = json!([{"name": "x", "reason": "y", "ready": true, "health": "Degraded"}]);
    for foreign in [
        json!({"pods": pods}),
        json!({"health": "Degraded"}),
        json!({"revisions": [{"name": "r", "state": "Degraded"}]}),
    ] {
        for restarts in [false, true] {
            let mut world = World::serving(json!({}));
            world.patch_status(foreign.clone());
            if restarts {
                world.restart_operators();
            }
            world.run(12);
            assert!(!world.object.to_string().contains("Degraded"), "{foreign}");
            world.edit(json!({"replicas": 2}));
            world.run(10);
            assert_eq!(world.status().ready_replicas, Some(2));
        }
    }
}

#[test]
fn a_spec_that_cannot_be_read_leaves_the_pods_and_what_was_learned() {
    let mut world = World::serving(json!({}));
    world.clients = 3;
    world.run(30);
    world.clients = 0;
    world.run(30);
    let learned = world.status().learned.clone();
    world.edit(json!({"engine": {"resources": {"limits": {"cpu": {"cores": 1}}}}}));
    world.restart_operators();
    world.run(5);
    assert_eq!((world.shown(), &world.status().learned), ("Critical InvalidSpec".into(), &learned));
    world.edit(json!({"engine": {"resources": null}}));
    world.run(5);
    assert_eq!((world.shown(), world.pods.created), ("OK Serving".into(), 1));
}

#[test]
fn no_status_of_a_new_generation_says_that_it_is_done_or_has_the_fault_of_the_last() {
    let mut world = World::serving(json!({}));
    world.failing = vec![Call::Children];
    world.edit(json!({"engine": {"image": "second"}}));
    world.run_checking(20, |world| {
        assert!(world.status().observed_generation == Some(1) || world.condition("UpToDate") == "RolloutFailed")
    });
    assert_eq!(world.shown(), "Warning ApplyFailed");
    assert_eq!(world.snapshot(1).status.reason.as_deref(), Some("ApplyFailed"), "a follower tells the same");

    world.failing.clear();
    world.edit(json!({"engine": {"image": "third"}}));
    world.run_checking(20, |world| {
        if world.status().observed_generation == Some(3) {
            assert_eq!(world.shown(), "OK Serving");
            assert!(
                world.condition("Reconciling") == "RollingOut" || world.endpoints().all(|pod| pod.image() == "third")
            );
        }
    });
    assert_eq!((world.condition("UpToDate"), world.condition("Reconciling")), ("UpToDate".into(), "absent".into()));
}

#[test]
fn a_change_of_count_is_in_status_once_though_status_fails_for_a_while() {
    let mut world = World::serving(json!({}));
    world.failing = vec![Call::Status];
    for replicas in [2, 3] {
        world.edit(json!({"replicas": replicas}));
        world.run(10);
    }
    world.failing.clear();
    world.run(30);
    assert_eq!(world.status().decisions.iter().map(|it| (it.from, it.to)).collect::<Vec<_>>(), [(1, 2), (2, 3)]);
}

#[test]
fn a_silent_pod_makes_values_absent_and_lets_only_a_higher_count_through() {
    let mut world = World::serving(json!({"replicas": 2}));
    world.clients = 11;
    world.run(2);
    let snapshot = world.snapshot(1);
    assert_eq!([Metric::QueueDepth, Metric::InFlight].map(|it| snapshot.service.value(it)), [Some(3.0), Some(11.0)]);
    assert_eq!(snapshot.pods[1].value(Metric::InFlight), Some(5.5), "a pod has its share of the gateway's queue");

    world.clients = 0;
    world.run(600);
    world.silent_pods = 1;
    world.run(6);
    assert_eq!((world.snapshot(1).service.values, world.snapshot(1).pods[0].values), ([None; 6], [None; 6]));
    world.clients = 200;
    world.run(10);
    let values = world.snapshot(1).service.values;
    assert!(values[..5] == [None; 5] && values[Metric::DesiredReplicas as usize] > Some(2.0), "{values:?}");
}

#[test]
fn a_word_that_is_written_just_after_our_own_status_is_rewritten_too() {
    let mut world = World::serving(json!({}));
    world.edit(json!({"scaling": {"maxReplicas": 1}}));
    world.run_until(|world| world.status().observed_generation == Some(2));
    world.patch_status(json!({"health": "Degraded"}));
    world.run(8);
    assert_eq!(world.shown(), "OK Serving");
}
