//! Keeps the nodes that are leaving or lost, and the sound ones that have GPUs.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use tokio::time::Instant;

use crate::model::node::{Departure, Departures};
use crate::model::pool::GpuNode;

/// Kubernetes removes the pods of a deleted node within about a minute.
const DELETED_KEPT_FOR: Duration = Duration::from_mins(5);

#[derive(Default)]
pub struct Nodes {
    pub departures: Arc<Departures>,
    pub with_gpus: Arc<BTreeMap<String, GpuNode>>,
    deleted_at: HashMap<String, Instant>,
}

impl Nodes {
    /// `node` is `None` if it has been deleted.
    pub fn put(&mut self, name: String, node: Option<&Node>, now: Instant) {
        for (expired, _) in self.deleted_at.extract_if(|_, at| now > *at + DELETED_KEPT_FOR) {
            Arc::make_mut(&mut self.departures).remove(&expired);
        }
        match node {
            Some(_) => self.deleted_at.remove(&name),
            None => self.deleted_at.insert(name.clone(), now),
        };
        match node.and_then(GpuNode::of) {
            Some(node) => Arc::make_mut(&mut self.with_gpus).insert(name.clone(), node),
            None => Arc::make_mut(&mut self.with_gpus).remove(&name),
        };
        let departure = node.map_or(Some(Departure::Lost), Departure::of);
        if self.departures.get(&name) == departure.as_ref() {
            return;
        }
        let departures = Arc::make_mut(&mut self.departures);
        match departure {
            Some(departure) => departures.insert(name, departure),
            None => departures.remove(&name),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deleted_node_is_lost_until_it_returns_or_its_pods_are_long_gone() {
        let (mut nodes, start) = (Nodes::default(), Instant::now());
        for name in ["back", "gone"] {
            nodes.put(name.into(), None, start);
        }
        nodes.put("back".into(), Some(&Node::default()), start + DELETED_KEPT_FOR);
        assert_eq!(*nodes.departures, [("gone".into(), Departure::Lost)].into());
        nodes.put("back".into(), Some(&Node::default()), start + DELETED_KEPT_FOR * 2);
        assert!(nodes.departures.is_empty());
    }
}
