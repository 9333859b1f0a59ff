//! Who sets the count, and what it does while pods or writes fail.

use serde_json::{Value, json};

use super::world::{Call, World};

/// Three replicas of eight slots, all busy, with their rates learned.
fn busy() -> World {
    let mut world =
        World::serving(json!({"engine": {"slots": 8}, "scaling": {"maxReplicas": 3, "scaleDownDelay": "5s"}}));
    // Two replicas would keep 24 clients on time, so it takes more to bring the third.
    world.clients = 40;
    world.run(20);
    world.clients = 24;
    world.run(180);
    assert_eq!((world.count(), world.status().ready_replicas), (3, Some(3)));
    assert!(decode_rate(&world).is_some());
    world
}

fn decode_rate(world: &World) -> Option<f64> {
    world.status().learned.as_ref()?.decode_tokens_per_second
}

#[test]
fn a_busy_service_keeps_its_count_its_slots_and_its_rates_while_new_pods_cannot_start() {
    for engine in [json!({"image": "broken"}), json!({"image": "broken", "slots": 1})] {
        let mut world = busy();
        let before = world.status().learned.clone().unwrap();
        world.edit(json!({"engine": engine}));
        world.run_checking(300, |world| assert_eq!(world.count(), 3));
        world.restart_operators();
        world.run_checking(100, |world| assert_eq!(world.count(), 3));

        let status = world.status();
        assert_eq!(world.shown(), "Warning ImagePullFailed");
        assert_eq!(world.revisions(), ["Starting 0", "Serving 3"]);
        assert_eq!((status.revisions[1].slots, status.load.as_ref().unwrap().slots), (Some(8), 24));
        assert_eq!(status.learned.as_ref().unwrap().fingerprint, before.fingerprint);
        assert!((decode_rate(&world).unwrap() / before.decode_tokens_per_second.unwrap() - 1.0).abs() < 0.05);
    }
}

#[test]
fn a_new_revision_starts_from_the_rates_of_the_last_and_then_learns_its_own() {
    let mut world = busy();
    let fast = decode_rate(&world).unwrap();
    world.edit(json!({"engine": {"image": "slow"}}));
    world.run_until(|world| world.revisions() == ["Starting 0", "Serving 3"]);
    assert!(world.status().revisions[0].decode_tokens_per_second.unwrap() > fast * 0.9);
    world.run_checking(200, |world| {
        assert_eq!(world.count(), 3);
        // The old pods' rates are not mixed with the new ones'.
        let old = world.snapshot(0).status.revisions.get(1);
        assert!(old.is_none_or(|old| old.decode_tokens_per_second.unwrap() > fast * 0.9));
    });
    let slow = world.snapshot(0).status.revisions[0].decode_tokens_per_second.unwrap();
    assert!((0.15..0.25).contains(&(slow / fast)), "{slow} after {fast}");
}

#[test]
fn a_service_whose_pods_cannot_start_sleeps_after_its_idle_timeout_and_still_says_why() {
    let scaling = json!({"minReplicas": 0, "maxReplicas": 2, "idleTimeout": "30s"});
    let mut world = World::new(json!({"engine": {"image": "broken"}, "scaling": scaling}));
    world.run(25);
    assert_eq!((world.count(), world.shown()), (1, "Critical ImagePullFailed".into()));
    world.run(20);
    world.restart_operators();
    world.run(20);
    assert_eq!((world.count(), world.pods.all.len(), world.shown()), (0, 0, "Warning ScaledToZero".into()));
    assert!(world.status().message.as_ref().unwrap().contains("Cannot pull broken"));

    world.edit(json!({"engine": {"image": "mended"}}));
    world.run(5);
    assert_eq!(world.shown(), "OK ScaledToZero");
    world.clients = 1;
    world.run(10);
    assert_eq!((world.count(), world.shown()), (1, "OK Serving".into()));
}

