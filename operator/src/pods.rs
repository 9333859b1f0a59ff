//! What state each pod is in, from the kubelet's status and the sidecar's report.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodCondition};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::SignedDuration;
use kube::ResourceExt;
use weir_protocol::download::Download;
use weir_protocol::failure::Failure;
use weir_protocol::health::{Level, Reason, Verdict};
use weir_protocol::report::LoadReport;

use crate::children::{ENGINE, SIDECAR};
use crate::faults;

#[derive(Clone, Debug, PartialEq)]
pub enum PodState {
    Starting,
    Serving,
    /// Not serving, and not on its way to.
    Faulty(Failure),
    /// Deleted, and finishing its requests.
    Draining,
}

impl PodState {
    pub fn fault(&self) -> Option<&Failure> {
        if let Self::Faulty(failure) = self { Some(failure) } else { None }
    }
}

/// How far a pod has come in starting.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Scheduling,
    /// Volumes, images and the other containers.
    Preparing,
    Downloading(Download),
    Loading,
}

impl Stage {
    pub fn name(self) -> &'static str {
        let [scheduling, preparing, downloading, loading] = weir_crds::STAGES;
        match self {
            Self::Scheduling => scheduling,
            Self::Preparing => preparing,
            Self::Downloading(_) => downloading,
            Self::Loading => loading,
        }
    }

    pub fn download(self) -> Option<Download> {
        if let Self::Downloading(download) = self { Some(download) } else { None }
    }
}

/// What has been heard of a pod, beside its own status.
#[derive(Clone, Copy, Default)]
pub struct News<'a> {
    pub report: Option<&'a LoadReport>,
    pub download: Option<Download>,
    pub mount_fault: Option<&'a Failure>,
    pub is_outdated: bool,
}

#[derive(Clone, Debug)]
pub struct Replica<'a> {
    pub name: String,
    pub state: PodState,
    /// Only while it is fresh.
    pub report: Option<&'a LoadReport>,
    /// Its sidecar is said to run, so a report is due.
    pub has_sidecar: bool,
    pub stage: Stage,
    /// It is of an older spec, and is to be replaced.
    pub is_outdated: bool,
}

impl<'a> Replica<'a> {
    /// `None` for a pod that has ended for good, such as an evicted one.
    pub fn of(pod: &Pod, News { report, download, mount_fault, is_outdated }: News<'a>, now: &Time) -> Option<Self> {
        if matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Failed" | "Succeeded")) {
            return None;
        }
        let ready = is_ready(pod);
        // The sidecar knows before the kubelet does.
        let engine_down = report
            .map(|report| &report.verdict)
            .filter(|verdict| matches!(verdict.reason, Reason::EngineDown | Reason::EngineStalled));
        let state = if pod.metadata.deletion_timestamp.is_some() {
            PodState::Draining
        } else if ready && engine_down.is_none() {
            PodState::Serving
        } else {
            let reported = engine_down.map(|verdict| Failure::new(verdict.reason, &verdict.message));
            let fault = match reported {
                // An earlier crash is not why it is stuck now.
                Some(stall) if stall.reason == Reason::EngineStalled => Some(stall),
                reported => mount_fault.cloned().or_else(|| faults::of_pod(pod, now)).or(reported),
            };
            // Bytes are coming again.
            let has_resumed = download.is_some_and(|download| download.received_bytes > 0 && download.pause.is_none());
            let was_refused =
                |reason| matches!(reason, Reason::DownloadFailed | Reason::ModelNotFound | Reason::ModelAccessDenied);
            let fault = fault.filter(|fault| !(has_resumed && was_refused(fault.reason)));
            fault.map_or(PodState::Starting, PodState::Faulty)
        };
        let stage = match download {
            Some(download) => Stage::Downloading(download),
            None if address(pod, ENGINE).is_some() => Stage::Loading,
            None if condition(pod, "PodScheduled").is_some_and(|scheduled| scheduled.status == "True") => {
                Stage::Preparing
            }
            None => Stage::Scheduling,
        };
        Some(Self {
            name: pod.name_any(),
            state,
            report,
            has_sidecar: address(pod, SIDECAR).is_some(),
            stage,
            is_outdated,
        })
    }

    pub fn is_serving(&self) -> bool {
        self.state == PodState::Serving
    }

    pub fn verdict(&self) -> Verdict {
        match (&self.state, self.report) {
            (PodState::Serving, Some(report)) => report.verdict.clone(),
            (PodState::Serving, None) => {
                Verdict::new(Level::Warning, Reason::StaleData, "It is not reporting its load.")
            }
            (PodState::Starting, _) => Verdict::new(Level::Warning, Reason::Starting, "It is starting."),
            (PodState::Faulty(failure), _) => Verdict::new(Level::Critical, failure.reason, &failure.message),
            (PodState::Draining, _) => Verdict::new(Level::Ok, Reason::Draining, "It is finishing its requests."),
        }
    }
}

