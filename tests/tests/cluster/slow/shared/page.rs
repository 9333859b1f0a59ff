//! The status page, in a real browser.

use std::path::Path;

use serde_json::json;

use crate::harness::commands::{PATIENCE, beside_the_cluster, free_port, in_cluster, run};
use crate::harness::namespace::Namespace;
use crate::harness::resources::fake;
use crate::support::{eventually, repository};

const MARKUP: &str = "<img src=x onerror=document.write(6*7)><script>document.write(6*7)<";

async fn chromium(flags: &str, url: &str) -> String {
    let profile = tempfile::tempdir().unwrap();
    let has_chrome = run(in_cluster("google-chrome").arg("--version"), "").await.is_ok();
    let mut browser = in_cluster(if has_chrome { "google-chrome" } else { "chromium" });
    browser.args("--headless --disable-gpu --disable-background-networking --window-size=1200,800".split(' '));
    // The built-in cluster runs it as root, where it cannot start with its sandbox.
    if run(in_cluster("id").arg("-u"), "").await.unwrap().trim() == "0" {
        browser.arg("--no-sandbox");
    }
    browser.arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
    run(browser.arg(format!("--user-data-dir={}", profile.path().display())).args(flags.split(' ')).arg(url), "")
        .await
        .unwrap()
}

async fn screenshot(page: &Path, scheme: &str, setting: u8) -> Vec<u8> {
    let picture = repository().join(format!("target/status-page-{scheme}.png"));
    let flags = format!("--blink-settings=preferredColorScheme={setting} --screenshot={}", picture.display());
    chromium(&flags, &format!("file://{}", page.display())).await;
    std::fs::read(picture).unwrap()
}

#[tokio::test]
async fn it_shows_figures_and_decisions_keeps_text_as_text_and_follows_the_colour_scheme() {
    let namespace = Namespace::new("page").await;
    let engine = json!({"env": [{"name": "WEIR_NVML_LIBRARY", "value": "/usr/local/nvml.so"}]});
    namespace.apply(&fake("chat", json!({"engine": engine}))).await;
    namespace.apply(&fake("markup", json!({"model": {"source": format!("file:///{MARKUP}/script>")}}))).await;
    namespace.until_serving("chat", 1).await;
    namespace.load("chat", "--clients 1 --duration 2s").await.unwrap();
    namespace.kubectl("scale infer chat --replicas 2").await;
    namespace.until_serving("chat", 2).await;
    namespace.until("markup", |status| status["reason"] == "ModelNotFound").await;

    let port = free_port();
    let _forward =
        beside_the_cluster(&format!("kubectl port-forward -n weir-system service/weir-operator {port}:8080"));
    let url = format!("http://127.0.0.1:{port}/?find={}/", namespace.name);
    let is_listening = async || run(in_cluster("curl").args(["--fail", "--silent", &url]), "").await;
    eventually(PATIENCE, is_listening, Result::is_ok).await.unwrap();
    let shown =
        eventually(PATIENCE, async || chromium("--dump-dom", &url).await, |page| page.contains("Online</dt><dd>2<"))
            .await;
    for expected in [
        "Offline</dt><dd>1<",
        "Mean output</dt><dd>24 tokens<",
        "GPU</dt><dd>75%<",
        "1 → 2. spec.replicas is 2.",
        r#"<path class="decision""#,
        &MARKUP.replace('<', "&lt;").replace('>', "&gt;"),
    ] {
        assert!(shown.contains(expected), "no {expected} in {shown}");
    }
    assert!(shown.find("/markup<") < shown.find("/chat<") && shown.matches("<svg").count() == 6, "{shown}");
    assert!(["<img", "<script", "//"].iter().all(|text| !shown.contains(text)), "{shown}");

    let saved = tempfile::NamedTempFile::with_suffix(".html").unwrap();
    std::fs::write(&saved, shown).unwrap();
    assert!(screenshot(saved.path(), "dark", 0).await != screenshot(saved.path(), "light", 1).await);
}
