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

#[test]
fn an_adapter_for_a_new_model_never_reaches_the_pods_of_the_old_one() {
    let version = |number| json!({"model": {"source": format!("hf://o/{number}")}, "adapters": [{"name": "a", "source": format!("hf://a/{number}")}]});
    let mut fields = version(1);
    fields["adapters"] = json!([]);
    fields["engine"] = json!({"kind": "vllm"});
    fields["rollout"] = json!({"canary": {"promote": "Manual"}});
    let mut world = World::serving(fields);
    world.edit(version(1));
    world.run(5);
    world.edit(version(2));
    world.edit(json!({"queue": {"maxLength": 3}}));
    world.run(20);
    let settings: Vec<_> = world.endpoints().map(|pod| pod.settings().unwrap()).collect();
    let shown: Vec<_> = settings.iter().map(|it| (it.adapters[0].source.as_str(), it.max_queue)).collect();
    assert_eq!(shown, [("hf://a/1", 3), ("hf://a/2", 3)]);

    // A further old pod is born with no adapter.
    world.restart_operators();
    world.edit(json!({"replicas": 2}));
    world.run(20);
    let sources: Vec<_> =
        world.endpoints().flat_map(|pod| pod.settings().unwrap().adapters).map(|it| it.source).collect();
    assert_eq!(sources, ["hf://a/1", "hf://a/2", "hf://a/1"]);
}
