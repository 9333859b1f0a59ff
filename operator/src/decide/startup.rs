//! How long pods take to start.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::pod::Pod;

/// A pod's ready time moves whenever it fails a probe, so it is read once, when a new pod is seen to turn ready.
#[derive(Debug, Default)]
pub struct Startups(BTreeMap<String, Startup>);

#[derive(Clone, Copy, Debug)]
enum Startup {
    UnderWay,
    Took(Duration),
    Unknown,
}

impl Startups {
    /// Returns the mean among these pods. The shortest would leave out the time to get a node and an image.
    pub fn observe<'a>(&mut self, pods: impl Iterator<Item = &'a Pod>) -> Option<Duration> {
        let next = |pod: &Pod| match self.0.get(&pod.name) {
            None | Some(Startup::UnderWay) if pod.has_restarted => Startup::Unknown,
            None if pod.is_ready => Startup::Unknown,
            Some(Startup::UnderWay) if pod.is_ready => pod.ready_after.map_or(Startup::Unknown, Startup::Took),
            known => known.copied().unwrap_or(Startup::UnderWay),
        };
        self.0 = pods.map(|pod| (pod.name.clone(), next(pod))).collect();
        let times = || self.0.values().filter_map(|it| if let Startup::Took(time) = it { Some(*time) } else { None });
        times().sum::<Duration>().checked_div(times().count() as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_that_waited_for_a_node_counts_beside_a_quick_one() {
        let pods = |is_ready| {
            let ready_after = |seconds| Some(Duration::from_secs(seconds));
            [20, 300].map(|it| Pod { name: it.to_string(), is_ready, ready_after: ready_after(it), ..Pod::default() })
        };
        let mut startups = Startups::default();
        startups.observe(pods(false).iter());
        assert_eq!(startups.observe(pods(true).iter()), Some(Duration::from_secs(160)));
    }

    #[test]
    fn a_later_failure_of_a_probe_is_no_start() {
        let seen = |states: &[(&str, &str)]| {
            let mut startups = Startups::default();
            let each = states.iter().map(|(ready, since)| {
                let condition = format!("{{type: Ready, status: '{ready}', lastTransitionTime: '2030-01-01T{since}Z'}}");
                let pod = format!("{{metadata: {{name: p, creationTimestamp: '2030-01-01T00:00:00Z'}}, status: {{conditions: [{condition}]}}}}");
                let pod = Pod::of(&serde_yaml::from_str(&pod).unwrap());
                startups.observe(pod.iter()).map(|time| time.as_secs())
            });
            each.collect::<Vec<_>>()
        };
        let life = [("False", "00:00:00"), ("True", "00:00:40"), ("False", "09:00:00"), ("True", "09:00:05")];
        assert_eq!((seen(&life), seen(&life[1..])), (vec![None, Some(40), Some(40), Some(40)], vec![None; 3]));
    }
}
