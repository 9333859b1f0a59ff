//! The gateway behind a real Traefik, and its spans in a real OTLP receiver.

use std::net::SocketAddr;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::harness::callers::Platform;
use crate::harness::commands::{PATIENCE, beside_the_cluster, free_port, in_cluster, install, run};
use crate::harness::namespace::Namespace;
use crate::harness::resources::fake;
use crate::support::eventually;

const GROUP: &str = "gateway.networking.k8s.io";

/// The kinds that Traefik watches. No package has their definitions, so these have no schema, and Traefik is the judge.
async fn define_gateway_api(namespace: &Namespace) {
    for (kind, plural, scope) in [
        ("GatewayClass", "gatewayclasses", "Cluster"),
        ("Gateway", "gateways", "Namespaced"),
        ("HTTPRoute", "httproutes", "Namespaced"),
        ("GRPCRoute", "grpcroutes", "Namespaced"),
        ("TLSRoute", "tlsroutes", "Namespaced"),
        ("ReferenceGrant", "referencegrants", "Namespaced"),
        ("BackendTLSPolicy", "backendtlspolicies", "Namespaced"),
    ] {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let versions = ["v1", "v1beta1"].map(|name| {
            json!({"name": name, "served": true, "storage": name == "v1", "schema": schema, "subresources": {"status": {}}})
        });
        let name = format!("{plural}.{GROUP}");
        let definition = json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": name, "annotations": {"api-approved.kubernetes.io": "unapproved, for a test"}},
            "spec": {"group": GROUP, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": versions},
        });
        namespace.apply(&definition).await;
        namespace.kubectl(&format!("wait crd {name} --for condition=Established")).await;
    }
}

#[tokio::test]
async fn a_stream_passes_through_traefik_by_the_charts_route_and_its_spans_reach_a_receiver() {
    let namespace = Namespace::alone("outside").await;
    let platform = Platform(&namespace);
    namespace.apply(&fake("chat", json!({"access": "Callers"}))).await;
    let key = platform.add_caller("team", json!({})).await;
    define_gateway_api(&namespace).await;
    let port = free_port();
    let object = |kind: &str, spec: Value| json!({"apiVersion": format!("{GROUP}/v1"), "kind": kind, "metadata": {"name": "public"}, "spec": spec});
    namespace.apply(&object("GatewayClass", json!({"controllerName": "traefik.io/gateway-controller"}))).await;
    let listener =
        json!({"name": "web", "protocol": "HTTP", "port": port, "allowedRoutes": {"namespaces": {"from": "All"}}});
    namespace.apply(&object("Gateway", json!({"gatewayClassName": "public", "listeners": [listener]}))).await;
    namespace.until_serving("chat", 1).await;

    let node = namespace.pods("chat").await[0]["status"]["hostIP"].as_str().unwrap().parse().unwrap();
    let [grpc, http] = [0; 2].map(|_| SocketAddr::new(node, free_port()));
    let log = tempfile::NamedTempFile::new().unwrap();
    let mut receiver = in_cluster("tests/cluster/otlp-receiver.sh");
    receiver.args([grpc, http].map(|address| address.to_string())).stdin(Stdio::piped());
    let _receiver = receiver.stdout(log.reopen().unwrap()).stderr(Stdio::null()).spawn().unwrap();
    let received = async || std::fs::read_to_string(&log).unwrap();

    for (protocol, address, is_route, trace) in [("http/protobuf", http, true, "a"), ("grpc", grpc, false, "b")] {
        let variables = json!([
            {"name": "OTEL_EXPORTER_OTLP_ENDPOINT", "value": format!("http://{address}")},
            {"name": "OTEL_EXPORTER_OTLP_PROTOCOL", "value": protocol},
        ]);
        let parents = json!([{"name": "public", "namespace": namespace.name}]);
        let gateway = json!({
            "extraEnv": variables,
            "httpRoute": {"enabled": is_route, "parentRefs": parents, "hostnames": ["llm.example.com"]},
            "ingress": {"enabled": !is_route, "host": "llm.example.com"},
        });
        install(&format!("--set-json {}", json!({"gateway": gateway}))).await.unwrap();
        namespace.settle("gateway").await;
        let port = if is_route { port } else { free_port() };
        let provider = if is_route { "kubernetesGateway" } else { "kubernetesIngress" };
        let flags = format!("--entryPoints.web.address=127.0.0.1:{port} --global.checkNewVersion=false");
        let _traefik = beside_the_cluster(&format!("traefik --providers.{provider} {flags}"));

        let trace = trace.repeat(32);
        let ask = async |tokens: u32| {
            let mut curl = in_cluster("curl");
            curl.args([
                "--silent",
                "--fail-with-body",
                "--noproxy",
                "*",
                "--write-out",
                "%{time_starttransfer} %{time_total}",
            ]);
            for header in [
                "host: llm.example.com".into(),
                format!("x-api-key: {key}"),
                format!("traceparent: 00-{trace}-{}-01", "c".repeat(16)),
            ] {
                curl.args(["--header", &header]);
            }
            let body = json!({"model": format!("{}/chat", namespace.name), "stream": true, "max_tokens": tokens});
            run(curl.args(["--json", &body.to_string(), &format!("http://127.0.0.1:{port}/v1/chat/completions")]), "")
                .await
        };
        eventually(PATIENCE, async || ask(1).await, Result::is_ok).await.unwrap();
        // It lasts 17 s, which is past the default time-out of some proxies.
        let answer = ask(1700).await.unwrap();
        let (events, times) = answer.split_at(answer.rfind('\n').unwrap() + 1);
        assert!(weir_testkit::client::events(events).unwrap().len() >= 1700);
        let times: Vec<f64> = times.split(' ').map(|time| time.parse().unwrap()).collect();
        assert!(times[0] < times[1] / 2.0, "it was held back: {times:?}");
        eventually(PATIENCE, received, |log| log.matches(&trace).count() == 8).await;
    }
    assert!(received().await.contains("first token"));
    install("").await.unwrap();
    namespace.kubectl("delete gatewayclass public").await;
    namespace.settle("gateway").await;
}
