//! A real Prometheus scrapes a loaded service and the operators, with the labels that the chart's monitors give.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::process::{Child, Command};

use crate::harness::{Namespace, PATIENCE, fake, in_cluster, run};
use crate::support::{eventually, repository};

/// It runs beside the cluster, where the test's own end may not reach it.
fn bounded(arguments: &str) -> Child {
    let mut command = in_cluster("timeout");
    command.arg("150").args(arguments.split(' ')).stdout(Stdio::null()).stderr(Stdio::null());
    command.kill_on_drop(true).spawn().unwrap()
}

fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn read(path: &str) -> String {
    std::fs::read_to_string(repository().join(path)).unwrap()
}

#[tokio::test]
async fn prometheus_sees_the_load_raises_the_alert_and_answers_the_adapter_rules() {
    let namespace = Namespace::new("prometheus").await;
    namespace.apply(&fake("chat", json!({"scaling": {"maxReplicas": 1}}))).await;
    let pod = namespace.until_serving("chat", 1).await["pods"][0]["name"].as_str().unwrap().to_owned();
    let load = namespace.steady_load(&namespace.url("chat"), "--clients 9");

    let (folder, proxy, port) = (tempfile::tempdir().unwrap(), free_port(), free_port());
    let path =
        |namespace: &str, pod: &str, port| format!("/api/v1/namespaces/{namespace}/pods/{pod}:{port}/proxy/metrics");
    let target = |labels: Value| json!({"targets": [format!("127.0.0.1:{proxy}")], "labels": labels});
    let operators = namespace.list("-n weir-system pods -l app.kubernetes.io/component=operator").await;
    let operators: Vec<_> = operators.iter().map(|pod| pod["metadata"]["name"].as_str().unwrap()).collect();
    let of_operator = |pod| {
        target(json!({"__metrics_path__": path("weir-system", pod, 8080), "namespace": "weir-system", "pod": pod}))
    };
    let of_model =
        target(json!({"__metrics_path__": path(&namespace.name, &pod, 9090), "namespace": namespace.name, "pod": pod}));
    let configuration = json!({
        "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
        "rule_files": [repository().join("charts/weir/files/alerts.yaml")],
        "scrape_configs": [
            {"job_name": "operator", "honor_labels": true, "static_configs": Value::from_iter(operators.iter().copied().map(of_operator))},
            {"job_name": "models", "static_configs": [of_model]},
        ],
    });
    std::fs::write(folder.path().join("prometheus.yaml"), configuration.to_string()).unwrap();
    let files = folder.path().display();
    let _running = [
        bounded(&format!("kubectl proxy --port {proxy}")),
        bounded(&format!(
            "prometheus --config.file {files}/prometheus.yaml --storage.tsdb.path {files}/data --web.listen-address 127.0.0.1:{port}"
        )),
    ];
    let has_one_result = async |query: &str| {
        let ask = async || {
            run(in_cluster("promtool").args(["query", "instant", &format!("http://127.0.0.1:{port}"), query]), "").await
        };
        eventually(
            PATIENCE,
            async || (query, ask().await),
            |(_, answer)| answer.as_ref().is_ok_and(|text| text.matches("=>").count() == 1),
        )
        .await
        .1
        .unwrap();
    };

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
        has_one_result(&format!("count(count by (__name__) ({found_by})) == {}", 4 + index)).await;
        has_one_result(
            &(query
                .replace("<<.Series>>", series)
                .replace("<<.LabelMatchers>>", &here)
                .replace("<<.GroupBy>>", object)
                + " > 1"),
        )
        .await;
    }

    let metrics = namespace.kubectl(&format!("get --raw {}", path("weir-system", operators[0], 8080))).await;
    assert_eq!(run(Command::new("promtool").args(["check", "metrics"]), &metrics).await, Ok(String::new()));
    for name in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(read("docs/metrics.md").contains(&format!("`{name}`")), "{name} is not in the manual");
    }
    load.stop().await;
}
