//! The HorizontalPodAutoscaler.

use k8s_openapi::api::autoscaling::v2::{
    CrossVersionObjectReference, HPAScalingPolicy, HPAScalingRules, HorizontalPodAutoscaler,
    HorizontalPodAutoscalerBehavior, HorizontalPodAutoscalerSpec, MetricIdentifier, MetricSpec, MetricTarget,
    ObjectMetricSource,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::Resource as _;
use weir_crds::{InferenceService, InferenceServiceSpec, Mode};

use super::meta;
use crate::model::resource::Resource;
use crate::model::snapshot::Metric;

/// Only in `HPA` mode.
pub fn hpa(resource: &Resource, spec: &InferenceServiceSpec) -> Option<HorizontalPodAutoscaler> {
    let scaling = spec.scaling.as_ref().filter(|scaling| scaling.mode == Mode::Hpa)?;
    let itself = CrossVersionObjectReference {
        api_version: Some(InferenceService::api_version(&()).into()),
        kind: InferenceService::kind(&()).into(),
        name: resource.name.clone(),
    };
    let max_replicas = scaling.max_replicas?.cast_signed();
    let follows_weir = scaling.metrics.is_empty();
    let spec = HorizontalPodAutoscalerSpec {
        min_replicas: Some(scaling.min_replicas.cast_signed()),
        max_replicas,
        metrics: Some(if follows_weir { vec![desired_replicas(itself.clone())] } else { scaling.metrics.clone() }),
        behavior: scaling.behavior.clone().or_else(|| follows_weir.then(|| at_once(max_replicas))),
        scale_target_ref: itself,
    };
    Some(HorizontalPodAutoscaler { metadata: meta::metadata(resource), spec: Some(spec), status: None })
}

/// With an average of one for each pod, the metric is the count.
fn desired_replicas(described_object: CrossVersionObjectReference) -> MetricSpec {
    let source = ObjectMetricSource {
        described_object,
        metric: MetricIdentifier { name: Metric::DesiredReplicas.name().into(), selector: None },
        target: MetricTarget {
            type_: "AverageValue".into(),
            average_value: Some(Quantity("1".into())),
            ..Default::default()
        },
    };
    MetricSpec { type_: "Object".into(), object: Some(source), ..MetricSpec::default() }
}

/// The policy has already waited before it asks for fewer.
fn at_once(max_replicas: i32) -> HorizontalPodAutoscalerBehavior {
    let rules = HPAScalingRules {
        stabilization_window_seconds: Some(0),
        policies: Some(vec![HPAScalingPolicy { type_: "Pods".into(), value: max_replicas, period_seconds: 1 }]),
        ..HPAScalingRules::default()
    };
    HorizontalPodAutoscalerBehavior { scale_up: Some(rules.clone()), scale_down: Some(rules) }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::resource;

    #[test]
    fn metrics_of_the_user_replace_ours_and_keep_the_usual_behavior() {
        let built = |scaling: &str| {
            let resource =
                resource(&format!("{{model: {{source: 'hf://o/r/m.gguf'}}, scaling: {{maxReplicas: 3, {scaling}}}}}"));
            json!(hpa(&resource, resource.spec.as_ref().unwrap()))["spec"].clone()
        };
        assert_eq!(built("mode: Auto"), Value::Null);
        assert_eq!(built("mode: HPA")["metrics"][0]["object"]["metric"]["name"], "weir_desired_replicas");
        let own = built(
            "mode: HPA, metrics: [{type: Pods, pods: {metric: {name: m}, target: {type: AverageValue, averageValue: 4}}}]",
        );
        assert_eq!(
            (&own["metrics"][0]["pods"]["target"]["averageValue"], &own["behavior"]),
            (&json!("4"), &Value::Null)
        );
    }
}
