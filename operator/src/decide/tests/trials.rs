//! Rollouts that are judged on what their pods answer.

use serde_json::json;

use super::rollouts::{image, on_gpus};
use super::world::World;

fn busy(mut world: World, clients: u32) -> World {
    world.clients = clients;
    world.run(10);
    world
}

fn three_pods(clients: u32) -> World {
    busy(World::serving(json!({"replicas": 3})), clients)
}

#[test]
fn a_clearly_worse_revision_is_rolled_back_within_two_minutes_and_costs_no_old_pod() {
    for (new, reason) in [
        ("fails 1", "RequestsFailing"),
        ("fails 10", "RequestsFailing"),
        ("hangs", "EngineStalled"),
        ("crashes", "EngineCrashed"),
    ] {
        // Crashes alone must do, where too few requests come to tell.
        let mut world = three_pods(if new == "crashes" { 1 } else { 8 });
        world.edit(image(new));
        let generation = world.generation();
        world.run_checking(120, |world| {
            assert_eq!(world.images()[..3], ["first"; 3], "{new}");
            assert_eq!(world.shown().ends_with("RolloutFailed"), world.revisions()[0].starts_with("RolledBack"));
        });
        assert_eq!((world.pods.created, world.images().len(), world.generation()), (4, 3, generation), "{new}");
        assert_eq!(
            (world.shown(), world.condition("Stalled")),
            ("Warning RolloutFailed".into(), "RolloutFailed".into())
        );
        assert_eq!(world.status().revisions[0].reason.as_deref(), Some(reason));
        assert_eq!(world.status().history.iter().map(|it| it.rolled_back).collect::<Vec<_>>(), [false, true]);
    }
}

#[test]
fn one_that_has_taken_the_only_gpu_is_judged_against_the_past() {
    for (new, seconds) in [("fails 1", 30), ("busy", 70)] {
        let mut world = busy(on_gpus(1, 1), 4);
        world.edit(image(new));
        world.run_until(|world| world.images() == [new]);
        world.run(seconds);
        assert_eq!((world.images(), world.shown()), (vec!["first"], "Warning RolloutFailed".into()), "{new}");
    }
}

#[test]
fn a_good_one_finishes_with_much_traffic_with_little_and_with_none() {
    for (clients, seconds) in [(16, 60), (1, 90), (0, 25)] {
        let mut world = three_pods(clients);
        world.edit(image("second"));
        world.run(seconds);
        assert_eq!((world.images(), world.condition("UpToDate")), (vec!["second"; 3], "UpToDate".into()), "{clients}");
        assert_eq!((world.status().history.len(), &world.status().trial), (2, &None));
    }
}

#[test]
fn a_fault_that_both_share_is_not_held_against_it_and_one_that_it_mends_is_not_waited_on() {
    let mut world = three_pods(8);
    world.is_outage = true;
    world.edit(image("second"));
    world.run(40);
    world.is_outage = false;
    world.run(90);
    assert_eq!(world.images(), ["second"; 3]);

    let mut world = busy(World::serving(json!({"replicas": 3, "engine": {"image": "fails 1"}})), 8);
    world.edit(image("second"));
    world.run(30);
    assert_eq!(world.images(), ["second"; 3]);
}

#[test]
fn a_slower_one_is_reported_and_finishes() {
    let mut world = three_pods(8);
    world.edit(image("slow"));
    world.run(120);
    assert_eq!(world.images(), ["slow"; 3]);
    let message = world.status().history[1].message.clone().unwrap();
    assert!(message.contains("It is slower: an answer gets 10.0 tokens/s against 50.0"), "{message}");
}

#[test]
fn each_rollback_is_in_the_history_and_one_while_asleep_is_only_a_warning() {
    let mut world = busy(World::new(json!({"scaling": {"minReplicas": 0, "maxReplicas": 1, "idleTimeout": "10s"}})), 4);
    for new in ["fails 1", "first", "fails 1"] {
        world.edit(image(new));
        world.run(30);
    }
    assert_eq!(world.status().history.iter().map(|it| it.rolled_back).collect::<Vec<_>>(), [false, true, true]);
    world.clients = 0;
    world.run_until(|world| world.pods.all.is_empty());
    world.run(70);
    assert_eq!(world.shown(), "Warning RolloutFailed");
}
