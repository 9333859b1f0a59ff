//! The alerts, the adapter's rules, the dashboard and the manual, against what real pods serve.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tokio::process::Command;

use crate::harness::commands::{run, testkit};
use crate::harness::namespace::Namespace;
use crate::harness::prometheus::Prometheus;
use crate::harness::resources::{fake, resource};
use crate::support::read;

#[tokio::test]
async fn prometheus_sees_the_load_raises_the_alert_and_answers_the_adapter_rules() {
    let namespace = Namespace::new("prometheus").await;
    namespace.apply(&fake("chat", json!({"scaling": {"maxReplicas": 1}}))).await;
    namespace.until_serving("chat", 1).await;
    let load = namespace.steady_load(&namespace.url("chat"), "--clients 9");
    let prometheus = Prometheus::start(&namespace).await;
    let has_one_result = async |query: &str| prometheus.until(query, |results| results == 1).await;

    let here = format!("namespace=\"{}\"", namespace.name);
    for query in [
        format!("sum(rate(weir_generated_tokens_total{{{here}}}[10s])) > 30 < 110"),
        format!("count(weir_service_health_level{{{here}}} == 2) == 2"),
        format!("max(weir_service_report_age_seconds{{{here}}}) < 4"),
        format!("ALERTS{{{here},alertname=\"WeirServiceCritical\"}}"),
        format!("ALERTS{{{here},alertname=\"WeirAtReplicaLimit\"}}"),
        "sum(weir_operator_leader) == 1 and sum(weir_operator_reconciles_total) > 0".into(),
    ] {
        has_one_result(&query).await;
    }
    let adapter: Value = serde_yaml::from_str(&read("examples/integrations/prometheus-adapter.yaml")).unwrap();
    for (index, series, object) in [(0, "weir_in_flight", "pod"), (1, "weir_service_in_flight", "inference_service")] {
        let [found_by, query] =
            ["seriesQuery", "metricsQuery"].map(|field| adapter["rules"]["custom"][index][field].as_str().unwrap());
        has_one_result(&format!(
            "count(count by (__name__) ({})) == {}",
            found_by.replace('}', &format!(",{here}}}")),
            4 + index
        ))
        .await;
        has_one_result(
            &(query
                .replace("<<.Series>>", series)
                .replace("<<.LabelMatchers>>", &here)
                .replace("<<.GroupBy>>", object)
                + " > 1"),
        )
        .await;
    }

    let metrics = namespace.kubectl(&format!("get --raw {}", prometheus.paths[0])).await;
    assert_eq!(run(Command::new("promtool").args(["check", "metrics"]), &metrics).await, Ok(String::new()));
    load.stop().await;
}

#[tokio::test]
async fn every_query_of_the_dashboard_has_data_and_the_manual_lists_exactly_what_is_served() {
    let namespace = Namespace::new("dashboard").await;
    let engine = json!({"env": [{"name": "WEIR_NVML_LIBRARY", "value": "/usr/local/nvml.so"}]});
    namespace.apply(&fake("gpu", json!({"engine": engine}))).await;
    let engine = json!({"contextLength": 256, "args": ["--threads", "1"]});
    namespace.apply(&resource("real", json!({"model": {"source": "hf://a/b/smollm2.gguf"}, "engine": engine}))).await;
    namespace.until_serving("gpu", 1).await;
    let real_pod = namespace.until_serving("real", 1).await["pods"][0]["name"].take();
    let prometheus = Prometheus::start(&namespace).await;
    let load = namespace.steady_load(&namespace.gateway_url("gpu"), "--clients 2");

    let dashboard: Value = serde_json::from_str(&read("charts/weir/files/dashboard.json")).unwrap();
    let targets =
        dashboard["panels"].as_array().unwrap().iter().filter_map(|panel| panel["targets"].as_array()).flatten();
    let variables =
        dashboard["templating"]["list"].as_array().unwrap().iter().filter(|it| it["type"] == "query").map(|it| {
            let (series, label) =
                it["query"].as_str().unwrap().strip_prefix("label_values(").unwrap().rsplit_once(", ").unwrap();
            format!("count({series}) by ({label}")
        });
    let queries: Vec<_> = targets.map(|target| target["expr"].as_str().unwrap().to_owned()).chain(variables).collect();
    assert!(queries.len() > 20);
    for query in queries {
        let query =
            query.replace("$namespace", &namespace.name).replace("$service", ".+").replace("$__rate_interval", "1m");
        prometheus.until(&query, |results| results > 0).await;
    }

    testkit(&["ask", "--url", &namespace.gateway_url("real"), "What is the capital of Italy?"]).await.unwrap();
    prometheus.until("weir_engine_decode_tokens_per_second", |results| results > 0).await;
    let engine =
        format!("/api/v1/namespaces/{}/pods/{}:9090/proxy/engine/metrics", namespace.name, real_pod.as_str().unwrap());
    let mut served = String::new();
    for path in [&engine].into_iter().chain(prometheus.paths.iter().rev()) {
        served += &namespace.kubectl(&format!("get --raw {path}")).await;
    }
    let served: BTreeSet<_> =
        served.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();
    let manual = read("docs/metrics.md");
    let listed: BTreeSet<_> = manual.split('`').filter(|text| text.starts_with("weir_")).collect();
    // These need a Caller, which no shared test may make. The tests of usage and of limits look for them.
    let needs_caller = |name: &&&str| name.starts_with("weir_usage_") || **name == "weir_gateway_limited_total";
    assert_eq!(served.symmetric_difference(&listed).filter(|name| !needs_caller(name)).collect::<Vec<_>>(), [&""; 0]);
    load.stop().await;
}
