//! Weir installed from the plain manifest, and from a packaged chart.

use serde_json::{Value, json};

use crate::harness::commands::{PATIENCE, in_cluster, install, run};
use crate::harness::namespace::Namespace;
use crate::harness::resources::fake;
use crate::support::{eventually, read};

async fn assert_serves(namespace: &Namespace, name: &str) {
    namespace.settle("operator").await;
    namespace.settle("gateway").await;
    namespace.apply(&fake(name, json!({}))).await;
    namespace.until_serving(name, 1).await;
    namespace.load_at(&namespace.gateway_url(name), "--clients 1 --duration 0s").await.unwrap();
}

#[tokio::test]
async fn the_plain_manifest_and_the_packaged_chart_each_give_a_working_install() {
    let namespace = Namespace::alone("packaging").await;
    let helm = async |arguments: &str| run(in_cluster("helm").args(arguments.split(' ')), "").await.unwrap();
    helm("uninstall weir -n weir-system --wait").await;
    let kubectl = async |arguments: &str, input: &str| {
        run(in_cluster("kubectl").args(arguments.split(' ')), input).await.unwrap()
    };
    kubectl("apply --server-side -f deploy/weir.yaml", "").await;
    assert_serves(&namespace, "plain").await;

    let manifest = read("deploy/weir.yaml");
    let is_kept =
        |part: &&str| part.contains("\nkind: Namespace\n") || part.contains("\nkind: CustomResourceDefinition\n");
    kubectl(
        "delete -f -",
        &manifest.split("\n---\n").filter(|part| !is_kept(part)).collect::<Vec<_>>().join("\n---\n"),
    )
    .await;
    eventually(PATIENCE, async || namespace.get("-n weir-system deployment weir-operator").await, Value::is_null).await;

    let folder = tempfile::tempdir().unwrap();
    helm(&format!("package charts/weir --destination {}", folder.path().display())).await;
    let package = std::fs::read_dir(&folder).unwrap().next().unwrap().unwrap().path();
    let mut elsewhere = in_cluster("helm");
    let notes =
        run(elsewhere.current_dir(&folder).args(["install", "weir", "-n", "weir-system", "--wait"]).arg(package), "")
            .await
            .unwrap();
    assert_serves(&namespace, "packaged").await;
    kubectl("apply --dry-run=server -f -", notes.split_once("<<EOF\n").unwrap().1.split_once("EOF").unwrap().0).await;

    install("").await.unwrap();
    namespace.settle("operator").await;
    eventually(PATIENCE, async || namespace.custom_metric("pods/*/weir_in_flight").await, Result::is_ok).await.unwrap();
}
