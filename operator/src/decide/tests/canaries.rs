//! `rollout.canary`.

use serde_json::{Value, json};

use super::rollouts::{image, on_gpus};
use super::world::World;

/// A 20% canary of ten replicas, whose pods are ready.
fn canary(promotion: Value) -> World {
    let mut world = World::serving(json!({"replicas": 10, "rollout": {"canary": {"percent": 20}}}));
    world.clients = 20;
    world.edit(json!({"rollout": {"canary": promotion}, "engine": {"image": "second"}}));
    world.run(20);
    world
}

/// How many serve of the image "first", and of any other.
fn sides(world: &World) -> [usize; 2] {
    [true, false].map(|is_old| world.images().into_iter().filter(|&image| (image == "first") == is_old).count())
}

fn percent(world: &World) -> Option<i32> {
    world.status().trial.as_ref()?.canary_percent
}

#[test]
fn it_is_promoted_after_its_time_whoever_leads() {
    let mut world = canary(json!({"duration": "3m"}));
    for leader in [1, 0, 1] {
        world.restart_operators();
        world.leader = Some(leader);
        world.run_checking(50, |world| assert_eq!((sides(world), percent(world)), ([8, 2], Some(20))));
    }
    assert_eq!(world.revisions(), ["Canary 2", "Serving 8"]);
    world.run_checking(90, |world| assert!(world.endpoints().count() >= 10));
    assert_eq!((sides(&world), world.condition("UpToDate")), ([0, 10], "UpToDate".into()));
}

#[test]
fn a_manual_one_waits_and_a_promotion_does_not_carry_over_to_the_next_edit() {
    let mut world = canary(json!({"duration": "1s", "promote": "Manual"}));
    world.run(700);
    assert_eq!(sides(&world), [8, 2]);
    world.promote();
    world.run(40);
    assert_eq!((sides(&world), percent(&world)), ([0, 10], None));
    world.edit(image("first"));
    world.run(100);
    assert_eq!((sides(&world), percent(&world)), ([2, 8], Some(20)));
}

#[test]
fn its_sides_follow_an_edit_of_its_share_and_of_the_count() {
    let mut world = canary(json!({"promote": "Manual"}));
    for (edit, expected) in [
        (json!({"rollout": {"canary": {"percent": 50}}}), [5, 5]),
        (json!({"rollout": {"canary": {"percent": 10}}}), [9, 1]),
        (json!({"replicas": 20}), [18, 2]),
        (json!({"replicas": 1}), [1, 1]),
        (json!({"rollout": null}), [0, 1]),
    ] {
        world.edit(edit.clone());
        world.run(40);
        assert_eq!(sides(&world), expected, "{edit}");
    }
}

#[test]
fn a_later_edit_is_a_new_canary_against_the_last_good_revision() {
    let mut world = canary(json!({"promote": "Manual"}));
    world.edit(image("third"));
    world.run_checking(40, |world| assert!(sides(world)[0] >= 8));
    assert_eq!(world.images().into_iter().filter(|&image| image != "first").collect::<Vec<_>>(), ["third"; 2]);
    world.edit(image("fails 1"));
    world.run(60);
    assert_eq!((sides(&world), world.shown()), ([10, 0], "Warning RolloutFailed".into()));
}

#[test]
fn only_a_canary_that_misses_a_target_that_the_old_pods_keep_is_rolled_back() {
    // Here each pod gets as many requests, which floods a canary of 5%.
    for (old, target, percent, is_kept) in [
        ("first", "500ms", 25, false),
        ("first", "500ms", 5, true),
        ("late too", "500ms", 25, true),
        ("first", "2s", 25, true),
    ] {
        let scaling = json!({"minReplicas": 4, "maxReplicas": 4, "target": {"timeToFirstToken": target}});
        let mut world = World::serving(
            json!({"engine": {"image": old}, "scaling": scaling, "rollout": {"canary": {"percent": percent, "promote": "Manual"}}}),
        );
        world.clients = 12;
        world.edit(image("late"));
        world.run(120);
        assert_eq!(world.images().contains(&"late"), is_kept, "{old} {target} {percent}");
        assert_eq!(world.status().revisions[0].reason.as_deref() == Some("TargetMissed"), !is_kept);
    }
}

#[test]
fn a_promotion_does_not_outlast_a_rollback_and_a_restart() {
    let mut world = canary(json!({"promote": "Manual"}));
    world.clients = 0;
    world.edit(image("fails 1"));
    world.run(20);
    world.promote();
    world.run(2);
    world.clients = 20;
    world.run_until(|world| world.condition("Stalled") == "RolloutFailed");
    world.clients = 0;
    world.run(40);
    world.rollout_restart();
    world.run(40);
    assert_eq!((sides(&world), percent(&world)), ([8, 2], Some(20)));
}

#[test]
fn a_drain_does_not_take_it_for_a_lone_replicas_successor() {
    let mut world = World::serving(json!({"rollout": {"canary": {"promote": "Manual"}}}));
    world.edit(image("second"));
    world.run(20);
    world.try_eviction();
    assert_eq!(sides(&world), [1, 1]);
}

#[test]
fn with_no_spare_gpu_it_takes_the_place_of_any_old_pod_but_the_last_and_says_so() {
    for (replicas, expected, shown, words) in
        [(3, [2, 1], "OK Serving", "rollout promote"), (1, [1, 0], "Warning NoGpu", "remove rollout.canary")]
    {
        let mut world = on_gpus(replicas as usize, replicas);
        world.edit(json!({"rollout": {"canary": {"promote": "Manual"}}, "engine": {"image": "second"}}));
        world.run(60);
        assert_eq!((sides(&world), world.shown()), (expected, shown.into()));
        assert!(world.status().condition("UpToDate").unwrap().message.contains(words));
    }
}
