//! What a service's owner could change.

use kube::ResourceExt;
use weir_crds::{InferenceServiceSpec, Mode};
use weir_protocol::health::{Level, Reason};
use weir_protocol::source::ModelSource;

use crate::service::Service;

/// From here on, a cache is worth its claim.
const SLOW_START_SECONDS: f64 = 60.0;

pub fn advice(service: &Service) -> Vec<String> {
    if !service.is_observed() {
        return vec![
            "The operator has not seen the latest spec. Check that it runs, and serves this namespace.".into(),
        ];
    }
    let mut lines: Vec<String> = for_reason(service.reason()).map(Into::into).into_iter().collect();
    if service.fell_asleep_broken() {
        lines.push("Mend what kept its pods from starting. The next request tries them again.".into());
    }
    lines.extend(service.status.trial.iter().map(|it| format!("Revision {} is on trial. {}", it.revision, it.message)));
    if let Some(spec) = &service.spec {
        lines.splice(..0, for_count(service, spec));
        lines.extend(for_slow_start(service, spec));
    }
    if service.status.condition("UpToDate").is_some_and(|condition| condition.reason == "RestartPending") {
        lines.push(format!(
            "To move it to the Weir that is installed, run: {}",
            kubectl(service, "rollout restart deployment NAME")
        ));
    }
    if lines.is_empty() { vec!["Nothing.".into()] } else { lines }
}

fn kubectl(service: &Service, command: &str) -> String {
    format!(
        "kubectl {} -n {}",
        command.replace("NAME", &service.object.name_any()),
        service.object.namespace().unwrap_or_default()
    )
}

fn for_count(service: &Service, spec: &InferenceServiceSpec) -> Option<String> {
    use Reason::*;
    let (status, most) = (&service.status, spec.scaling.as_ref().and_then(|scaling| scaling.max_replicas));
    let in_flight = status.load.as_ref().map_or(0, |load| load.in_flight.unsigned_abs());
    let is_short = matches!(service.reason(), HighLoad | Overloaded | RefusingRequests | TargetMissed)
        || (service.reason() == ScaledToZero && spec.mode() == Mode::Manual);
    let inactive_hpa = status.condition("ScalingActive").filter(|it| it.status != "True" && spec.mode() == Mode::Hpa);
    match service.holds("ScalingLimited").map(|condition| condition.reason.as_str()) {
        Some("MaxReplicas") => Some(format!("Raise scaling.maxReplicas above {}.", most?)),
        Some("PoolFull") => {
            Some("Ask whoever runs its GpuPool for a guarantee, a higher priority or more GPUs.".into())
        }
        Some(_) if service.reason() == PodRejected => None,
        Some(_) => Some("Make room for more pods, or ask for less in engine.resources.".into()),
        None if inactive_hpa.is_some() => {
            Some(format!("See why the HPA is not acting: {}", kubectl(service, "describe hpa NAME")))
        }
        None if !is_short => None,
        None if status.ready_replicas < status.desired_replicas => {
            let broken = status.pods.iter().find(|pod| !pod.ready && pod.health == Some(Level::Critical));
            Some(broken.map_or("Wait: more replicas are starting.".into(), |pod| {
                format!(
                    "Mend the pod that is {}: {}",
                    pod.reason,
                    kubectl(service, &format!("describe pod {}", pod.name))
                )
            }))
        }
        None if spec.mode() == Mode::Manual => {
            let replicas = in_flight.div_ceil(spec.engine.slots().into()).max(u64::from(spec.replicas) + 1);
            let command = kubectl(service, "scale infer NAME");
            Some(format!("Set scaling.maxReplicas, so that Weir scales it, or run: {command} --replicas {replicas}"))
        }
        None => Some("Weir adds replicas if the load lasts. To be ready for bursts, raise scaling.minReplicas.".into()),
    }
}

fn for_slow_start(service: &Service, spec: &InferenceServiceSpec) -> Option<String> {
    let seconds =
        service.status.learned.as_ref()?.cold_start_seconds.filter(|&seconds| seconds >= SLOW_START_SECONDS)?;
    let downloads = spec.model.cache_claim.is_none() && spec.model.source.parse::<ModelSource>().ok()?.is_download();
    downloads.then(|| {
        format!("Each pod downloads the model, and starts in {seconds:.0} s. Set model.cacheClaim to download it once.")
    })
}

