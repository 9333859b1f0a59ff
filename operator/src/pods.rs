//! What state each pod is in, from the kubelet's status and the sidecar's report.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod, PodCondition};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::SignedDuration;
use kube::ResourceExt;
use weir_protocol::failure::Failure;
use weir_protocol::health::{Level, Reason, Verdict};
use weir_protocol::report::LoadReport;

use crate::children::{ENGINE, FETCH, SIDECAR};

/// Attaching a disk can take a minute or two.
const LONGEST_PREPARATION: SignedDuration = SignedDuration::from_mins(3);

#[derive(Clone, Debug, PartialEq)]
pub enum PodState {
    Starting,
    Serving,
    /// Not serving, and not on its way to.
    Faulty(Failure),
    /// Deleted, and finishing its requests.
    Draining,
}

#[derive(Clone, Debug)]
pub struct Replica<'a> {
    pub name: String,
    pub state: PodState,
    /// Only while it is fresh.
    pub report: Option<&'a LoadReport>,
    /// Its sidecar is said to run, so a report is due.
    pub has_sidecar: bool,
}

impl<'a> Replica<'a> {
    /// `None` for a pod that has ended for good, such as an evicted one.
    pub fn of(pod: &Pod, report: Option<&'a LoadReport>, now: &Time) -> Option<Self> {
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
                reported => fault(pod, now).or(reported),
            };
            fault.map_or(PodState::Starting, PodState::Faulty)
        };
        Some(Self { name: pod.name_any(), state, report, has_sidecar: sidecar_address(pod).is_some() })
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

/// Where the pod's sidecar listens, once it runs.
pub fn sidecar_address(pod: &Pod) -> Option<IpAddr> {
    let sidecar = containers(pod).find(|container| container.name == SIDECAR)?;
    sidecar.state.as_ref()?.running.as_ref()?;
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

fn fault(pod: &Pod, now: &Time) -> Option<Failure> {
    let unscheduled =
        condition(pod, "PodScheduled").filter(|scheduled| scheduled.reason.as_deref() == Some("Unschedulable"));
    if let Some(unscheduled) = unscheduled {
        return Some(Failure::new(Reason::Unschedulable, unscheduled.message.clone().unwrap_or_default()));
    }
    // The kubelet tells of a missing volume only in Events.
    let unprepared = condition(pod, "PodReadyToStartContainers").filter(|prepared| prepared.status == "False");
    let since = unprepared.and_then(|unprepared| unprepared.last_transition_time.as_ref());
    if since.is_some_and(|since| now.0.duration_since(since.0) > LONGEST_PREPARATION) {
        let message = "Its volumes or network are not ready. Check that the Secrets and ConfigMaps it mounts exist; see its Events.";
        return Some(Failure::new(Reason::PodRejected, message));
    }
    containers(pod).filter(|container| !container.ready).find_map(container_fault)
}

/// A fault lasts through the container's retries, until it is ready, so that status does not flap.
fn container_fault(container: &ContainerStatus) -> Option<Failure> {
    let state = container.state.as_ref()?;
    let waiting = state.waiting.clone().unwrap_or_default();
    match waiting.reason.as_deref() {
        // The kubelet alternates between the first two, with different messages.
        Some("ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName") => {
            let message = format!("Cannot pull {}. Check the name and pod.imagePullSecrets.", container.image);
            Some(Failure::new(Reason::ImagePullFailed, message))
        }
        Some("CreateContainerConfigError" | "CreateContainerError") => {
            Some(Failure::new(Reason::PodRejected, format!("Cannot start {}: {}", container.name, waiting.message?)))
        }
        _ => {
            let ended = state.terminated.as_ref().or_else(|| container.last_state.as_ref()?.terminated.as_ref())?;
            (ended.exit_code != 0 || container.name == ENGINE).then(|| exit_fault(&container.name, ended))
        }
    }
}

fn exit_fault(container: &str, ended: &ContainerStateTerminated) -> Failure {
    if ended.reason.as_deref() == Some("OOMKilled") {
        let field = if container == ENGINE { "engine.resources" } else { "pod.sidecarResources" };
        return Failure::new(
            Reason::OutOfMemory,
            format!("The {container} container ran out of memory. Raise {field}."),
        );
    }
    let words = ended.message.as_deref().unwrap_or_default();
    Failure::parse(words).unwrap_or_else(|| {
        let reason = if container == FETCH { Reason::DownloadFailed } else { Reason::EngineCrashed };
        let words = if words.is_empty() { "see its log" } else { words };
        Failure::new(reason, format!("The {container} container exited with code {}: {words}", ended.exit_code))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state(status: &str) -> Option<PodState> {
        let pod = serde_yaml::from_str(&format!("{{metadata: {{name: p}}, status: {status}}}")).unwrap();
        Replica::of(&pod, None, &Time("2030-01-01T00:04:00Z".parse().unwrap())).map(|replica| replica.state)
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
}
