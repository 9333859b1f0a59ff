//! What Istio needs in order to encrypt calls to pods' own addresses.

use serde_json::{Value, json};

use crate::harness::commands::PATIENCE;
use crate::harness::namespace::Namespace;
use crate::harness::resources::fake;
use crate::support::eventually;

#[tokio::test]
async fn a_headless_service_lists_each_port_that_weir_calls_even_on_an_unready_pod() {
    let namespace = Namespace::new("mesh").await;
    namespace.apply(&fake("chat", json!({"engine": {"args": ["--startup", "1h"]}}))).await;
    for (flag, service, ports) in [("", "model", json!([8080, 9090])), ("-n weir-system", "gateway", json!([9090]))] {
        namespace.kubectl(&format!("{flag} apply -f examples/integrations/istio.yaml")).await;
        let slices = format!("{flag} endpointslices -l kubernetes.io/service-name=weir-{service}-pods");
        let slice = async || namespace.list(&slices).await.pop().unwrap_or_default();
        let slice = eventually(PATIENCE, slice, |slice| slice["endpoints"][0]["conditions"]["ready"] == true).await;
        let listed = slice["ports"].as_array().unwrap().iter();
        let mut tcp: Vec<_> = listed.filter(|port| port["name"].as_str().unwrap().starts_with("tcp-")).collect();
        tcp.sort_by_key(|port| port["port"].as_u64());
        assert_eq!(tcp.into_iter().map(|port| port["port"].clone()).collect::<Value>(), ports);
        namespace.kubectl(&format!("{flag} delete -f examples/integrations/istio.yaml")).await;
    }
}
