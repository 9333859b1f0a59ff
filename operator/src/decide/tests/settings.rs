//! Settings and keys reach running pods, and a key that was asked for is enforced or nothing is served.

use serde_json::{Value, json};
use weir_crds::ONLY_CALLERS;
use weir_protocol::settings::Keys;
use weir_protocol::token::{GatewayKey, token_digest};

use super::world::{Call, World};

fn checked_secrets(world: &World) -> Value {
    world.endpoints().map(|pod| pod.checked_secret()).collect()
}

#[test]
fn limits_thresholds_and_keys_reach_running_pods_which_serve_throughout() {
    let mut world = World::serving(json!({"replicas": 2}));
    assert!(!world.calls.contains(&Call::Pods), "a pod is born with its settings");
    for secret in [json!("keys"), json!("other-keys"), Value::Null] {
        world.edit(json!({"queue": {"maxLength": 7}, "health": {"stallTimeout": "9s"}, "apiKeySecret": secret}));
        world.run_checking(5, |world| assert_eq!(world.endpoints().count(), 2));
        assert_eq!(checked_secrets(&world), json!([secret, secret]));
        assert_eq!((world.shown(), world.condition("UpToDate")), ("OK Serving".into(), "UpToDate".into()));
    }
    let settings = world.pods.all[1].settings().unwrap();
    assert_eq!((world.pods.created, settings.max_queue, settings.stall_timeout_millis), (2, 7, 9000));
}

#[test]
fn a_key_that_is_added_while_new_pods_cannot_start_is_enforced_by_the_old_ones() {
    let mut world = World::serving(json!({}));
    world.edit(json!({"apiKeySecret": "keys", "engine": {"image": "broken"}}));
    world.run(2);
    world.run_checking(60, |world| assert_eq!(checked_secrets(world), json!(["keys"])));
    assert_eq!(world.shown(), "Warning ImagePullFailed");
}

#[test]
fn a_secret_that_is_missing_locks_everyone_out_and_fails_no_rollout() {
    let mut world = World::serving(json!({}));
    world.edit(json!({"apiKeySecret": "typo"}));
    world.run(3);
    assert!(matches!(world.pods.all[0].settings().unwrap().keys, Keys::Listed { digests, .. } if digests.is_empty()));
    assert_eq!((world.shown(), world.status().ready_replicas), ("Critical SecretNotFound".into(), Some(0)));
    world.edit(json!({"engine": {"image": "second"}}));
    world.run(60);
    world.secrets.push("typo");
    world.run(3);
    assert_eq!((world.shown(), world.pods.all[0].image()), ("OK Serving".into(), "second"));
}

#[test]
fn pods_that_cannot_take_a_key_get_no_request() {
    let mut world = World::from_first_release(json!({"replicas": 2}));
    world.edit(json!({"apiKeySecret": "keys", "engine": {"image": "broken"}}));
    world.run_checking(60, |world| assert_eq!(world.endpoints().count(), 0));
    assert_eq!(world.shown(), "Critical KeysNotEnforced");
    world.edit(json!({"engine": {"image": "mended"}}));
    world.run_checking(30, |world| assert!(world.endpoints().all(|pod| pod.checked_secret().is_some())));
    assert_eq!((world.endpoints().count(), world.objects.service.clone().unwrap().keys_label), (2, None));
}

#[test]
fn a_new_pod_of_a_template_with_no_key_gets_no_request_until_it_has_one() {
    let mut world = World::serving(json!({}));
    world.edit(json!({"apiKeySecret": "keys"}));
    world.run(5);
    world.leader = None;
    world.pods.evict_first(world.time());
    world.run_checking(20, |world| assert_eq!(world.endpoints().count(), 0));
    world.leader = Some(1);
    world.run_checking(5, |world| assert!(world.endpoints().all(|pod| pod.checked_secret().is_some())));
    assert_eq!(world.endpoints().count(), 1);
}

#[test]
fn while_the_secret_cannot_be_read_pods_keep_their_keys() {
    let mut world = World::serving(json!({}));
    world.edit(json!({"apiKeySecret": "keys"}));
    world.run(5);
    let before = world.pods.all[0].settings();
    world.failing = vec![Call::ReadSecret];
    world.restart_operators();
    world.run(10);
    assert_eq!((world.pods.all[0].settings(), world.shown()), (before, "Warning KeysNotEnforced".into()));
}

#[test]
fn pods_that_cannot_be_given_a_key_get_no_request_whatever_they_had_before() {
    // What they mount, and what they were given later.
    for (mounted, given) in
        [(None, None), (Some("keys"), None), (None, Some("other-keys")), (Some("keys"), Some("other-keys"))]
    {
        let mut world = World::serving(json!({"apiKeySecret": mounted}));
        world.edit(json!({"apiKeySecret": given}));
        world.run(10);
        world.failing = vec![Call::Pods];
        world.edit(json!({"apiKeySecret": "keys"}));
        world.run_checking(10, |world| assert_eq!(world.endpoints().count(), 0, "{mounted:?} {given:?}"));
        assert_eq!(world.shown(), "Critical ApplyFailed");
        world.failing.clear();
        world.run(10);
        assert_eq!((checked_secrets(&world), world.shown()), (json!(["keys"]), "OK Serving".into()));
    }
}

#[test]
fn a_pod_is_born_with_its_tokens_digest_and_a_new_gateway_key_reaches_it_with_no_restart() {
    let mut world = World::serving(json!({}));
    assert!(!world.calls.contains(&Call::Pods));
    for key in ["key", "new"].map(|key| GatewayKey(key.into())) {
        let token = key.token(&world.resource().uid);
        world.installation.pods.gateway_key = Some(key);
        world.run(3);
        assert_eq!(world.pods.all[0].settings().unwrap().gateway_token_digest, Some(token_digest(&token)));
    }
    assert_eq!((world.pods.created, world.shown()), (1, "OK Serving".into()));
}

#[test]
fn a_service_is_closed_to_all_but_callers_and_opened_again_with_no_restart() {
    let mut world = World::serving(json!({"replicas": 2}));
    for (spec, checked) in [
        (json!({"access": "Callers"}), json!(ONLY_CALLERS)),
        (json!({"apiKeySecret": "keys"}), json!("keys")),
        (json!({"apiKeySecret": null}), json!(ONLY_CALLERS)),
        (json!({"access": "Open"}), Value::Null),
    ] {
        world.edit(spec);
        world.run_checking(5, |world| assert_eq!(world.endpoints().count(), 2));
        assert_eq!((checked_secrets(&world), world.shown()), (json!([checked, checked]), "OK Serving".into()));
    }
    assert_eq!(world.pods.created, 2);
}

#[test]
fn no_pod_of_a_service_for_callers_is_ever_open_whatever_it_was_born_as() {
    let born_closed = World::serving(json!({"access": "Callers"}));
    assert!(!born_closed.calls.contains(&Call::Pods) && born_closed.objects.service.unwrap().keys_label.is_none());
    for mut world in [World::serving(json!({})), World::from_first_release(json!({}))] {
        world.edit(json!({"access": "Callers"}));
        world.run(3);
        world.edit(json!({"replicas": 3}));
        world.run_checking(60, |world| assert!(world.endpoints().all(|pod| pod.checked_secret().is_some())));
        assert_eq!((world.endpoints().count(), world.shown()), (3, "OK Serving".into()));
    }
}
