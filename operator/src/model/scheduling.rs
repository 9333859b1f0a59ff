//! Why a pod has no node, and whether another pod's place would do.

use k8s_openapi::api::core::v1::Pod;
use weir_crds::{has_gpus, is_gpu};
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;

use super::faults::{advised, condition};
use super::model_size::DISK;

/// The Events by which Karpenter and cluster-autoscaler tell that a node is on its way for a pod.
pub const NODE_ORDERED_EVENTS: [&str; 2] = ["Nominated", "TriggeredScaleUp"];

const GATE_MESSAGE: &str = "A scheduling gate holds it. If that is Kueue's, check the quota of its queue.";

pub fn fault(pod: &Pod) -> Option<Failure> {
    let scheduled = condition(pod, "PodScheduled")?;
    let mut resources = pod.spec.iter().flat_map(|spec| &spec.containers).filter_map(|it| it.resources.as_ref());
    match scheduled.reason.as_deref()? {
        "Unschedulable" => {
            Some(of_scheduler(scheduled.message.as_deref().unwrap_or_default(), resources.any(has_gpus)))
        }
        // The condition outlasts the gate.
        "SchedulingGated" if is_gated(pod) => Some(Failure::new(Reason::QuotaExceeded, GATE_MESSAGE)),
        _ => None,
    }
}

/// Whether the pod itself shows that something is finding it a place: a queue such as Kueue, or preemption.
pub fn is_promised_node(pod: &Pod) -> bool {
    is_gated(pod) || pod.status.as_ref().is_some_and(|status| status.nominated_node_name.is_some())
}

fn is_gated(pod: &Pod) -> bool {
    pod.spec.iter().any(|spec| spec.scheduling_gates.iter().flatten().next().is_some())
}

/// Whether a pod lacks a volume that another of the service's pods holds.
pub fn lacks_held_volume(shortage: &Failure) -> bool {
    shortage.message.contains("Multi-Attach") || shortage.message.contains("ReadWriteOncePod")
}

/// Whether a shortage could end if another of the service's pods went. A pod that `is_resized` may lack CPU or memory
/// that no other pod holds.
pub fn may_yield_to_room(shortage: &Failure, is_resized: bool) -> bool {
    let says = |signs: &[&str]| signs.iter().any(|sign| shortage.message.contains(sign));
    let quota_gpus = |heading: &str| -> Option<u32> {
        let amounts = shortage.message.split_once(heading)?.1.split(' ').next()?.split(',');
        amounts.filter_map(|amount| amount.split_once('=')).find(|(name, _)| is_gpu(name))?.1.parse().ok()
    };
    // An old pod that requests no disk frees none.
    if is_resized && says(&[DISK]) {
        return false;
    }
    shortage.reason == Reason::NoGpu
        || lacks_held_volume(shortage)
        || says(&["anti-affinity", "Too many pods"])
        || (says(&["Insufficient", "exceeded quota", GATE_MESSAGE]) && !is_resized)
        || quota_gpus("requested: ").zip(quota_gpus("limited: ")).is_some_and(|(asked, most)| asked <= most)
}

/// The scheduler counts each reason over all nodes, and every node without GPUs lacks one. So GPUs are the cause only
/// if no node that has them is ruled out for something else.
fn of_scheduler(words: &str, asks_for_gpu: bool) -> Failure {
    let words = words.split(" preemption:").next().unwrap_or(words).trim_end_matches(" no new claims to deallocate,");
    let most_nodes_lacking =
        |gpus: bool| shortages(words).filter(|it| is_gpu(it.resource) == gpus).map(|it| it.nodes).max();
    let lacks_gpu = most_nodes_lacking(true).is_some_and(|nodes| Some(nodes) >= most_nodes_lacking(false));
    let mut taints = words.split("untolerated taint {").skip(1).filter_map(|after| after.split('}').next());
    if asks_for_gpu && taints.any(|taint| ["gpu", "nvidia", "accelerator"].iter().any(|sign| taint.contains(sign))) {
        advised(Reason::Unschedulable, "Add the GPU nodes' taint to pod.tolerations", words)
    } else if lacks_gpu || words.contains("cannot allocate all claims") {
        advised(Reason::NoGpu, "No node has a free GPU for it. Add or free one, or check the device plugin", words)
    } else if shortages(words).any(|it| it.resource == DISK) {
        let advice =
            "No node has the disk for the model. Add one, or request less ephemeral-storage in engine.resources";
        advised(Reason::Unschedulable, advice, words)
    } else if words.contains("persistentvolumeclaim") && words.contains("not found") {
        advised(Reason::ClaimNotFound, "Create the claim in this namespace, or correct its name", words)
    } else {
        advised(Reason::Unschedulable, "No node can take it. Add one, or change engine.resources or pod", words)
    }
}

struct Shortage<'a> {
    nodes: u32,
    resource: &'a str,
}

/// Each "2 Insufficient memory" of a message.
fn shortages(words: &str) -> impl Iterator<Item = Shortage<'_>> {
    words.split([',', ':']).filter_map(|part| {
        let (nodes, after) = part.trim().split_once(" Insufficient ")?;
        Some(Shortage { nodes: nodes.parse().ok()?, resource: after.split(' ').next()?.trim_end_matches('.') })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gpus_are_the_cause_only_if_no_node_with_a_free_one_is_ruled_out_otherwise() {
        let control_plane = "1 node(s) had untolerated taint {node-role.kubernetes.io/control-plane: }";
        for (words, expected) in [
            ("1 Insufficient cpu, 2 Insufficient nvidia.com/gpu. no new claims", "NoGpu"),
            ("1 Insufficient nvidia.com/mig-1g.5gb.", "NoGpu"),
            ("3 cannot allocate all claims.", "NoGpu"),
            (&format!("{control_plane}, 2 Insufficient nvidia.com/gpu."), "NoGpu"),
            ("2 Insufficient nvidia.com/gpu, 3 Insufficient memory.", "Unschedulable: No node can take it"),
            ("1 node(s) had untolerated taint {sku: gpu}, 2 Insufficient nvidia.com/gpu.", "pod.tolerations"),
            ("1 Insufficient cpu, 2 node(s) had untolerated taint {nvidia.com/gpu: }", "pod.tolerations"),
            ("1 Insufficient ephemeral-storage.", "No node has the disk"),
            ("persistentvolumeclaim \"models\" not found.", "ClaimNotFound"),
        ] {
            let failure = of_scheduler(&format!("0/3 nodes are available: {words}"), true).to_string();
            assert!(failure.contains(expected), "{failure}");
        }
        let on_cpu = of_scheduler("1 Insufficient cpu, 2 node(s) had untolerated taint {nvidia.com/gpu: }", false);
        assert!(on_cpu.message.starts_with("No node can take it"), "{on_cpu}");
    }

    #[test]
    fn room_is_not_made_for_a_pod_that_could_never_fit() {
        let quota =
            |asked| format!("exceeded quota: q, requested: a.io/gpu={asked}, used: a.io/gpu=1, limited: a.io/gpu=1");
        for (words, expected) in [
            ("1 Insufficient memory.".into(), [true, false]),
            (GATE_MESSAGE.into(), [true, false]),
            ("1 Insufficient ephemeral-storage, 1 Too many pods.".into(), [true, false]),
            (quota(1), [true, true]),
            (quota(2), [true, false]),
        ] {
            let shortage = Failure::new(Reason::Unschedulable, &words);
            assert_eq!([false, true].map(|is_resized| may_yield_to_room(&shortage, is_resized)), expected, "{words}");
        }
    }
}
