//! What `kubectl apply` refuses, and what it fills in.

use serde_json::{Value, json};

use crate::harness::callers::platform_object;
use crate::harness::commands::run;
use crate::harness::namespace::Namespace;
use crate::harness::resources::{fake, resource};

async fn dry_run(namespace: &Namespace, object: &Value) -> Result<Value, String> {
    let applied = run(&mut namespace.command("apply --dry-run=server -o json -f -"), &object.to_string()).await?;
    Ok(serde_json::from_str(&applied).unwrap())
}

fn source(source: &str) -> Value {
    resource("a", json!({"model": {"source": source}}))
}

#[tokio::test]
async fn mistakes_are_refused_with_what_to_write() {
    let namespace = Namespace::new("mistakes").await;
    let with = |changes| fake("a", changes);
    let adapter = |name| json!({"name": name, "source": "hf://o/r"});
    let on_vllm = |adapters| with(json!({"engine": {"kind": "vllm"}, "adapters": adapters}));
    let scheduled = |cron, count| {
        with(
            json!({"scaling": {"maxReplicas": 3, "schedules": [{"cron": cron, "duration": "1h", "minReplicas": count}]}}),
        )
    };
    for (object, advice) in [
        (with(json!({"scaling": {"maxReplica": 3}})), r#"unknown field "spec.scaling.maxReplica""#),
        (with(json!({"scaling": {"minReplicas": 4, "maxReplicas": 3}})), "minReplicas must not be above maxReplicas"),
        (with(json!({"scaling": {"minReplicas": 2}})), "set maxReplicas"),
        (with(json!({"scaling": {"mode": "HPA", "minReplicas": 0, "maxReplicas": 3}})), "0 only in mode Auto"),
        (with(json!({"gateway": false, "scaling": {"minReplicas": 0, "maxReplicas": 3}})), "only the gateway can wake"),
        (with(json!({"scaling": {"maxReplicas": 3, "target": {"attainmentPercent": 0.95}}})), "attainmentPercent"),
        (with(json!({"engine": {"toolParser": "hermes"}})), "only vllm and sglang have parsers"),
        (with(json!({"engine": {"kind": "weir", "nodes": 2}})), "this engine runs on one node"),
        (fake(&"a".repeat(56), json!({"engine": {"nodes": 2}})), "at most 55 characters"),
        (with(json!({"access": "Open", "apiKeySecret": "keys"})), "remove one of access and apiKeySecret"),
        (with(json!({"access": "Callers", "gateway": false})), "only the gateway checks a Caller's key"),
        (platform_object("Caller", "a", json!({"keys": [{"name": "a", "sha256": "sk-key"}]})), "spec.keys[0].sha256"),
        (platform_object("Caller", "a", json!({"models": ["*/chat"]})), "spec.models[0]"),
        (platform_object("Caller", "a", json!({"limits": {"concurrent": -1}})), "spec.limits.concurrent"),
        (platform_object("ModelAlias", "a", json!({"targets": [{"service": "chat"}]})), "spec.targets[0].service"),
        (platform_object("ModelAlias", "a", json!({"targets": [{"service": "a/b", "weight": 0}]})), "a weight above 0"),
        (platform_object("GpuPool", "a", json!({"members": [{"namespace": "a", "guaranteed": -1}]})), "guaranteed"),
        (scheduled("0 0 8 * * *", 2), "write five fields"),
        (scheduled("0 8 * * MON-FRI", 4), "a schedule's minReplicas must not be above maxReplicas"),
        (with(json!({"drainTimeout": "5 minutes"})), "write a duration such as"),
        (with(json!({"queue": {"maxWait": "30"}})), "write a duration such as"),
        (with(json!({"scaling": {"maxReplicas": 2, "scaleDownDelay": "-1s"}})), "write a duration such as"),
        (with(json!({"health": {"warningLoadPercent": 800}})), "must be below criticalLoadPercent"),
        (with(json!({"model": {"sha256": "abc"}})), "64 hexadecimal digits"),
        (with(json!({"engine": {"command": []}})), "a custom engine needs image and command"),
        (with(json!({"engine": {"slots": 0}})), "spec.engine.slots"),
        (with(json!({"engine": {"resources": {"limits": {"memory": "4GB"}}}})), "spec.engine.resources.limits.memory"),
        (with(json!({"engine": {"resourceClaims": [{"name": "gpu"}]}})), "set one of resourceClaimName and"),
        (with(json!({"pod": {"hostNetwork": true}})), r#"unknown field "spec.pod.hostNetwork""#),
        (with(json!({"pod": {"volumes": [{"name": "v", "hostPath": {"path": "/"}}]}})), "unknown field"),
        (with(json!({"pod": {"runAsUser": 0}})), "spec.pod.runAsUser"),
        (with(json!({"health": {"stallTimeout": "0s"}})), "at least 1s"),
        (with(json!({"health": {"probeCallers": ["a,b"]}})), "spec.health.probeCallers"),
        (
            with(
                json!({"pod": {"annotations": {"container.apparmor.security.beta.kubernetes.io/engine": "unconfined"}}}),
            ),
            "AppArmor",
        ),
        (with(json!({"rollout": {"canary": {"percent": 0}}})), "write a share from 1 to 99"),
        (
            with(json!({"gateway": false, "rollout": {"canary": {"percent": 5}}})),
            "only the gateway can give a canary its share",
        ),
        (with(json!({"adapters": [adapter("b")]})), "only vllm and sglang load adapters"),
        (on_vllm(json!([adapter("b"), adapter("b")])), "Duplicate value"),
        (on_vllm(json!([adapter("a")])), "give the adapter another"),
        (on_vllm(json!([adapter("B/c")])), "write lower-case letters"),
        (on_vllm(json!([{"name": "b", "source": "hf://o/r/adapter_model.safetensors"}])), "remove the file's name"),
        (
            with(json!({"engine": {"kind": "vllm"}, "model": {"source": "hf://o/r/m.safetensors"}})),
            "remove the file's name",
        ),
        (source("hf://org/repo/model.safetensors"), "serves one GGUF file"),
        (source("ftp://host/model.gguf"), "start with hf://"),
        (source("s3://key:secret@host/bucket/model.gguf"), "keys go in the Secret"),
        (source("oci://registry/Models/chat:v1"), "REPO in lower case"),
        (source("hf://org"), "write hf://ORG/REPO/FILE"),
        (source("hf://org/repo"), "serves one GGUF file"),
        (source("https://"), "write a URL"),
        (source("pvc://claim"), "write pvc://CLAIM/PATH"),
        (source("pvc://claim/../model.gguf"), "remove any . or .. part"),
        (source("file://model.gguf"), "with three slashes"),
        (resource("a", json!({})), "spec.model: Required value"),
        (fake("llama-3.1", json!({})), "the name also names a Service"),
        (fake("7b", json!({})), "the name also names a Service"),
    ] {
        let refusal = dry_run(&namespace, &object).await.expect_err(advice);
        assert!(refusal.contains(advice), "{refusal}");
    }
}

#[tokio::test]
async fn a_file_as_people_save_it_gives_the_same_resource_or_names_the_field() {
    let namespace = Namespace::new("saved").await;
    let clean = "apiVersion: serving.weir.dev/v1alpha1\nkind: InferenceService\nmetadata: {name: a}\nspec:\n  model:\n    \
        source: https://huggingface.co/o/r/blob/main/m.gguf\n  replicas: 2\n  drainTimeout: 90s\n  engine: {resources: {limits: {cpu: '2'}}}\n";
    let spec =
        async |text: &str| run(&mut namespace.command("apply --dry-run=server -o jsonpath={.spec} -f -"), text).await;
    let expected = spec(clean).await.unwrap();
    for saved in
        [clean.replace('\n', "\r\n"), format!("\u{feff}{clean}"), format!("---\n{}", clean.replace('\n', " \n"))]
    {
        assert_eq!(spec(&saved).await.as_ref(), Ok(&expected), "{saved:?}");
    }
    for (clean_part, typed, cause) in [
        ("replicas: 2", "replicas: '2'", "spec.replicas in body must be of type integer"),
        ("90s", "90", "spec.drainTimeout in body must be of type string"),
        ("source: ", "source: |\n      ", "line break"),
    ] {
        let refusal = spec(&clean.replace(clean_part, typed)).await.unwrap_err();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[tokio::test]
async fn a_source_is_enough_and_the_examples_are_accepted() {
    let namespace = Namespace::new("defaults").await;
    let spec = dry_run(&namespace, &source("hf://org/repo@v1.0/q4/model.gguf")).await.unwrap()["spec"].take();
    for (field, expected) in [
        ("/replicas", json!(1)),
        ("/engine/kind", json!("weir")),
        ("/queue/maxLength", json!(256)),
        ("/queue/maxWait", json!("5m")),
        ("/health/criticalLoadPercent", json!(700)),
        ("/drainTimeout", json!("5m")),
    ] {
        assert_eq!(spec.pointer(field), Some(&expected), "{field}");
    }
    let typed = json!({"drainTimeout": "1m30s", "queue": {"maxWait": "1.5s"}, "engine": {"resources": {"limits": {"cpu": 0.5}}}});
    dry_run(&namespace, &fake("a", typed)).await.unwrap();
    namespace.kubectl("apply --dry-run=server -f examples").await;
    assert!(namespace.kubectl("explain infer.spec.scaling.maxReplicas").await.contains("The most replicas"));
}
