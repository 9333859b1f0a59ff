//! Edits of the pods, upgrades of Weir, and what a Deployment's record keeps through them.

use kube::core::{Expression, Selector};
use serde_json::{Value, json};

use super::world::World;
use crate::model::plan::Budget;

pub fn on_gpus(gpus: usize, replicas: u32) -> World {
    let mut world =
        World::serving(json!({"replicas": replicas, "engine": {"resources": {"limits": {"nvidia.com/gpu": 1}}}}));
    world.gpus = gpus;
    world.edit(json!({"rollout": {"waitForCapacity": "0s"}}));
    world
}

pub fn image(name: &str) -> Value {
    json!({"engine": {"image": name}})
}

#[test]
fn with_no_spare_gpu_a_rollout_finishes_while_all_pods_but_one_serve_whoever_leads() {
    let mut world = on_gpus(3, 3);
    world.edit(image("second"));
    for leader in [0, 1, 0, 1, 0, 1] {
        world.leader = Some(leader);
        world.run_checking(10, |world| assert!(world.endpoints().count() >= 2));
    }
    assert_eq!((world.images(), world.condition("UpToDate")), (vec!["second"; 3], "UpToDate".into()));
    assert!(world.events.contains(&"Warning RollingOut".into()));
    assert_eq!(world.revisions(), ["Serving 3"]);
}

#[test]
fn a_failed_rollout_goes_back_to_the_last_pods_that_served_until_the_next_edit() {
    let mut world = on_gpus(1, 1);
    world.edit(image("broken"));
    world.run(15);
    assert_eq!(world.revisions(), ["Starting 0", "Retiring 0"], "the one to go back to has no pod, and is listed");
    world.edit(image("broken again"));
    world.run(60);
    assert_eq!((world.images(), world.shown()), (vec!["first"], "Warning RolloutFailed".into()));
    assert_eq!(world.revisions(), ["RolledBack 0", "Serving 1"]);
    assert_eq!(world.status().revisions[0].reason.as_deref(), Some("ImagePullFailed"));

    let created = world.pods.created;
    world.restart_operators();
    world.edit(json!({"queue": {"maxLength": 3}}));
    world.run(100);
    assert_eq!((world.pods.created, world.condition("Stalled")), (created, "RolloutFailed".into()));
    world.edit(image("first"));
    world.run(5);
    assert_eq!((world.pods.created, world.shown()), (created, "OK Serving".into()));
}

#[test]
fn undoing_an_edit_leaves_the_old_pods_alone_though_their_settings_have_changed() {
    let mut world = World::serving(json!({"replicas": 2}));
    world.edit(json!({"engine": {"image": "broken"}, "apiKeySecret": "keys", "queue": {"maxLength": 3}}));
    world.run(30);
    world.edit(image("first"));
    world.run(30);
    assert_eq!(world.pods.all.iter().map(|pod| pod.kept.name.as_str()).collect::<Vec<_>>(), ["chat-001", "chat-002"]);
    assert_eq!(world.condition("UpToDate"), "UpToDate");
}

#[test]
fn an_upgrade_reaches_the_pods_only_with_an_edit_of_them_or_a_restart() {
    let upgrades: [fn(&mut World); 2] = [World::rollout_restart, |world| world.edit(image("second"))];
    for upgrade in upgrades {
        let mut world = World::serving(json!({}));
        world.installation.pods.sidecar_image = "weir:next".into();
        world.restart_operators();
        world.edit(json!({"scaling": {"maxReplicas": 9}, "queue": {"maxLength": 1}}));
        world.run(20);
        assert_eq!((world.pods.created, world.condition("UpToDate")), (1, "RestartPending".into()));
        upgrade(&mut world);
        world.run(20);
        assert!(json!(world.pods.all[0].object).to_string().contains("weir:next"));
        assert_eq!((world.pods.all.len(), world.condition("UpToDate")), (1, "UpToDate".into()));
    }
}

