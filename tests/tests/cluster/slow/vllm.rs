//! The `vllm` preset with the real vLLM, on a CPU. The models are in the image that `tests/vllm/image.sh` makes.

use serde_json::{Value, json};
use tokio::process::Child;

use crate::harness::callers::Platform;
use crate::harness::commands::{PATIENCE, beside_the_cluster, free_port, in_cluster, run, testkit};
use crate::harness::namespace::Namespace;
use crate::harness::resources::resource;
use crate::harness::stores::Store;
use crate::support::{eventually, metric, read};

const KEY: &str = "right";

fn vllm(name: &str, mut engine: Value) -> Value {
    engine["kind"] = "vllm".into();
    engine["image"] = "localhost/weir-vllm:dev".into();
    resource(name, json!({"model": {"source": format!("file:///models/{name}")}, "engine": engine}))
}

/// vLLM takes minutes to start on two cores.
async fn until_ready(namespace: &Namespace, name: &str, replicas: u32) {
    namespace
        .kubectl(&format!("wait infer {name} --for jsonpath={{.status.readyReplicas}}={replicas} --timeout 8m"))
        .await;
}

/// A way to the gateway, as in the README.
struct Forward {
    url: String,
    _kubectl: Child,
}

impl Forward {
    async fn to(namespace: &Namespace) -> Self {
        let port = free_port();
        let kubectl =
            beside_the_cluster(&format!("kubectl port-forward -n weir-system service/weir-gateway {port}:80"));
        let models = format!("http://127.0.0.1:{port}/v1/models");
        eventually(PATIENCE, async || curl(&[&models]).await, Result::is_ok).await.unwrap();
        Self { url: format!("http://127.0.0.1:{port}/{}", namespace.name), _kubectl: kubectl }
    }
}

async fn curl(arguments: &[&str]) -> Result<Value, String> {
    let answer =
        run(in_cluster("curl").args(["--silent", "--fail-with-body", "--noproxy", "*"]).args(arguments), "").await?;
    Ok(serde_json::from_str(&answer).unwrap())
}

/// Until the sidecar's token totals equal vLLM's own.
async fn until_metered_exactly(namespace: &Namespace, name: &str) {
    let pod = namespace.pod_names(name).await.remove(0);
    let totals = async || {
        let metrics = namespace
            .kubectl(&format!("get --raw /api/v1/namespaces/{}/pods/{pod}:9090/proxy/metrics", namespace.name))
            .await;
        let total = |prefix: &str| {
            ["prompt", "generated"].map(|kind| metric(&metrics, &format!("{prefix}_{kind}_tokens_total"), ""))
        };
        (total("weir"), total("weir_engine"), metric(&metrics, "weir_engine_requests_running", ""))
    };
    eventually(PATIENCE, totals, |(ours, its, running)| ours == its && ours[0] > Some(0.0) && *running == Some(0.0))
        .await;
}

/// Signals the process that runs the model, behind the one that serves HTTP.
async fn signal_engine_core(namespace: &Namespace, pod: &str, signal: &str) {
    let script = format!(
        "import psutil, signal\n\
         [core] = [it for it in psutil.process_iter() if it.name().startswith('VLLM::Engine')]\n\
         core.send_signal(signal.SIG{signal})"
    );
    run(&mut namespace.command(&format!("exec -i {pod} -c engine -- /opt/vllm/bin/python")), &script).await.unwrap();
}

/// In each format that has a prompt. It also shows that a Caller's bill has the engine's cached tokens.
async fn assert_callers_share_no_cache(namespace: &Namespace) {
    let platform = Platform(namespace);
    let keys = [platform.add_caller("one", json!({})).await, platform.add_caller("two", json!({})).await];
    let gateway = Forward::to(namespace).await;
    let mut all_cached = 0;
    for (route, field, cached) in [
        ("chat/completions", "messages", "/usage/prompt_tokens_details/cached_tokens"),
        ("completions", "prompt", "/usage/prompt_tokens_details/cached_tokens"),
        ("responses", "input", "/usage/input_tokens_details/cached_tokens"),
        ("messages", "messages", "/usage/cache_read_input_tokens"),
    ] {
        let text = format!("{route}: {}", "river stone ".repeat(80));
        let prompt = if field == "messages" { json!([{"role": "user", "content": text}]) } else { json!(text) };
        let limit = if field == "input" { "max_output_tokens" } else { "max_tokens" };
        let body = json!({"model": "chat", field: prompt, limit: 1}).to_string();
        let mut hits = Vec::new();
        for key in [&keys[0], &keys[1], &keys[0]] {
            let (url, key) = (format!("{}/chat/v1/{route}", gateway.url), format!("x-api-key: {key}"));
            let answer = curl(&[&url, "-H", &key, "-d", &body]).await.unwrap();
            hits.push(answer.pointer(cached).and_then(Value::as_u64).unwrap_or(0));
        }
        assert!(hits[..2] == [0, 0] && hits[2] > 0, "{route}: {hits:?}");
        all_cached += hits[2];
    }
    let billed =
        async || platform.usage("chat").await.into_iter().find(|row| row["caller"] == "one").unwrap_or_default();
    eventually(PATIENCE, billed, |row| row["cachedTokens"] == all_cached).await;
}

