//! Edits, faults, failed writes and changes of leader, in any order.

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::world::{Call, World};
use crate::model::node::Departure;

#[derive(Clone, Debug)]
enum Happening {
    EditPods(Value),
    /// Of what must restart no pod.
    EditRest(Value),
    RolloutRestart,
    Evict,
    Node(&'static str, Option<Departure>),
    Fail(Vec<Call>),
    Lead(Option<usize>),
    RestartOperators,
    Lag(usize),
    Clients(u32),
}

fn happening() -> impl Strategy<Value = Happening> {
    let pods = (select(vec!["first", "second", "broken", "fails 1"]), select(vec![2, 8]));
    let rest = select(vec![
        json!({"apiKeySecret": "keys"}),
        json!({"apiKeySecret": "other-keys"}),
        json!({"apiKeySecret": "typo"}),
        json!({"apiKeySecret": null}),
        json!({"queue": {"maxLength": 5}}),
        json!({"queue": {"maxLength": 50}}),
        json!({"rollout": {"canary": {"percent": 40, "duration": "20s"}}}),
        json!({"rollout": null}),
        json!({"replicas": 0}),
        json!({"replicas": 3}),
        json!({"scaling": null}),
        json!({"scaling": {"mode": "Auto", "minReplicas": 0, "maxReplicas": 3, "idleTimeout": "10s"}}),
        json!({"scaling": {"mode": "HPA", "minReplicas": 1, "maxReplicas": 3}}),
    ]);
    let calls =
        vec![Call::HandOver, Call::Pods, Call::Pins, Call::Children, Call::Count, Call::Status, Call::ReadSecret];
    prop_oneof![
        3 => pods.prop_map(|(image, slots)| Happening::EditPods(json!({"engine": {"image": image, "slots": slots}}))),
        6 => rest.prop_map(Happening::EditRest),
        1 => Just(Happening::RolloutRestart),
        1 => Just(Happening::Evict),
        2 => (select(vec!["a", "b"]), select(vec![None, Some(Departure::Leaving), Some(Departure::Lost)]))
            .prop_map(|(node, departure)| Happening::Node(node, departure)),
        3 => subsequence(calls, 0..=2).prop_map(Happening::Fail),
        2 => select(vec![Some(0), Some(1), None]).prop_map(Happening::Lead),
        1 => Just(Happening::RestartOperators),
        1 => (0..3_usize).prop_map(Happening::Lag),
        2 => select(vec![0, 3, 30]).prop_map(Happening::Clients),
    ]
}

fn happen(world: &mut World, happening: Happening) {
    match happening {
        Happening::EditPods(fields) | Happening::EditRest(fields) => world.edit(fields),
        Happening::RolloutRestart => world.rollout_restart(),
        Happening::Evict => world.pods.evict_first(world.time()),
        Happening::Node(node, departure) => world.pods.set_node(node, departure),
        Happening::Fail(calls) => world.failing = calls,
        Happening::Lead(leader) => world.leader = leader,
        Happening::RestartOperators => world.restart_operators(),
        Happening::Lag(seconds) => world.cache_lag = seconds,
        Happening::Clients(clients) => world.clients = clients,
    }
}

fn assert_keys_are_enforced(world: &World) {
    if let Some(secret) = world.object["spec"]["apiKeySecret"].as_str() {
        assert!(world.endpoints().all(|pod| pod.checked_secret().as_deref() == Some(secret)));
    }
}

fn template(world: &World) -> Value {
    json!(world.deployment)["spec"]["template"].take()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn status_keeps_up_keys_are_enforced_and_it_all_settles_on_the_last_spec(
        gpus in select(vec![3, 100]),
        is_released in any::<bool>(),
        script in prop::collection::vec((happening(), select(vec![0, 1, 2, 12, 30])), 1..14),
    ) {
        let fields = json!({"replicas": 3, "engine": {"resources": {"limits": {"nvidia.com/gpu": 1}}}});
        let mut world = if is_released { World::from_first_release(fields) } else { World::serving(fields) };
        world.gpus = gpus;
        for (happening, seconds) in script {
            happen(&mut world, happening);
            world.run(seconds);
            if seconds >= 12 && world.leader.is_some() && !world.failing.contains(&Call::Status) {
                assert_eq!(world.status().observed_generation, Some(world.generation()));
            }
            // A failing apply is tried again within 15 s.
            if seconds >= 30 && world.leader.is_some() && !world.failing.contains(&Call::Children) {
                assert_keys_are_enforced(&world);
            }
        }

        world.failing.clear();
        world.pods.nodes.clear();
        world.leader = Some(0);
        world.clients = 0;
        world.secrets.push("typo");
        world.edit(json!({"engine": {"image": "last"}, "scaling": null}));
        world.run(15);
        world.edit(json!({"replicas": 2}));
        world.run(150);
        assert_eq!((world.shown(), world.condition("UpToDate")), ("OK Serving".into(), "UpToDate".into()));
        assert_eq!((world.revisions(), world.pods.all.len(), world.endpoints().count()), (vec!["Serving 2".into()], 2, 2));
        let max_queue = world.resource().spec.as_ref().unwrap().queue.max_length;
        assert!(world.endpoints().all(|pod| pod.image() == "last" && pod.settings().unwrap().max_queue == max_queue));
        assert_keys_are_enforced(&world);
        world.calls.clear();
        world.run(20);
        assert_eq!(world.calls, []);
    }

    #[test]
    fn nothing_but_an_edit_of_the_pods_or_a_restart_changes_the_template(
        script in prop::collection::vec((happening(), select(vec![0, 1, 2, 12])), 1..14),
    ) {
        let mut world = World::serving(json!({"replicas": 2}));
        let before = template(&world);
        for (happening, seconds) in script {
            if !matches!(happening, Happening::EditPods(_) | Happening::RolloutRestart) {
                happen(&mut world, happening);
                world.run(seconds);
                assert_eq!(template(&world), before);
            }
        }
    }
}
