//! Pins, and adapters.

use kube::ResourceExt;
use serde_json::json;

use super::world::World;
use crate::model::names::PIN_ANNOTATION;

#[test]
fn later_pods_get_the_version_that_the_first_found_until_a_restart() {
    let pin_of_newest = |world: &World| world.pods.all.last().unwrap().object.annotations()[PIN_ANNOTATION].clone();
    let mut world = World::serving(json!({}));
    assert_eq!(pin_of_newest(&world), "none");
    world.pods.all[0].find_version("abc");
    world.run(2);
    world.edit(json!({"replicas": 0}));
    world.run(10);
    world.restart_operators();
    world.edit(json!({"replicas": 1}));
    world.run(10);
    assert_eq!((world.pods.created, pin_of_newest(&world)), (2, "abc".into()));
    world.rollout_restart();
    world.run(10);
    assert_eq!((world.pods.created, pin_of_newest(&world)), (3, "none".into()));
}

#[test]
fn adapters_come_and_go_with_no_restart_and_status_shows_one_that_fails() {
    let mut world =
        World::serving(json!({"model": {"source": "hf://o/r"}, "engine": {"kind": "vllm"}, "adapters": []}));
    world.edit(
        json!({"adapters": [{"name": "good", "source": "hf://o/a"}, {"name": "bad", "source": "hf://o/broken"}]}),
    );
    world.run(10);
    let states = json!(world.status().adapters);
    assert_eq!([&states[0]["state"], &states[1]["state"], &states[1]["message"]], ["Loaded", "Failed", "It broke."]);
    assert_eq!(world.shown(), "Warning AdapterFailed");

    world.edit(json!({"adapters": null}));
    world.run(20);
    assert_eq!(
        (world.pods.created, world.shown(), world.condition("UpToDate")),
        (1, "OK Serving".into(), "UpToDate".into())
    );
    assert!(world.status().adapters.is_empty());
}
