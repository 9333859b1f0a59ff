//! Why a pod's volumes are not ready. The kubelet tells that only in Events.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Event;
use k8s_openapi::jiff::Timestamp;
use kube::api::ListParams;
use tokio::time::{Instant, timeout};
use weir_protocol::failure::Failure;

use super::api_server::{ApiServer, Lane};
use crate::model::faults;
use crate::model::pod::Pod;

const USUAL_PREPARATION: Duration = Duration::from_secs(5);
const READ_PERIOD: Duration = Duration::from_secs(5);
const READ_LIMIT: Duration = Duration::from_secs(1);

/// For each pod that is slow to be prepared, what its Events last said.
#[derive(Default)]
pub struct Mounts(BTreeMap<String, EventsRead>);

struct EventsRead {
    at: Instant,
    fault: Option<Failure>,
}

impl Mounts {
    /// Reads the Events of one pod at most.
    pub async fn read(
        &mut self,
        server: &ApiServer,
        namespace: &str,
        pods: &BTreeMap<String, Arc<Pod>>,
        time: Timestamp,
    ) {
        let is_slow = |pod: &Pod| pod.unprepared_for(time) > USUAL_PREPARATION;
        self.0.retain(|name, _| pods.get(name).is_some_and(|pod| is_slow(pod)));
        let read_at = |pod: &Pod| self.0.get(&pod.name).map(|read| read.at);
        let due = pods.values().filter(|pod| is_slow(pod) && read_at(pod).is_none_or(|at| at.elapsed() >= READ_PERIOD));
        let Some(pod) = due.min_by_key(|pod| read_at(pod)) else { return };
        let Some(_permit) = server.permit(Lane::Routine).await else { return };

        let options = ListParams::default().fields(&format!("involvedObject.uid={},type=Warning", pod.uid));
        let events = timeout(READ_LIMIT, server.api::<Event>(namespace).list(&options)).await;
        let fault = match events {
            Ok(Ok(events)) => events.iter().find_map(|event| faults::of_volume(event.message.as_deref()?)),
            _ => self.0.remove(&pod.name).and_then(|earlier| earlier.fault),
        };
        self.0.insert(pod.name.clone(), EventsRead { at: Instant::now(), fault });
    }

    pub fn faults(&self) -> BTreeMap<String, Failure> {
        self.0.iter().filter_map(|(pod, read)| Some((pod.clone(), read.fault.clone()?))).collect()
    }
}