#[test]
fn while_the_count_cannot_be_written_status_goes_on_and_names_the_failure() {
    let mut world = World::serving(json!({}));
    world.failing = vec![Call::Count];
    world.edit(json!({"replicas": 3}));
    world.run(3);
    assert_eq!((world.shown(), world.status().desired_replicas), ("Warning ApplyFailed".into(), Some(1)));
    assert_eq!(world.status().message.as_deref(), Some("Cannot write the Count: 500"));
    assert_eq!(world.status().observed_generation, Some(2));
    world.clients = 40;
    world.run(2);
    assert_eq!(world.shown(), "Critical Overloaded");

    world.clients = 0;
    world.failing.clear();
    world.run(20);
    assert_eq!((world.count(), world.shown(), world.status().decisions.len()), (3, "OK Serving".into(), 1));
}

#[test]
fn while_a_write_hangs_status_goes_on() {
    let mut world = World::serving(json!({}));
    world.writes_hang = true;
    world.edit(json!({"replicas": 3}));
    world.clients = 40;
    world.run(3);
    assert_eq!((world.shown(), world.condition("Reconciling")), ("Critical Overloaded".into(), "RollingOut".into()));
}

#[test]
fn between_every_pair_of_modes_one_writer_remains_and_the_count_holds() {
    for cache_lag in [0, 2] {
        let mut world = busy();
        world.cache_lag = cache_lag;
        for mode in ["HPA", "Manual", "Auto", "Manual", "HPA", "Auto"] {
            world.edit(json!({"scaling": {"mode": mode}}));
            world.run_checking(12, |world| {
                assert_eq!(world.count(), 3, "{mode}");
                assert!(mode != "HPA" || world.objects.hpa.is_none() || world.object["spec"]["replicas"] == 3);
            });
            assert_eq!(world.objects.hpa.is_some(), mode == "HPA");
            if mode == "Auto" {
                // As a manifest that still says 1 would.
                world.edit(json!({"replicas": 1}));
                world.run(6);
            }
        }
    }
}

#[test]
fn a_service_stays_in_auto_until_its_count_has_been_handed_over() {
    let mut world = busy();
    world.failing = vec![Call::HandOver];
    world.edit(json!({"scaling": {"mode": "HPA"}}));
    world.run_checking(30, |world| assert!(world.count() == 3 && world.objects.hpa.is_none()));
    assert_eq!((world.shown(), world.condition("ScalingActive")), ("Warning ApplyFailed".into(), "Auto".into()));
    world.failing.clear();
    world.run(6);
    assert_eq!((&world.object["spec"]["replicas"], world.objects.hpa.is_some()), (&Value::from(3), true));
}

#[test]
fn the_least_busy_pods_go_first() {
    let mut world = World::serving(json!({"replicas": 3}));
    world.clients = 2;
    world.run(2);
    world.edit(json!({"replicas": 1}));
    world.run(10);
    assert_eq!(world.pods.all.iter().map(|pod| pod.kept.name.as_str()).collect::<Vec<_>>(), ["chat-001"]);
}

#[test]
fn a_new_leader_keeps_the_count_the_decisions_and_the_pods() {
    let mut world = busy();
    let (decisions, events, pods) = (world.status().decisions.clone(), world.events.len(), world.pods.created);
    world.leader = Some(1);
    world.run(30);
    world.restart_operators();
    world.run(30);
    assert_eq!((&world.status().decisions, world.events.len(), world.pods.created), (&decisions, events, pods));
}

#[test]
fn a_schedule_raises_the_count_while_it_lasts_and_a_wrong_one_is_named() {
    // The world's clock starts at 17:46:40 UTC.
    let schedule = json!({"cron": "50 2 * * *", "timeZone": "Asia/Tokyo", "duration": "2m", "minReplicas": 3});
    let mut world =
        World::serving(json!({"scaling": {"maxReplicas": 4, "scaleDownDelay": "5s", "schedules": [schedule]}}));
    let counts = [175, 10, 110, 20].map(|seconds| {
        world.run(seconds);
        world.count()
    });
    assert_eq!(counts, [1, 3, 3, 1]);
    assert!(json!(world.status().decisions).to_string().contains("A schedule asks for at least 3."));
    world.edit(json!({"scaling": {"schedules": [{"cron": "0 25 * * *", "duration": "2m", "minReplicas": 3}]}}));
    world.run(3);
    assert_eq!(world.condition("ScalingActive"), "InvalidSchedule");
}