#[tokio::test]
async fn it_serves_every_chat_format_is_metered_exactly_queues_by_its_cache_and_may_die() {
    let namespace = Namespace::alone("vllm").await;
    // Four requests fill the cache, and the model's own context does not fit in it.
    namespace.apply(&vllm("chat", json!({"slots": 16, "args": ["--kv-cache-memory-bytes", "30M"]}))).await;
    until_ready(&namespace, "chat", 1).await;
    let gateway = Forward::to(&namespace).await;
    let body = r#"{"messages": [{"role": "user", "content": "Hello"}]}"#;
    assert!(read("README.md").contains(body));
    let answer = curl(&[&format!("{}/chat/v1/chat/completions", gateway.url), "-d", body]).await.unwrap();
    assert!(answer["choices"][0]["message"]["content"].is_string(), "{answer}");

    namespace.kubectl(&format!("create secret generic keys --from-literal key={KEY}")).await;
    namespace.patch("infer chat", &json!({"spec": {"apiKeySecret": "keys"}})).await;
    namespace.until_rolled_out("chat", 1).await;
    for script in ["agents.py", "vllm_chat.py"] {
        let gateway = Forward::to(&namespace).await;
        let mut python = in_cluster("env");
        python.arg("NO_PROXY=*").arg(std::env::var_os("WEIR_TEST_PYTHON").unwrap());
        run(python.args([&format!("tests/tests/clients/{script}"), &format!("{}/chat/v1", gateway.url), KEY]), "")
            .await
            .unwrap();
    }
    assert_callers_share_no_cache(&namespace).await;
    until_metered_exactly(&namespace, "chat").await;
    let first = namespace.pod_names("chat").await.remove(0);
    assert!(!namespace.kubectl(&format!("logs {first}")).await.contains("GET /health"));

    let url = namespace.gateway_url("chat");
    let load = namespace.load_at(&url, &format!("--key {KEY} --clients 12 --duration 30s --tokens 32"));
    let is_short_of_cache = |status: &Value| {
        let load = &status["load"];
        load["queueDepth"].as_u64() >= Some(6) && load["slots"].as_u64() < Some(8) && status["health"] != "OK"
    };
    namespace.until("chat", is_short_of_cache).await;
    namespace.patch("infer chat", &json!({"spec": {"scaling": {"maxReplicas": 2, "scaleDownDelay": "1h"}}})).await;
    namespace.until("chat", |status| status["desiredReplicas"] == 2).await;
    load.await.unwrap();
    until_ready(&namespace, "chat", 2).await;

    signal_engine_core(&namespace, &first, "STOP").await;
    let load = namespace.load_at(&url, &format!("--key {KEY} --clients 4 --duration 0s --tokens 4"));
    let holds_requests = |pod: &Value| pod["name"] == first && pod["inFlight"].as_u64() > Some(0);
    namespace.until("chat", |status| status["pods"].as_array().unwrap().iter().any(holds_requests)).await;
    signal_engine_core(&namespace, &first, "KILL").await;
    load.await.unwrap();
}

/// Puts a LoRA adapter of seeded noise for the chat model into the folder `models/noise`.
async fn upload_adapter(store: &Store) {
    const RANK: usize = 8;
    const WIDTH: usize = 576;
    let (mut random, mut header, mut data) = (fastrand::Rng::with_seed(1), json!({}), Vec::new());
    for layer in 0..30 {
        for (matrix, shape) in [("A", [RANK, WIDTH]), ("B", [WIDTH, RANK])] {
            let start = data.len();
            data.extend((0..RANK * WIDTH).flat_map(|_| (random.f32() - 0.5).to_le_bytes()));
            header[format!("base_model.model.model.layers.{layer}.self_attn.o_proj.lora_{matrix}.weight")] =
                json!({"dtype": "F32", "shape": shape, "data_offsets": [start, data.len()]});
        }
    }
    let header = header.to_string().into_bytes();
    let weights = [&(header.len() as u64).to_le_bytes()[..], &header, &data].concat();
    let config = json!({"peft_type": "LORA", "r": RANK, "lora_alpha": RANK, "target_modules": ["o_proj"]});
    for (name, bytes) in [("adapter_model.safetensors", weights), ("adapter_config.json", config.to_string().into())] {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        store.put(&format!("models/noise/{name}"), file.path()).await;
    }
}

