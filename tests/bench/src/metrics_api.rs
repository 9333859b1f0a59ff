//! How fast the custom metrics API answers for 1,000 pods, beside nginx serving the same bytes from a file.

use std::sync::Arc;
use std::time::Instant;

use anyhow::ensure;
use bytes::Bytes;
use tokio::sync::watch;
use weir_operator::model::snapshot::{Snapshot, Subject};
use weir_operator::serve::custom_metrics::{self, Authorizer, Credentials, FrontProxy};
use weir_operator::serve::snapshots::Snapshots;
use weir_testkit::authority::Authority;

use crate::contenders::Server;
use crate::figures::percentile;

const PODS: usize = 1000;
const QUERIES: usize = 2000;
const LABEL: &str = "serving.weir.dev/service";

pub async fn run() -> anyhow::Result<()> {
    let authority = Authority::new("bench")?;
    let (own, aggregator) = (authority.issue("localhost")?, authority.issue("aggregator")?);
    let settings = [("client-ca-file", authority.pem()), ("username-headers", r#"["X-Remote-User"]"#.into())];
    let front_proxy = FrontProxy::new(&settings.map(|(key, value)| (format!("requestheader-{key}"), value)).into())?;
    let credentials = Credentials::new(own.certificate.as_bytes(), own.key.as_bytes(), front_proxy)?;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let (port, snapshots) = (listener.local_addr()?.port(), Arc::new(Snapshots::default()));
    let server =
        custom_metrics::Server { snapshots: snapshots.clone(), authorizer: Authorizer::new(|_, _| async { Ok(true) }) };
    tokio::spawn(custom_metrics::serve(listener, watch::channel(Arc::new(credentials)).1, server));

    let http = weir_testkit::client::https(&authority.pem(), Some(&aggregator.identity()))?.build()?;
    let get = async |url: &str| -> anyhow::Result<(f64, Bytes)> {
        let began = Instant::now();
        let body = http.get(url).header("X-Remote-User", "hpa").send().await?.error_for_status()?.bytes().await?;
        Ok((began.elapsed().as_secs_f64() * 1e3, body))
    };
    println!(
        "| Query, with {PODS} pods known | Weir median, ms | Weir p99, ms | nginx p99, ms | Weir ÷ nginx |\n|---|---|---|---|---|"
    );
    for (query, selected) in [("All of them", PODS), ("One service's 10", 10)] {
        let url = format!(
            "https://localhost:{port}/apis/custom.metrics.k8s.io/v1beta2/namespaces/team/pods/%2A/weir_in_flight?labelSelector={LABEL}%3Dchat-0"
        );
        post(&snapshots, selected);
        let (_, body) = get(&url).await?;
        ensure!(
            serde_json::from_slice::<serde_json::Value>(&body)?["items"].as_array().map(Vec::len) == Some(selected)
        );
        let nginx = Server::file_over_tls(&body, &own, &authority.pem()).await?;
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for index in 0..QUERIES {
            // Fresh reports come each second.
            if index % 100 == 0 {
                post(&snapshots, selected);
            }
            let ((time, answer), (peer_time, _)) =
                (get(&url).await?, get(&format!("https://localhost:{}/file", nginx.address.port())).await?);
            ensure!(answer.len() == body.len(), "an answer was incomplete");
            ours.push(time);
            theirs.push(peer_time);
        }
        let [median, slow, peer] = [percentile(ours.clone(), 50), percentile(ours, 99), percentile(theirs, 99)];
        println!("| {query} | {median:.2} | {slow:.2} | {peer:.2} | {:.1} |", slow / peer);
    }
    Ok(())
}

fn post(snapshots: &Snapshots, pods_each: usize) {
    for service in (0..PODS / pods_each).map(|index| format!("chat-{index}")) {
        let labels =
            [(LABEL, service.as_str()), ("app.kubernetes.io/managed-by", "weir"), ("pod-template-hash", "6c9f7d8b54")];
        let labels = Arc::new(labels.map(|(key, value)| (key.into(), value.into())).into());
        let subject = |name| Subject { name, labels: Arc::clone(&labels), values: [Some(12.5); 6], stale: false };
        let pods = (0..pods_each).map(|index| subject(format!("{service}-6c9f7d8b54-{index:05}"))).collect();
        snapshots.post(Snapshot {
            namespace: "team".into(),
            service: subject(service.clone()),
            pods,
            ..Snapshot::default()
        });
    }
}
