//! The disk that a downloaded model takes on its node.

use serde_json::{Value, json};
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;

use super::world::World;
use crate::model::ending::Ending;

fn with_large_model(fields: Value) -> World {
    let mut world = World::new(fields);
    world.model_bytes = Some(15_200_000_000);
    world.run(30);
    world.model_bytes = None;
    world
}

fn requested(world: &World) -> Value {
    let pod = json!(world.deployment)["spec"]["template"]["spec"].take();
    pod["initContainers"][2]["resources"]["requests"]["ephemeral-storage"].clone()
}

#[test]
fn the_size_restarts_nothing_and_later_pods_of_that_model_request_it() {
    let mut world = with_large_model(json!({}));
    let settled = world.condition("UpToDate");
    assert_eq!((requested(&world), world.pods.created), (Value::Null, 1));
    assert_eq!(settled, World::serving(json!({})).condition("UpToDate"));

    world.restart_operators();
    world.edit(json!({"engine": {"image": "second"}}));
    world.run(30);
    assert_eq!((requested(&world), world.pods.created, world.condition("UpToDate")), (json!("15Gi"), 2, settled));

    world.edit(json!({"model": {"source": "hf://o/r/other.gguf"}}));
    world.run(30);
    assert_eq!(requested(&world), Value::Null);
}

#[test]
fn an_eviction_for_a_full_disk_replaces_the_pods_once_unless_the_spec_sees_to_the_disk() {
    let own = json!({"engine": {"resources": {"requests": {"ephemeral-storage": "1Gi"}}}});
    for (fields, resource, expected) in [
        (json!({}), "ephemeral-storage", (json!("15Gi"), 2)),
        (json!({}), "memory", (Value::Null, 1)),
        (own, "ephemeral-storage", (Value::Null, 1)),
        (json!({"model": {"cacheClaim": "models"}}), "ephemeral-storage", (Value::Null, 1)),
    ] {
        let mut world = with_large_model(fields);
        let cause = Failure::new(Reason::Evicted, format!("The node was low on resource: {resource}."));
        world.objects.ending = Some(Ending { at: world.time(), cause }.into());
        world.run_checking(100, |world| assert!(world.endpoints().count() > 0));
        assert_eq!((requested(&world), world.pods.created), expected, "{resource}");
    }
}

#[test]
fn an_edit_of_the_model_that_is_undone_leaves_the_serving_pod_alone() {
    let mut world = with_large_model(json!({}));
    world.edit(json!({"engine": {"image": "second"}}));
    world.run(30);
    let serving = world.pods.all[0].kept.name.clone();
    world.model_bytes = Some(30_000_000_000);
    world.edit(json!({"model": {"source": "hf://o/r/other.gguf"}}));
    world.run_until(|world| json!(world.deployment)["metadata"].to_string().contains("30000000000"));
    world.edit(json!({"model": {"source": "hf://o/r/m.gguf"}}));
    world.run(30);
    let pods: Vec<_> = world.pods.all.iter().map(|pod| &pod.kept.name).collect();
    assert_eq!((requested(&world), pods), (json!("15Gi"), vec![&serving]));
}
