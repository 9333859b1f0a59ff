//! How long pods take to start.

use std::collections::HashMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use crate::pods::{condition, containers, is_ready};

/// A pod's ready time moves whenever it fails a probe, so it is read once, when a new pod is seen to turn ready.
#[derive(Default)]
pub struct Startups(HashMap<String, Startup>);

#[derive(Clone, Copy)]
enum Startup {
    UnderWay,
    Took(Duration),
    Unknown,
}

impl Startups {
    /// Returns the shortest among these pods.
    pub fn observe<'a>(&mut self, pods: impl Iterator<Item = &'a Pod>) -> Option<Duration> {
        let next = |pod: &Pod| match self.0.get(&pod.name_any()) {
            None | Some(Startup::UnderWay) if containers(pod).any(|container| container.restart_count > 0) => {
                Startup::Unknown
            }
            None if is_ready(pod) => Startup::Unknown,
            Some(Startup::UnderWay) if is_ready(pod) => took(pod).map_or(Startup::Unknown, Startup::Took),
            known => known.copied().unwrap_or(Startup::UnderWay),
        };
        self.0 = pods.map(|pod| (pod.name_any(), next(pod))).collect();
        self.0.values().filter_map(|startup| if let Startup::Took(time) = startup { Some(*time) } else { None }).min()
    }
}

fn took(pod: &Pod) -> Option<Duration> {
    condition(pod, "Ready")?
        .last_transition_time
        .as_ref()?
        .0
        .duration_since(pod.creation_timestamp()?.0)
        .try_into()
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_failure_of_a_probe_is_no_start() {
        let seen = |states: &[(&str, &str)]| {
            let mut startups = Startups::default();
            let each = states.iter().map(|(ready, since)| {
                let condition = format!("{{type: Ready, status: '{ready}', lastTransitionTime: '2030-01-01T{since}Z'}}");
                let pod = format!("{{metadata: {{name: p, creationTimestamp: '2030-01-01T00:00:00Z'}}, status: {{conditions: [{condition}]}}}}");
                startups.observe([&serde_yaml::from_str(&pod).unwrap()].into_iter()).map(|time| time.as_secs())
            });
            each.collect::<Vec<_>>()
        };
        let life = [("False", "00:00:00"), ("True", "00:00:40"), ("False", "09:00:00"), ("True", "09:00:05")];
        assert_eq!((seen(&life), seen(&life[1..])), (vec![None, Some(40), Some(40), Some(40)], vec![None; 3]));
    }
}
