//! Several services on one pool.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use weir_crds::GpuPoolStatus;

use super::world::World;
use crate::decide::pools::{Pools, Round};
use crate::model::platform::Watched;
use crate::model::pool::{Claimant, GpuNode, GpuPod, Inventory, Share};

const GPU: &str = "nvidia.com/gpu";

/// The services `a/chat` and `b/chat`, on one node.
struct Fleet {
    worlds: [World; 2],
    pool: Value,
    node_gpus: u32,
    /// Held by a pod that is not Weir's.
    foreign_gpus: u32,
    pools: Pools,
    /// Since the operator started.
    second: u64,
    status: GpuPoolStatus,
}

fn on_gpus(mut fields: Value) -> Value {
    fields["engine"]["slots"] = 2.into();
    fields["engine"]["resources"] = json!({"limits": {GPU: "1"}});
    fields
}

fn auto() -> Value {
    json!({"scaling": {"minReplicas": 0, "maxReplicas": 8, "scaleDownDelay": "1h", "idleTimeout": "10s"}})
}

impl Fleet {
    /// After two minutes, with four GPUs.
    fn new(specs: [Value; 2]) -> Self {
        let mut worlds = specs.map(|spec| World::new(on_gpus(spec)));
        for (world, namespace) in worlds.iter_mut().zip(["a", "b"]) {
            world.object["metadata"]["namespace"] = namespace.into();
            world.edit(json!({}));
            world.share = Share::Unknown;
        }
        let mut fleet = Self {
            worlds,
            pool: json!({"members": [{"namespace": "a"}, {"namespace": "b"}]}),
            node_gpus: 4,
            foreign_gpus: 0,
            pools: Pools::default(),
            second: 0,
            status: GpuPoolStatus::default(),
        };
        fleet.run(120);
        fleet
    }

    /// The first is overloaded, and holds all four.
    fn taken() -> Self {
        let mut fleet = Self::new([auto(), auto()]);
        fleet.worlds[0].clients = 40;
        assert_eq!(fleet.run(200), [4, 0]);
        fleet
    }

    /// Returns the counts at the end.
    fn run(&mut self, seconds: u64) -> [u32; 2] {
        for _ in 0..seconds {
            for own in 0..2 {
                let others = self.placed(1 - own) + self.foreign_gpus;
                self.worlds[own].gpus = self.node_gpus.saturating_sub(others) as usize;
                self.worlds[own].run(1);
            }
            self.divide();
        }
        self.worlds.each_ref().map(World::count)
    }

    fn placed(&self, index: usize) -> u32 {
        self.worlds[index].pods.all.iter().filter(|pod| pod.kept.is_scheduled).count() as u32
    }

    fn divide(&mut self) {
        self.second += 1;
        let raw = json!({"metadata": {"name": "main", "namespace": "weir-system"}, "spec": self.pool});
        let claimant = |world: &World| {
            Some((world.resource().key().into(), Claimant { resource: world.resource(), gpus: world.claim.clone()? }))
        };
        let gpus = |count| BTreeMap::from([(GPU.into(), count)]);
        let node = GpuNode { labels: BTreeMap::new(), gpus: gpus(self.node_gpus) };
        let foreign = GpuPod { node: "a".into(), service: None, gpus: gpus(self.foreign_gpus) };
        let own = self.worlds.iter().enumerate().map(|(index, world)| {
            let pod =
                GpuPod { node: "a".into(), service: Some(world.resource().key()), gpus: gpus(self.placed(index)) };
            ((world.resource().key(), String::new()), pod)
        });
        let inventory = Inventory {
            nodes: Arc::new([("a".into(), node)].into()),
            pods: Arc::new([(("lab".into(), "training".into()), foreign)].into_iter().chain(own).collect()),
            departures: Arc::default(),
        };
        let mut division = self.pools.divide(&Round {
            now: Duration::from_secs(self.second),
            is_leader: true,
            own_namespace: "weir-system",
            pools: &[Arc::new(Watched::of_pool(&serde_json::from_value(raw).unwrap()))],
            claimants: &self.worlds.iter().filter_map(claimant).collect(),
            inventory: Some(&inventory),
            watches_nodes: true,
        });
        for world in &mut self.worlds {
            world.share = division.shares.remove(&*world.resource().key()).unwrap_or(Share::Unknown);
        }
        self.status = division.statuses.remove(0);
    }

    fn restart_operators(&mut self) {
        (self.pools, self.second) = (Pools::default(), 0);
        for world in &mut self.worlds {
            world.restart_operators();
            world.share = Share::Unknown;
        }
    }

    fn pods_created(&self) -> [u32; 2] {
        self.worlds.each_ref().map(|world| world.pods.created)
    }
}

#[test]
fn two_overloaded_services_come_to_share_evenly_say_why_and_stay_so_through_a_restart() {
    let mut fleet = Fleet::taken();
    fleet.worlds[1].clients = 40;
    assert_eq!([100, 100].map(|seconds| fleet.run(seconds)), [[2, 2]; 2]);
    let limit = fleet.worlds[1].status().condition("ScalingLimited").unwrap().clone();
    assert_eq!(limit.reason, "PoolFull");
    assert!(limit.message.ends_with("shared evenly. GPUs are held by a/chat (2), b/chat (2)."), "{}", limit.message);
    assert_eq!((&*fleet.status.reason, fleet.status.gpus, fleet.status.held_gpus), ("Full", Some(4), 4));

    let created = fleet.pods_created();
    fleet.run(300);
    fleet.restart_operators();
    assert_eq!((fleet.run(300), fleet.pods_created()), ([2, 2], created));
}