#[tokio::test]
async fn an_adapter_is_added_to_a_running_pod_changes_the_answer_outlives_the_engine_and_is_removed() {
    let namespace = Namespace::alone("vllm-lora").await;
    let store = Store::start(&namespace, "s3", 18130).await;
    store.add_s3_secret(&namespace, "keys", "secret").await;
    let mut service = vllm("chat", json!({"slots": 2, "contextLength": 256, "args": ["--served-model-name", "other"]}));
    service["spec"]["adapters"] = json!([]);
    service["spec"]["model"]["secretName"] = "keys".into();
    namespace.apply(&service).await;
    upload_adapter(&store).await;
    until_ready(&namespace, "chat", 1).await;
    let pod = namespace.pod_names("chat").await.remove(0);
    let root = "http://weir-gateway.weir-system.svc/v1";
    let ask = async |adapter: &str| {
        let model = format!("{}/chat{adapter}", namespace.name);
        let body = json!({"model": model, "prompt": "The capital of Italy is", "temperature": 0, "max_tokens": 6});
        let answer = testkit(&["send", &format!("{root}/completions"), &body.to_string()]).await.unwrap();
        let (status, body) = answer.split_once(' ').unwrap();
        (status.to_owned(), serde_json::from_str::<Value>(body).unwrap()["choices"][0]["text"].to_string())
    };
    let base = ask("").await;
    assert!(base.1.contains("Rome"), "{base:?}");

    namespace
        .patch("infer chat", &json!({"spec": {"adapters": [{"name": "noise", "source": "s3://models/noise"}]}}))
        .await;
    namespace.until("chat", |status| status["adapters"][0]["state"] == "Loaded").await;
    let tuned = ask("/noise").await;
    assert!(tuned.0 == "200" && tuned != base, "{tuned:?}");
    assert_eq!((ask("").await, ask("/nosie").await.0), (base.clone(), "404".into()));
    assert!(testkit(&["send", &format!("{root}/models")]).await.unwrap().contains("/chat/noise"));

    signal_engine_core(&namespace, &pod, "KILL").await;
    namespace.until("chat", |status| status["readyReplicas"] == 0).await;
    until_ready(&namespace, "chat", 1).await;
    assert_eq!(ask("/noise").await, tuned);

    namespace.patch("infer chat", &json!({"spec": {"adapters": null}})).await;
    namespace.until("chat", |status| status["observedGeneration"] == 3 && status["adapters"][0].is_null()).await;
    assert_eq!((ask("").await, ask("/noise").await.0), (base, "404".into()));
    assert_eq!(namespace.pod_names("chat").await, [pod]);
}

#[tokio::test]
async fn it_reranks_and_transcribes() {
    let namespace = Namespace::alone("vllm-tasks").await;
    for name in ["rerank", "whisper"] {
        namespace.apply(&vllm(name, json!({"slots": 4}))).await;
    }
    until_ready(&namespace, "rerank", 1).await;
    until_ready(&namespace, "whisper", 1).await;
    let gateway = Forward::to(&namespace).await;

    let documents = ["Bananas are yellow.", "Paris is the capital of France."];
    let question = json!({"query": "What is the capital of France?", "documents": documents});
    let ranked = curl(&[&format!("{}/rerank/v1/rerank", gateway.url), "-d", &question.to_string()]).await.unwrap();
    assert_eq!(ranked["results"][0]["index"], 1);

    let sound = tempfile::NamedTempFile::with_suffix(".wav").unwrap();
    let mut speak = tokio::process::Command::new("espeak-ng");
    run(speak.args(["-s", "130", "-w"]).arg(sound.path()).arg("Hello. One, two, three."), "").await.unwrap();
    let (url, file) =
        (format!("{}/whisper/v1/audio/transcriptions", gateway.url), format!("file=@{}", sound.path().display()));
    let heard = curl(&[&url, "-F", &file, "-F", "language=en", "-F", "max_completion_tokens=20"]).await.unwrap();
    assert!(heard["text"].as_str().unwrap().contains("Hello"), "{heard}");
    until_metered_exactly(&namespace, "whisper").await;
}

#[tokio::test]
async fn two_pods_answer_as_one_replica_and_a_failed_start_is_explained() {
    let namespace = Namespace::alone("vllm-nodes").await;
    namespace.apply(&vllm("chat", json!({"nodes": 2, "slots": 2, "contextLength": 256}))).await;
    until_ready(&namespace, "chat", 1).await;
    let answer =
        testkit(&["ask", "--url", &namespace.gateway_url("chat"), "What is the capital of Italy?"]).await.unwrap();
    assert!(answer.contains("Rome"), "{answer}");
    assert_eq!(namespace.pods("chat.workers").await.len(), 1);
    namespace.kubectl("delete infer chat --cascade=foreground").await;

    namespace.apply(&vllm("chat", json!({"contextLength": 8192, "args": ["--kv-cache-memory-bytes", "30M"]}))).await;
    namespace.kubectl("wait infer chat --for jsonpath={.status.reason}=EngineCrashed --timeout 8m").await;
    let status = namespace.status("chat").await;
    assert!(status["message"].to_string().contains("Lower or remove engine.contextLength"), "{status}");
}
