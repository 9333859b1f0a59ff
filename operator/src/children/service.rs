use k8s_openapi::api::core::v1::{Service, ServicePort, ServiceSpec};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use weir_crds::InferenceService;
use weir_protocol::pod::PROXY_PORT;

pub fn service(resource: &InferenceService) -> Service {
    let port = ServicePort {
        name: Some("http".into()),
        port: 80,
        target_port: Some(IntOrString::Int(PROXY_PORT.into())),
        ..ServicePort::default()
    };
    Service {
        metadata: super::metadata(resource),
        spec: Some(ServiceSpec {
            selector: Some(super::selector(resource)),
            ports: Some(vec![port]),
            ..ServiceSpec::default()
        }),
        status: None,
    }
}
