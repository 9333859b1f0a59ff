//! The Service. The gateway finds the pods through it too.

use k8s_openapi::api::core::v1::{Service, ServicePort, ServiceSpec};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use weir_protocol::pod::PROXY_PORT;

use super::meta;
use crate::model::names::KEYS_ENFORCED;
use crate::model::resource::Resource;

pub fn service(resource: &Resource, keys_label: Option<&str>) -> Service {
    let port = ServicePort {
        name: Some("http".into()),
        port: 80,
        target_port: Some(IntOrString::Int(PROXY_PORT.into())),
        ..ServicePort::default()
    };
    let mut selector = meta::selector(resource);
    if let Some(label) = keys_label {
        selector.insert(label.into(), KEYS_ENFORCED.into());
    }
    let spec = ServiceSpec { selector: Some(selector), ports: Some(vec![port]), ..ServiceSpec::default() };
    Service { metadata: meta::metadata(resource), spec: Some(spec), status: None }
}
