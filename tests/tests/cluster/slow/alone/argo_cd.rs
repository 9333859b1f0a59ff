//! Weir and a service, both deployed by a real Argo CD.

use std::path::Path;
use std::process::Stdio;

use serde_json::{Value, json};
use tokio::process::{Child, Command};

use crate::harness::commands::{PATIENCE, free_port, in_cluster, install, run};
use crate::harness::metrics_api::bundle;
use crate::harness::namespace::Namespace;
use crate::harness::resources::fake;
use crate::support::{eventually, read, repository};

const API_SERVICE: &str = "v1beta2.custom.metrics.k8s.io";

fn object(api_version: &str, kind: &str, name: &str, mut fields: Value) -> Value {
    fields["apiVersion"] = api_version.into();
    fields["kind"] = kind.into();
    fields["metadata"] = json!({"name": name, "labels": {"app.kubernetes.io/part-of": "argocd"}});
    fields
}

/// Argo CD runs until the child's input is closed.
async fn start_argo_cd(namespace: &Namespace) -> Child {
    for kind in ["Application", "AppProject"] {
        let plural = kind.to_lowercase() + "s";
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let spec = json!({
            "group": "argoproj.io", "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": schema}],
        });
        let name = format!("{plural}.argoproj.io");
        namespace
            .apply(&object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &name, json!({"spec": spec})))
            .await;
        namespace.kubectl(&format!("wait crd {name} --for condition=Established")).await;
    }
    let health_check = serde_yaml::from_str(&read("examples/integrations/argo-cd.yaml")).unwrap();
    namespace.apply(&object("v1", "ConfigMap", "argocd-cm", health_check)).await;
    namespace
        .apply(&object("v1", "Secret", "argocd-secret", json!({"stringData": {"server.secretkey": "test"}})))
        .await;
    let anything = json!({
        "sourceRepos": ["*"], "destinations": [{"server": "*", "namespace": "*"}],
        "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
    });
    namespace.apply(&object("argoproj.io/v1alpha1", "AppProject", "default", json!({"spec": anything}))).await;
    let log = std::fs::File::create(repository().join("target/argo-cd.log")).unwrap();
    let mut argo_cd = in_cluster("tests/cluster/argo-cd.sh");
    argo_cd.arg(&namespace.name).args([(); 4].map(|()| free_port().to_string()));
    argo_cd.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log).spawn().unwrap()
}

/// Commits the chart, and a service of this model.
async fn commit(folder: &Path, source: &str) {
    std::fs::create_dir_all(folder.join("chat")).unwrap();
    std::fs::write(folder.join("chat/chat.json"), fake("chat", json!({"model": {"source": source}})).to_string())
        .unwrap();
    run(Command::new("cp").arg("-r").arg(repository().join("charts/weir")).arg(folder), "").await.unwrap();
    for arguments in ["init", "add .", "-c user.name=test -c user.email=test@localhost commit -m change"] {
        let mut git = Command::new("git");
        run(git.current_dir(folder).env("GIT_CONFIG_GLOBAL", "/dev/null").args(arguments.split(' ')), "")
            .await
            .unwrap();
    }
}

async fn deploy(namespace: &Namespace, folder: &Path, name: &str, mut source: Value, destination: &str) {
    source["repoURL"] = format!("file://{}", folder.display()).into();
    source["path"] = name.into();
    let spec = json!({
        "project": "default", "source": source, "syncPolicy": {"automated": {}},
        "destination": {"server": "https://kubernetes.default.svc", "namespace": destination},
    });
    namespace.apply(&object("argoproj.io/v1alpha1", "Application", name, json!({"spec": spec}))).await;
}

/// Has Argo CD compare afresh, and waits until the application is in sync and has this health.
async fn until_synced(namespace: &Namespace, name: &str, health: &str) {
    namespace.kubectl(&format!("annotate --overwrite application {name} argocd.argoproj.io/refresh=normal")).await;
    let application = async || namespace.get(&format!("application {name}")).await;
    eventually(PATIENCE, application, |application| {
        let status = &application["status"];
        application["metadata"]["annotations"]["argocd.argoproj.io/refresh"].is_null()
            && status["sync"]["status"] == "Synced"
            && status["health"]["status"] == health
    })
    .await;
}

#[tokio::test]
async fn the_chart_syncs_with_no_drift_and_spares_another_provider_and_a_broken_service_is_degraded() {
    let namespace = Namespace::alone("argo").await;
    run(in_cluster("helm").args(["uninstall", "weir", "-n", "weir-system", "--wait"]), "").await.unwrap();
    let provider = async || namespace.get(&format!("apiservice {API_SERVICE}")).await["spec"].take();
    eventually(PATIENCE, &provider, Value::is_null).await;
    let other = json!({
        "group": "custom.metrics.k8s.io", "version": "v1beta2", "groupPriorityMinimum": 100, "versionPriority": 100,
        "service": {"namespace": namespace.name, "name": "adapter", "port": 443},
    });
    namespace.apply(&object("apiregistration.k8s.io/v1", "APIService", API_SERVICE, json!({"spec": other}))).await;

    let folder = tempfile::tempdir().unwrap();
    commit(folder.path(), "file:///absent").await;
    let mut argo_cd = start_argo_cd(&namespace).await;
    let helm = json!({"helm": {"values": read("tests/cluster/values.yaml")}});
    deploy(&namespace, folder.path(), "weir", helm, "weir-system").await;
    until_synced(&namespace, "weir", "Healthy").await;
    assert_eq!(provider().await, other);
    namespace.kubectl(&format!("delete apiservice {API_SERVICE}")).await;
    eventually(PATIENCE, async || namespace.custom_metric("pods/*/weir_in_flight").await, Result::is_ok).await.unwrap();
    assert!(bundle(&namespace).await.contains("BEGIN CERTIFICATE"));

    deploy(&namespace, folder.path(), "chat", json!({}), &namespace.name).await;
    until_synced(&namespace, "chat", "Degraded").await;
    commit(folder.path(), "file:///models").await;
    until_synced(&namespace, "chat", "Healthy").await;
    // By now the operator has filled both Secrets and written the APIService.
    until_synced(&namespace, "weir", "Healthy").await;

    drop(argo_cd.stdin.take());
    argo_cd.wait().await.unwrap();
    namespace.kubectl("delete crd applications.argoproj.io appprojects.argoproj.io").await;
    let template = "template weir charts/weir -n weir-system -f tests/cluster/values.yaml --set crds.install=false";
    let deployed = run(in_cluster("helm").args(template.split(' ')), "").await.unwrap();
    run(in_cluster("kubectl").args(["delete", "-f", "-"]), &deployed).await.unwrap();
    install("").await.unwrap();
    namespace.settle("operator").await;
}
