//! Names each way in which Kubernetes says that a pod cannot run, and says what to do about it.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod, PodCondition};
use weir_protocol::crash;
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;

use super::names::{ENGINE, FETCH};

pub fn condition<'a>(pod: &'a Pod, kind: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.iter().flatten().find(|condition| condition.type_ == kind)
}

pub fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status
        .iter()
        .flat_map(|status| status.init_container_statuses.iter().chain(&status.container_statuses).flatten())
}

pub fn of_containers(pod: &Pod) -> Option<Failure> {
    containers(pod).filter(|container| !container.ready).find_map(of_container)
}

/// A quota or an admission policy refuses the pods, so no pod can show it.
pub fn of_deployment(deployment: &Deployment) -> Option<Failure> {
    let mut conditions = deployment.status.as_ref()?.conditions.iter().flatten();
    let refused = conditions.find(|condition| condition.type_ == "ReplicaFailure" && condition.status == "True")?;
    Some(of_refusal(refused.message.as_deref().unwrap_or_default()))
}

/// From the API server's words for a pod that it will not create.
pub fn of_refusal(words: &str) -> Failure {
    // What comes before is the name of a pod that never was.
    let words = words.split_once("is forbidden: ").map_or(words, |(_, cause)| cause);
    if words.starts_with("exceeded quota") {
        advised(Reason::QuotaExceeded, "Raise the namespace's ResourceQuota, or ask for less", words)
    } else if words.starts_with("failed quota") {
        advised(Reason::QuotaExceeded, "Set what the quota needs in engine.resources and pod.sidecarResources", words)
    } else {
        advised(Reason::PodRejected, "Kubernetes refuses the pods. Correct the resource's pod or engine", words)
    }
}

/// From the Event of a volume that cannot be mounted or attached, if waiting will not mend it.
pub fn of_volume(words: &str) -> Option<Failure> {
    if words.contains("Multi-Attach") {
        Some(advised(Reason::Unschedulable, "Use a ReadWriteMany claim, or keep the pods on one node", words))
    } else {
        missing_object(words)
    }
}

fn missing_object(words: &str) -> Option<Failure> {
    let is_missing =
        words.contains("not found") || words.contains("couldn't find key") || words.contains("non-existent");
    if is_missing && (words.contains("secret \"") || words.contains("in Secret ") || words.contains("secret key")) {
        Some(advised(
            Reason::SecretNotFound,
            "Create the Secret with that key in this namespace, or correct its name",
            words,
        ))
    } else {
        let is_map = is_missing && words.to_lowercase().contains("configmap");
        is_map
            .then(|| advised(Reason::PodRejected, "Create the ConfigMap in this namespace, or correct its name", words))
    }
}

/// A fault lasts through the container's retries, until it is ready, so that status does not flap.
pub fn of_container(container: &ContainerStatus) -> Option<Failure> {
    let state = container.state.as_ref()?;
    let waiting = state.waiting.as_ref();
    match waiting.and_then(|waiting| waiting.reason.as_deref()) {
        // The kubelet alternates between the first two, with different messages.
        Some("ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName") => {
            let message = format!("Cannot pull {}. Check the name and pod.imagePullSecrets.", container.image);
            Some(Failure::new(Reason::ImagePullFailed, message))
        }
        Some("CreateContainerConfigError" | "CreateContainerError") => {
            let (words, advice) = (waiting?.message.as_deref()?, format!("Correct the {} container", container.name));
            missing_object(words).or_else(|| Some(advised(Reason::PodRejected, &advice, words)))
        }
        _ => {
            let ended = state.terminated.as_ref().or_else(|| container.last_state.as_ref()?.terminated.as_ref())?;
            (ended.exit_code != 0 || container.name == ENGINE).then(|| of_exit(&container.name, ended))
        }
    }
}

fn of_exit(container: &str, ended: &ContainerStateTerminated) -> Failure {
    if ended.reason.as_deref() == Some("OOMKilled") {
        let field = if container == ENGINE { "engine.resources" } else { "pod.sidecarResources" };
        return Failure::new(
            Reason::OutOfMemory,
            format!("The {container} container ran out of memory. Raise {field}."),
        );
    }
    // The runtime's words for a container that it found dead at boot.
    if ended.exit_code == 255 && ended.reason.as_deref() == Some("Unknown") {
        return Failure::new(Reason::NodeLost, "Its node has restarted, so it is starting again.");
    }
    // Either a failure that Weir's own program wrote, or the end of the container's log.
    let written = ended.message.as_deref().unwrap_or_default();
    if let Some(failure) = written.lines().next().and_then(Failure::parse) {
        return failure;
    }
    let reason = if container == FETCH { Reason::DownloadFailed } else { Reason::EngineCrashed };
    Failure::new(reason, crash::message(container, ended.exit_code, crash::recognise(written).as_ref()))
}

/// The advice comes first, since a long message loses its end.
pub fn advised(reason: Reason, advice: &str, words: &str) -> Failure {
    Failure::new(reason, format!("{advice}. Kubernetes says: {words}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volume_is_a_fault_only_when_waiting_will_not_mend_it() {
        for (words, expected) in [
            ("MountVolume.SetUp failed for volume \"k\" : secret \"keys\" not found", Some(Reason::SecretNotFound)),
            ("MountVolume.SetUp failed for volume \"k\" : configmap \"c\" not found", Some(Reason::PodRejected)),
            ("Multi-Attach error for volume \"pvc-1\" Volume is already used by pod(s) a", Some(Reason::Unschedulable)),
            ("failed to sync secret cache: timed out waiting for the condition", None),
        ] {
            assert_eq!(of_volume(words).map(|failure| failure.reason), expected, "{words}");
        }
    }

    #[test]
    fn a_crash_is_told_by_its_cause_and_never_by_the_words_of_its_log() {
        for (log, expected) in [
            (
                "handling PROMPT\nValueError: bad shape\n",
                "exited with code 1. See `kubectl logs --previous -c engine`.",
            ),
            ("handling PROMPT\ntorch.OutOfMemoryError: CUDA out of memory.\n", "Lower engine.slots"),
            ("max_tokens_per_mm_item (1500) is larger than max_num_batched_tokens (896).", "Raise engine.slots"),
            ("error: unexpected argument '--PROMPT' found", "Check engine.args."),
            ("InvalidModel: it is cut short\nhandling PROMPT", "it is cut short"),
        ] {
            let ended = ContainerStateTerminated { exit_code: 1, message: Some(log.into()), ..Default::default() };
            let message = of_exit(ENGINE, &ended).message;
            assert!(message.contains(expected) && !message.contains("PROMPT"), "{message}");
        }
    }
}