pub fn is_ready(pod: &Pod) -> bool {
    condition(pod, "Ready").is_some_and(|ready| ready.status == "True")
}

/// The pod's address, while this container runs.
pub fn address(pod: &Pod, container: &str) -> Option<IpAddr> {
    containers(pod).find(|status| status.name == container)?.state.as_ref()?.running.as_ref()?;
    pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()
}

pub fn condition<'a>(pod: &'a Pod, kind: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.iter().flatten().find(|condition| condition.type_ == kind)
}

pub fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status
        .iter()
        .flat_map(|status| status.init_container_statuses.iter().chain(&status.container_statuses).flatten())
}

/// How long it has been on its node without its volumes or its network.
pub fn unprepared_for(pod: &Pod, now: &Time) -> Option<SignedDuration> {
    let unprepared = condition(pod, "PodReadyToStartContainers").filter(|prepared| prepared.status == "False")?;
    Some(now.0.duration_since(unprepared.last_transition_time.as_ref()?.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state(status: &str) -> Option<PodState> {
        let pod = serde_yaml::from_str(&format!("{{metadata: {{name: p}}, status: {status}}}")).unwrap();
        Replica::of(&pod, News::default(), &Time("2030-01-01T00:04:00Z".parse().unwrap())).map(|replica| replica.state)
    }

    fn reason(container: &str) -> Option<Reason> {
        match state(&format!("{{containerStatuses: [{{ready: false, {container}}}]}}")) {
            Some(PodState::Faulty(failure)) => Some(failure.reason),
            _ => None,
        }
    }

    #[test]
    fn each_way_of_failing_has_its_reason_and_progress_has_none() {
        let missing = "{terminated: {exitCode: 1, message: 'ModelNotFound: no file'}}";
        for (container, expected) in [
            (format!("name: fetch, state: {missing}"), Some(Reason::ModelNotFound)),
            (format!("name: fetch, state: {{running: {{}}}}, lastState: {missing}"), Some(Reason::ModelNotFound)),
            (format!("name: fetch, state: {{terminated: {{exitCode: 0}}}}, lastState: {missing}"), None),
            ("name: engine, state: {terminated: {exitCode: 0}}".into(), Some(Reason::EngineCrashed)),
            ("name: engine, state: {terminated: {exitCode: 137, reason: OOMKilled}}".into(), Some(Reason::OutOfMemory)),
            ("name: engine, state: {waiting: {reason: ImagePullBackOff}}".into(), Some(Reason::ImagePullFailed)),
            ("name: engine, state: {waiting: {reason: PodInitializing}}".into(), None),
        ] {
            assert_eq!(reason(&container), expected, "{container}");
        }
    }

    #[test]
    fn a_pod_whose_volumes_never_come_is_a_fault_in_the_end() {
        let unprepared_since = |time| {
            let condition = format!(
                "{{type: PodReadyToStartContainers, status: 'False', lastTransitionTime: '2030-01-01T{time}Z'}}"
            );
            state(&format!("{{conditions: [{condition}]}}")) == Some(PodState::Starting)
        };
        assert_eq!(["00:03:00", "00:00:00"].map(unprepared_since), [true, false]);
    }

    #[test]
    fn an_evicted_pod_is_no_replica() {
        assert_eq!(state("{phase: Failed, reason: Evicted}"), None);
        assert_eq!(state("{phase: Pending}"), Some(PodState::Starting));
    }

    #[test]
    fn a_refusal_is_forgotten_once_bytes_come() {
        let last = "{terminated: {exitCode: 1, message: 'ModelAccessDenied: no'}}";
        let status =
            format!("{{initContainerStatuses: [{{name: fetch, state: {{running: {{}}}}, lastState: {last}}}]}}");
        let pod = serde_yaml::from_str(&format!("{{status: {status}}}")).unwrap();
        let is_starting = |received_bytes| {
            let news = News { download: Some(Download { received_bytes, ..Download::default() }), ..News::default() };
            Replica::of(&pod, news, &Time(Default::default())).unwrap().state == PodState::Starting
        };
        assert_eq!([0, 1].map(is_starting), [false, true]);
    }
}