#[test]
fn a_deployment_of_the_first_release_keeps_its_pods_and_has_its_record_rewritten() {
    let mut world = World::from_first_release(json!({"replicas": 2, "apiKeySecret": "keys", "drainTimeout": "90s"}));
    let created = world.pods.created;
    world.run_checking(30, |world| assert_eq!(world.endpoints().count(), 2));
    assert_eq!((world.pods.created, world.condition("UpToDate")), (created, "RestartPending".into()));
    assert_eq!((world.shown(), world.revisions()), ("OK Serving".into(), vec!["Serving 2".into()]));
    assert!(json!(world.deployment).to_string().contains("digests"));

    // Its pods cannot take settings, so an edit of them still rolls it, once.
    world.edit(json!({"queue": {"maxLength": 3}}));
    world.run(30);
    assert!(world.endpoints().all(|pod| pod.settings().unwrap().max_queue == 3));
    assert_eq!((world.pods.created, world.condition("UpToDate")), (created + 2, "UpToDate".into()));
}

#[test]
fn an_edit_of_the_deployment_is_undone() {
    let mut world = World::serving(json!({}));
    let before = world.deployment.clone().unwrap();
    let edited = json!(before).to_string().replace(r#""image":"first""#, r#""image":"other""#);
    world.store_deployment(serde_json::from_str(&edited).unwrap());
    assert_ne!(world.deployment.as_ref().unwrap().spec, before.spec);
    world.run(2);
    assert_eq!(world.deployment.unwrap().spec, before.spec);
}

#[test]
fn a_restart_that_the_spec_asks_for_is_the_current_one() {
    let mut world = World::serving(json!({}));
    world.edit(json!({"pod": {"annotations": {"kubectl.kubernetes.io/restartedAt": "now"}}}));
    world.run(20);
    assert_eq!((world.pods.created, world.condition("UpToDate")), (2, "UpToDate".into()));
}

#[test]
fn a_large_spec_can_be_edited_and_one_past_the_limit_is_refused_by_name() {
    let env = |letter: &str, bytes| json!({"engine": {"env": [{"name": "TEMPLATE", "value": letter.repeat(bytes)}]}});
    let mut world = World::serving(env("a", 110_000));
    world.edit(env("b", 110_000));
    world.run(20);
    assert_eq!((world.pods.created, world.condition("UpToDate")), (2, "UpToDate".into()));

    world.edit(env("c", 130_000));
    world.edit(json!({"replicas": 2}));
    world.run(20);
    assert_eq!((world.shown(), world.condition("Stalled")), ("Warning InvalidSpec".into(), "InvalidSpec".into()));
    assert!(world.status().message.as_ref().unwrap().starts_with("Shorten engine.env: a pod would take 13"));
    assert_eq!(world.endpoints().count(), 2);
}

#[test]
fn the_budget_waits_for_no_stuck_replica_and_gives_way_to_one_of_the_user() {
    let mut world = on_gpus(2, 2);
    world.edit(json!({"replicas": 4, "pod": {"labels": {"team": "a"}}}));
    world.run(90);
    assert_eq!((world.budget, world.condition("ScalingLimited")), (Some(Budget::Keep(1)), "NoCapacity".into()));
    let of_team = |team: &str| Selector::from(Expression::Equal("team".into(), team.into()));
    for (selector, has_ours) in [(Selector::default(), false), (of_team("b"), true), (of_team("a"), false)] {
        world.user_budgets = vec![selector];
        world.run(2);
        assert_eq!(world.budget.is_some(), has_ours);
    }
}

#[test]
fn a_spec_that_was_only_respelled_under_the_first_release_restarts_nothing() {
    let mut world = World::from_first_release(json!({"queue": {"maxWait": "60s"}}));
    let created = world.pods.created;
    world.edit(json!({"queue": {"maxWait": "1m"}, "pod": {"runAsUser": 65532}}));
    world.run(20);
    world.edit(json!({"queue": {"maxWait": "60000ms"}}));
    world.run(20);
    assert_eq!((world.pods.created, world.condition("UpToDate")), (created, "RestartPending".into()));
}
