//! The presets for other people's engines, in pods.

use serde_json::json;

use crate::harness::commands::testkit;
use crate::harness::namespace::Namespace;
use crate::harness::resources::{fake, resource};

#[tokio::test]
async fn the_llamacpp_preset_runs_the_real_llama_server() {
    let namespace = Namespace::new("llamacpp").await;
    // The test image has no BLAS library, which only larger batches would load.
    let engine = json!({
        "kind": "llamacpp", "image": "localhost/weir-llamacpp:dev", "args": ["--ubatch-size", "16"],
        "slots": 2, "contextLength": 256, "resources": {"requests": {"cpu": "10m"}, "limits": {"cpu": 1}},
    });
    namespace.apply(&resource("chat", json!({"model": {"source": "hf://a/b/smollm2.gguf"}, "engine": engine}))).await;
    let pod = namespace.until_serving("chat", 1).await["pods"][0]["name"].take();
    let answer = testkit(&["ask", "--url", &namespace.url("chat"), "What is the capital of Italy?"]).await.unwrap();
    assert!(answer.contains("Rome"), "{answer}");
    assert!(testkit(&["send", &namespace.url("chat").replace("/v1", "/slots")]).await.unwrap().starts_with("404 "));
    let route =
        format!("get --raw /api/v1/namespaces/{}/pods/{}:9090/proxy/metrics", namespace.name, pod.as_str().unwrap());
    assert!(namespace.kubectl(&route).await.contains(r#"weir_engine_info{engine="llamacpp"} 1"#));
    namespace.until("chat", |status| status["pods"][0]["prefillTokensPerSecond"].as_f64() > Some(0.0)).await;
}

#[tokio::test]
async fn a_vllm_pod_can_write_a_gibibyte_to_shared_memory() {
    let namespace = Namespace::new("shm").await;
    let engine = json!({"kind": "vllm", "command": ["weir-testkit", "engine", "--fill", "/dev/shm/block", "--"]});
    namespace.apply(&fake("chat", json!({"engine": engine}))).await;
    namespace.until("chat", |status| status["readyReplicas"] == 1).await;
}