fn for_reason(reason: Reason) -> Option<&'static str> {
    use Reason::*;
    Some(match reason {
        Serving | ScaledToZero | Draining | Starting | HighLoad | Overloaded | Unknown => return None,
        WaitingForNode | Moving | ReplicasMissing => "Wait: a pod is on its way.",
        DrainBlocked => "Make room on another node, or uncordon this one. To accept an outage, delete the pod.",
        NodeLost => "Have that node checked. Its pods are replaced where there is room.",
        Evicted => "Request what the node ran short of in engine.resources, such as ephemeral-storage for the model.",
        RollingOut => "With one GPU spare, a rollout would cost no replica.",
        TargetMissed => "If the count is already as high as you will pay for, raise scaling.target.timeToFirstToken.",
        RefusingRequests => "If clients would rather wait than be refused, raise queue.maxLength and queue.maxWait.",
        MemoryPressure | OutOfMemory => {
            "Raise the memory in engine.resources, or lower engine.slots or engine.contextLength."
        }
        KvCachePressure => "Lower engine.slots, or give the engine more memory for its cache.",
        GpuThrottled | GpuLost => "Have that pod's node checked, and cordon it meanwhile.",
        GpuUnavailable => "Set engine.image to a build for this GPU, and check the node's driver.",
        EngineDown | EngineStalled | EngineCrashed => "Read that pod's log, with --previous once it has restarted.",
        EngineFailing | EngineSilent => "Read that pod's log. Delete the pod if the others are well.",
        RequestsFailing => "Read the engines' logs, and see in weir_requests_total whose requests end in an error.",
        KeysNotEnforced => {
            "Pods that cannot check the keys get no requests. If new pods do not replace them, mend what stops those."
        }
        AdapterFailed => "Correct that adapter's source, or remove it from adapters.",
        StaleData => "Check that the operator can reach port 9090 of the pods and the gateways.",
        ModelNotFound | InvalidModel => "Correct model.source.",
        ModelAccessDenied => {
            "Correct model.source, or set model.secretName to a Secret whose token or keys may read it."
        }
        ChecksumMismatch => "Correct model.sha256, or pin model.source to the revision that has it.",
        DownloadFailed => "Check the pods' way to the model, the chart's hub.proxy, and the node's disk.",
        ImagePullFailed => "Correct the image's name, or set pod.imagePullSecrets.",
        Unschedulable | NoGpu | QuotaExceeded | SecretNotFound | ClaimNotFound | RolloutFailed | PodRejected
        | NameTaken | InvalidSpec | ApplyFailed => "Do as the message above says.",
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::service::testing::{condition, service};

    #[test]
    fn the_advice_fits_the_mode_and_the_limit() {
        let busy =
            "reason: Overloaded, load: {inFlight: 30, queueDepth: 26, slots: 4, tokensPerSecond: 9}, readyReplicas: 1";
        let limited = condition("ScalingLimited", "True", "MaxReplicas");
        let broken = "{name: chat-1, health: Critical, reason: OutOfMemory, ready: false}";
        let auto = "scaling: {maxReplicas: 3}";
        for (spec, status, expected) in [
            ("", "reason: Serving".into(), "Nothing."),
            ("", format!("{busy}, desiredReplicas: 1"), "kubectl scale infer chat -n team --replicas 8"),
            (auto, format!("{busy}, desiredReplicas: 2"), "more replicas are starting"),
            (auto, format!("{busy}, conditions: [{limited}]"), "Raise scaling.maxReplicas above 3."),
            (auto, format!("{busy}, desiredReplicas: 2, pods: [{broken}]"), "describe pod chat-1 -n team"),
            (auto, format!("{busy}, conditions: [{}]", condition("ScalingLimited", "True", "PoolFull")), "its GpuPool"),
            (auto, "health: OK, reason: ScaledToZero".into(), "Nothing."),
            (auto, "health: Warning, reason: ScaledToZero".into(), "kept its pods from starting"),
            (auto, "health: Critical, reason: KeysNotEnforced".into(), "cannot check the keys"),
            ("", "reason: Serving, learned: {fingerprint: f, coldStartSeconds: 200}".into(), "model.cacheClaim"),
            ("replicas: many", "reason: InvalidSpec".into(), "the message above"),
        ] {
            let advice = advice(&service(spec, &status));
            assert!(advice.len() == 1 && advice[0].contains(expected), "{advice:?}");
        }
    }
}
