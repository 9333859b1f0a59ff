//! What the chart renders, and what it refuses.

use serde_json::Value;
use tokio::process::Command;

use crate::support::{read, repository};

async fn output(program: &str, arguments: &str) -> String {
    outcome(program, arguments).await.unwrap()
}

async fn outcome(program: &str, arguments: &str) -> Result<String, String> {
    let mut command = Command::new(program);
    let output = command
        .args(arguments.split(' '))
        .current_dir(repository())
        .env("KUBECONFIG", "/dev/null")
        .output()
        .await
        .unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    if output.status.success() { Ok(text) } else { Err(text) }
}

#[tokio::test]
async fn each_alert_fires_and_clears() {
    output("promtool", "test rules tests/tests/process/alerts.yaml").await;
    let template = "template weir charts/weir --show-only templates/monitoring.yaml --set monitoring.alerts=true";
    let shipped: Value = serde_yaml::from_str(&output("helm", template).await).unwrap();
    let rules = shipped["spec"]["groups"][0]["rules"].as_array().unwrap();
    assert_eq!(rules.len(), 6);
    for rule in rules {
        assert!(include_str!("alerts.yaml").contains(&format!("alertname: {}\n", rule["alert"].as_str().unwrap())));
    }
}

#[tokio::test]
async fn monitors_are_optional() {
    assert!(!output("helm", "template weir charts/weir").await.contains("monitoring.coreos.com"));
    let both =
        output("helm", "template weir charts/weir --set monitoring.podMonitor=true,monitoring.serviceMonitor=true")
            .await;
    assert!(both.contains("kind: PodMonitor") && both.contains("kind: ServiceMonitor"));
}

#[tokio::test]
async fn the_dashboard_is_shipped_whole() {
    let template = "template weir charts/weir --show-only templates/monitoring.yaml --set monitoring.dashboard=true";
    let shipped: Value = serde_yaml::from_str(&output("helm", template).await).unwrap();
    assert_eq!(shipped["data"]["weir.json"], read("charts/weir/files/dashboard.json"));
    assert_eq!(shipped["metadata"]["labels"]["grafana_dashboard"], "1");
}

#[tokio::test]
async fn a_mistaken_value_is_named_and_a_quoted_number_is_a_number() {
    let render = async |flags: &str| outcome("helm", &format!("template weir charts/weir {flags}")).await;
    for (flags, cause) in [
        ("--set gateway.replica=3", "replica"),
        ("--set-json image.tag=1.10", "tag"),
        ("--set gateway.queueMiB=1Gi", "queueMiB"),
        ("--set operator.logLevel=loud", "logLevel"),
        ("--set hub.url=huggingface.co", "url"),
        ("--set image.registry=https://registry.example.com", "registry"),
        ("--set watchNamespaces=team", "watchNamespaces"),
        ("--set-string customMetrics.enabled=false", "enabled"),
    ] {
        let refusal = render(flags).await.unwrap_err();
        assert!(refusal.contains("schema") && refusal.contains(cause), "{refusal}");
    }
    assert!(render("--set-json image.tag=20260101").await.unwrap().contains("localhost/weir:20260101"));
    for values in ["gateway.replicas=0", "gateway.replicas=3,gateway.queueMiB=64,gateway.drainSeconds=9,image.tag=7"] {
        assert_eq!(
            render(&format!("--set-string {values}")).await.unwrap(),
            render(&format!("--set {values}")).await.unwrap()
        );
    }
}

#[tokio::test]
async fn a_blank_list_of_clients_opens_the_gateway_to_nobody() {
    let template = "template weir charts/weir -s templates/network-policies.yaml --set networkPolicies.enabled=true";
    for (clients, is_open) in [("", true), (" --set networkPolicies.clients=null", false)] {
        let policies = output("helm", &format!("{template}{clients}")).await;
        assert_eq!(policies.contains("port: 8080"), is_open, "{policies}");
    }
}

#[tokio::test]
async fn a_password_is_taken_from_a_secret_and_refused_in_plain_text() {
    for value in ["hub.proxy", "hub.url"] {
        let arguments = format!("template weir charts/weir --set {value}=http://me:hunter2@host.test");
        let refusal = outcome("helm", &arguments).await.unwrap_err();
        assert!(refusal.contains(value) && !refusal.contains("hunter2"), "{refusal}");
    }
    let rendered = output("helm", "template weir charts/weir --set hub.proxySecret=proxy").await;
    assert!(rendered.contains(r#"WEIR_DOWNLOAD_PROXY_SECRET, value: "proxy""#) && rendered.contains("NO_PROXY"));
}

#[tokio::test]
async fn the_plain_manifest_is_current() {
    let objects =
        |text: String| text.split("\n---\n").map(|part| serde_yaml::from_str(part).unwrap()).collect::<Vec<Value>>();
    let rendered = output("bash", "scripts/manifest.sh").await;
    assert!(objects(rendered) == objects(read("deploy/weir.yaml")), "the chart has changed: run `make crds`");
}
