//! What only a pod's Events tell: why its volumes are not ready, and that a node has been ordered for it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Event;
use k8s_openapi::jiff::Timestamp;
use kube::api::ListParams;
use tokio::time::{Instant, timeout};

use super::api_server::{ApiServer, Lane};
use crate::model::faults;
use crate::model::pod::Pod;
use crate::model::replica::{DEFAULT_WAIT_FOR_CAPACITY, FromEvents};
use crate::model::scheduling::NODE_ORDERED_EVENTS;

const USUAL_PREPARATION: Duration = Duration::from_secs(5);
const READ_PERIOD: Duration = Duration::from_secs(5);
const READ_LIMIT: Duration = Duration::from_secs(1);

/// For each pod that is slow to get a node or to be prepared, what its Events last said.
#[derive(Default)]
pub struct PodEvents(BTreeMap<String, EventsRead>);

struct EventsRead {
    at: Instant,
    told: FromEvents,
}

impl PodEvents {
    /// Reads the Events of one pod at most.
    pub async fn read(
        &mut self,
        server: &ApiServer,
        namespace: &str,
        pods: &BTreeMap<String, Arc<Pod>>,
        time: Timestamp,
    ) {
        let is_slow = |pod: &Pod| {
            pod.unprepared_for(time) > USUAL_PREPARATION
                || (pod.lacks_node() && pod.unready_for(time) < DEFAULT_WAIT_FOR_CAPACITY)
        };
        self.0.retain(|name, _| pods.get(name).is_some_and(|pod| is_slow(pod)));
        let read_at = |pod: &Pod| self.0.get(&pod.name).map(|read| read.at);
        let due = pods.values().filter(|pod| is_slow(pod) && read_at(pod).is_none_or(|at| at.elapsed() >= READ_PERIOD));
        let Some(pod) = due.min_by_key(|pod| read_at(pod)) else { return };
        let Some(_permit) = server.permit(Lane::Routine).await else { return };

        let options = ListParams::default().fields(&format!("involvedObject.uid={}", pod.uid));
        let told = match timeout(READ_LIMIT, server.api::<Event>(namespace).list(&options)).await {
            Ok(Ok(events)) => told_by(&events.items),
            _ => self.0.remove(&pod.name).map(|earlier| earlier.told).unwrap_or_default(),
        };
        self.0.insert(pod.name.clone(), EventsRead { at: Instant::now(), told });
    }

    pub fn by_pod(&self) -> BTreeMap<String, FromEvents> {
        self.0.iter().map(|(pod, read)| (pod.clone(), read.told.clone())).collect()
    }
}

fn told_by(events: &[Event]) -> FromEvents {
    let mut warnings = events.iter().filter(|event| event.type_.as_deref() == Some("Warning"));
    let reasons = || events.iter().filter_map(|event| event.reason.as_deref());
    FromEvents {
        mount_fault: warnings.find_map(|event| faults::of_volume(event.message.as_deref()?)),
        is_node_ordered: reasons().any(|reason| NODE_ORDERED_EVENTS.contains(&reason)),
        is_pulling_image: reasons().any(|reason| reason == "Pulling"),
    }
}