#[test]
fn a_tighter_target_wins_nothing_and_a_guarantee_does() {
    let mut fleet = Fleet::taken();
    fleet.worlds[0].edit(json!({"scaling": {"target": {"timeToFirstToken": "50ms", "attainmentPercent": 99.9}}}));
    fleet.worlds[1].clients = 40;
    assert_eq!(fleet.run(200), [2, 2]);
    fleet.pool["members"][1]["guaranteed"] = 3.into();
    assert_eq!(fleet.run(20), [1, 3]);
    fleet.pool["members"][0]["guaranteed"] = 3.into();
    fleet.run(1);
    assert_eq!(fleet.status.reason, "OverPromised");
}

#[test]
fn a_request_wakes_a_service_in_a_full_pool_unless_all_is_of_a_higher_priority() {
    let mut fleet = Fleet::taken();
    fleet.pool["members"][0]["priority"] = 1.into();
    fleet.worlds[1].clients = 1;
    assert_eq!((fleet.run(30), fleet.worlds[1].shown()), ([4, 0], "Critical NoGpu".into()));
    assert!(fleet.worlds[1].status().message.as_ref().unwrap().contains("held by a/chat (4)"));
    fleet.pool["members"][0]["priority"] = 0.into();
    assert_eq!((fleet.run(15), fleet.worlds[1].shown()), ([3, 1], "OK Serving".into()));
}

#[test]
fn a_fixed_count_gives_way_while_it_is_idle_and_comes_back() {
    let mut fleet = Fleet::new([json!({"replicas": 4}), auto()]);
    fleet.worlds[1].clients = 40;
    assert_eq!(fleet.run(200), [1, 3]);
    fleet.worlds[1].clients = 0;
    assert_eq!(fleet.run(100), [4, 0]);
}

#[test]
fn the_pool_follows_its_nodes_and_the_pods_of_others() {
    let mut fleet = Fleet::taken();
    fleet.node_gpus = 7;
    fleet.foreign_gpus = 1;
    assert_eq!(fleet.run(10), [6, 0]);
    assert!(fleet.status.message.ends_with("Pods outside the pool hold 1 more on its nodes."), "{:?}", fleet.status);
    // As when the node is cordoned, or its device plugin restarts.
    fleet.node_gpus = 0;
    assert_eq!(fleet.run(10), [6, 0]);
    fleet.node_gpus = 3;
    for _ in 0..6 {
        let time = fleet.worlds[0].time();
        fleet.worlds[0].pods.evict_first(time);
    }
    assert_eq!(fleet.run(10), [2, 0]);
}

#[test]
fn a_stated_size_is_believed_until_a_pod_has_waited_for_a_node_in_vain() {
    let mut fleet = Fleet::taken();
    fleet.pool["gpus"] = 6.into();
    assert!(fleet.run(30)[0] > 4);
    fleet.worlds[1].clients = 40;
    fleet.run(200);
    assert_eq!(([fleet.placed(0), fleet.placed(1)], fleet.status.gpus), ([2, 2], Some(4)));
}

#[test]
fn a_rollout_in_a_full_pool_finishes_and_takes_nothing_from_a_neighbour() {
    let mut fleet = Fleet::taken();
    fleet.worlds[1].clients = 40;
    fleet.run(200);
    let created = fleet.pods_created();
    fleet.worlds[0].edit(json!({"engine": {"image": "second"}}));
    assert_eq!(fleet.run(300), [2, 2]);
    assert_eq!((fleet.worlds[0].images(), fleet.pods_created()[1]), (vec!["second"; 2], created[1]));
}

#[test]
fn an_edit_to_more_gpus_than_there_are_takes_no_replica_before_a_new_pod_has_run() {
    let mut fleet = Fleet::new([json!({"replicas": 3}), json!({"replicas": 1})]);
    fleet.worlds[0].edit(json!({"engine": {"image": "broken", "resources": {"limits": {GPU: "16"}}}}));
    assert_eq!(fleet.run(10), [3, 1]);
}

#[test]
fn a_service_that_cannot_start_takes_one_replica_from_the_others_and_no_more() {
    let mut broken = auto();
    broken["engine"]["image"] = "broken".into();
    let mut fleet = Fleet::new([auto(), broken]);
    fleet.worlds.iter_mut().for_each(|world| world.clients = 40);
    assert_eq!(fleet.run(200), [3, 1]);
}

#[test]
fn a_service_that_no_member_matches_is_left_alone() {
    let mut fleet = Fleet::new([json!({"replicas": 1}), json!({"replicas": 1})]);
    fleet.pool = json!({"gpus": 0, "members": [{"namespace": "a"}, {"namespace": "b", "selector": {"matchLabels": {"x": "y"}}}]});
    assert_eq!(fleet.run(10), [0, 1]);
    fleet.pool["nodeSelector"] = json!({"gpu": "large"});
    fleet.worlds[0].edit(json!({"pod": {"nodeSelector": {"gpu": "small"}}}));
    assert_eq!(fleet.run(10), [1, 1]);
}

#[test]
fn with_no_pool_a_service_that_waits_for_a_gpu_names_who_holds_them() {
    let mut world = World::new(on_gpus(json!({})));
    world.gpus = 0;
    world.gpu_holders = Some("GPUs are held by b/chat (4).".into());
    world.run(90);
    assert_eq!(world.shown(), "Critical NoGpu");
    assert!(world.status().message.as_ref().unwrap().ends_with("GPUs are held by b/chat (4)."));
}
