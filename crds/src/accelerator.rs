//! What counts as an accelerator. Elsewhere Weir calls each of them a GPU, as in the reason `NoGpu`.

use k8s_openapi::api::core::v1::ResourceRequirements;

use crate::spec::InferenceServiceSpec;

/// The devices whose resources are not named `VENDOR/gpu`, as NVIDIA's and AMD's are.
const OTHER_DEVICES: [&str; 7] = [
    "aws.amazon.com/neuron",
    "aws.amazon.com/neuroncore",
    "aws.amazon.com/neurondevice",
    "google.com/tpu",
    "gpu.intel.com/i915",
    "gpu.intel.com/xe",
    "habana.ai/gaudi",
];
/// How a quota's name for the devices of a DRA class ends.
const DEVICE_CLASS_QUOTA: &str = ".deviceclass.resource.k8s.io/devices";
/// Node labels, NVIDIA's and GKE's. Where one says `mps` or names time slices, `nvidia.com/gpu` is part of a card.
const SHARING_LABELS: [&str; 2] = ["nvidia.com/gpu.sharing-strategy", "cloud.google.com/gke-gpu-sharing-strategy"];

/// Whether a resource's name, or a quota's name for it, is that of an accelerator or of a slice of one.
pub fn is_gpu(resource: &str) -> bool {
    let resource = resource.strip_prefix("requests.").unwrap_or(resource);
    is_device(resource) || is_slice(resource) || resource.ends_with(DEVICE_CLASS_QUOTA)
}

/// Whether a container with these resources is given an accelerator.
pub fn has_gpus(resources: &ResourceRequirements) -> bool {
    let has_claims = resources.claims.as_ref().is_some_and(|claims| !claims.is_empty());
    has_claims || resources.limits.iter().flatten().any(|(name, amount)| is_gpu(name) && amount.0 != "0")
}

/// The accelerators that a container is given. A slice and a DRA claim each count as one.
pub fn count_gpus(resources: &ResourceRequirements) -> u32 {
    let limits = resources.limits.iter().flatten().filter(|(name, _)| is_gpu(name));
    let claims = resources.claims.iter().flatten().map(|_| 1);
    limits.filter_map(|(_, amount)| amount.0.parse().ok()).chain(claims).fold(0, u32::saturating_add)
}

fn is_device(resource: &str) -> bool {
    resource.ends_with("/gpu") || OTHER_DEVICES.contains(&resource)
}

fn is_slice(resource: &str) -> bool {
    resource.ends_with("/gpu.shared") || resource.contains("/mig-")
}

/// What a spec gives its engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gpus {
    None,
    /// So many whole devices, over which a model can be split.
    Whole(u32),
    /// A share of a card through NVIDIA's Multi-Process Service.
    Mps,
    /// Time slices, which may all be one card; MIG slices, which cannot be joined; or whatever a DRA claim holds.
    Uncounted,
}

impl Gpus {
    pub fn of(spec: &InferenceServiceSpec) -> Self {
        let resources = spec.engine.container_resources().unwrap_or_default();
        if !has_gpus(&resources) {
            return Self::None;
        }
        let limits = resources.limits.iter().flatten();
        let devices = limits.filter(|(name, _)| is_device(name)).filter_map(|(_, amount)| amount.0.parse().ok());
        let count = devices.fold(0, u32::saturating_add);
        match sharing_strategy(spec) {
            Some("mps") => Self::Mps,
            Some("time-slicing" | "time-sharing") => Self::Uncounted,
            _ if count == 0 => Self::Uncounted,
            _ => Self::Whole(count),
        }
    }
}

fn sharing_strategy(spec: &InferenceServiceSpec) -> Option<&str> {
    let selector = spec.pod.as_ref()?.node_selector.as_ref()?;
    SHARING_LABELS.iter().find_map(|&label| selector.get(label)).map(String::as_str)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gpus(engine: &str, node_selector: &str) -> Gpus {
        let spec =
            format!("{{model: {{source: x}}, engine: {{{engine}}}, pod: {{nodeSelector: {{{node_selector}}}}}}}");
        Gpus::of(&serde_yaml::from_str(&spec).unwrap())
    }

    #[test]
    fn whole_devices_of_any_vendor_are_counted_and_slices_are_not() {
        for (limit, expected) in [
            ("nvidia.com/gpu: 2", Gpus::Whole(2)),
            ("amd.com/gpu: '8'", Gpus::Whole(8)),
            ("gpu.intel.com/i915: 1, gpu.intel.com/millicores: 500", Gpus::Whole(1)),
            ("google.com/tpu: 4", Gpus::Whole(4)),
            ("aws.amazon.com/neuron: 1, vpc.amazonaws.com/efa: 8", Gpus::Whole(1)),
            ("nvidia.com/gpu.shared: 4", Gpus::Uncounted),
            ("nvidia.com/mig-1g.5gb: 2", Gpus::Uncounted),
            ("nvidia.com/gpu: 0", Gpus::None),
            ("cpu: 2, nvidia.com/hostdev: 1", Gpus::None),
        ] {
            assert_eq!(gpus(&format!("resources: {{limits: {{{limit}}}}}"), ""), expected, "{limit}");
        }
    }

    #[test]
    fn the_node_selector_tells_when_the_plain_name_is_part_of_a_card() {
        let two = "resources: {limits: {nvidia.com/gpu: 2}}";
        assert_eq!(gpus(two, "nvidia.com/gpu.sharing-strategy: none"), Gpus::Whole(2));
        assert_eq!(gpus(two, "nvidia.com/gpu.sharing-strategy: time-slicing"), Gpus::Uncounted);
        assert_eq!(gpus(two, "cloud.google.com/gke-gpu-sharing-strategy: time-sharing"), Gpus::Uncounted);
        assert_eq!(gpus(two, "nvidia.com/gpu.sharing-strategy: mps"), Gpus::Mps);
        assert_eq!(gpus("", "nvidia.com/gpu.sharing-strategy: mps"), Gpus::None);
    }

    #[test]
    fn a_claim_is_an_accelerator_of_unknown_size() {
        assert_eq!(gpus("resourceClaims: [{name: gpu, resourceClaimTemplateName: one}]", ""), Gpus::Uncounted);
    }

    #[test]
    fn a_quota_names_accelerators_in_its_own_way() {
        assert!(is_gpu("requests.nvidia.com/gpu"));
        assert!(is_gpu("requests.google.com/tpu"));
        assert!(is_gpu("gpu.nvidia.com.deviceclass.resource.k8s.io/devices"));
        assert!(!is_gpu("requests.memory"));
    }
}
