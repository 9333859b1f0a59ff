//! The same requests to weir-server and to llama.cpp's own server.

use std::path::Path;

use futures::future::join_all;
use serde_json::{Value, json};
use tokio::process::Command;

use super::{answer, content, llama_server_pod, pod_of, post, real_pod, user};
use crate::harness::{Pod, program};

/// Each instruction set rounds in its own way, and this llama-server is built for SSE. So weir-server is laid out as in its
/// image, with that backend alone.
async fn pod_on_sse(root: &Path) -> Pod {
    let linked =
        String::from_utf8(Command::new("ldd").arg(program("weir-server")).output().await.unwrap().stdout).unwrap();
    let library = linked.split(' ').find(|word| word.contains("/libllama.so")).unwrap();
    let backend = Path::new(library).with_file_name("../backends/libggml-cpu-sse42.so");
    for (file, folder) in [(program("weir-server"), "bin"), (backend, "lib/weir-server")] {
        assert!(Command::new("install").arg("-Dt").arg(root.join(folder)).arg(file).status().await.unwrap().success());
    }
    pod_of(&root.join("bin/weir-server"), "").await
}

fn conversations() -> Vec<Value> {
    let turn = |role: &str, content: &str| json!({"role": role, "content": content});
    vec![
        user("What is the capital of France?"),
        user("Name the largest planet."),
        user("  Repeat this word: \"naïve\"\r\n\n\t"),
        user("Is 東京 in Japan? 🌊 Say yes or no."),
        json!([turn("system", "You answer in one sentence."), turn("user", "What is 2 + 2?")]),
        json!([turn("user", "My name is Ada."), turn("assistant", "Hello, Ada!"), turn("user", "What is my name?")]),
        json!([{"role": "user", "content": [{"type": "text", "text": "Italy"}, {"type": "text", "text": "What is its capital?"}]}]),
    ]
}

#[tokio::test]
async fn prompts_have_the_same_tokens_and_greedy_answers_agree() {
    let root = tempfile::tempdir().unwrap();
    // Larger batches would go to its BLAS library.
    let (ours, theirs) = tokio::join!(pod_on_sse(root.path()), llama_server_pod("--ubatch-size 16"));
    for messages in conversations() {
        let text = post(&theirs, "/apply-template", json!({"messages": messages})).await["prompt"].take();
        let expected = post(&theirs, "/tokenize", json!({"content": text, "add_special": true})).await;
        let tokens = post(&ours, "/tokenize", json!({"messages": messages})).await;
        assert_eq!(tokens["tokens"].as_array().unwrap(), expected["tokens"].as_array().unwrap(), "{messages}");

        // Cached cells lie in another order, and sums over them round differently.
        let request = json!({"messages": messages, "max_tokens": 16, "cache_prompt": false});
        let (our, their) = tokio::join!(answer(&ours, request.clone()), answer(&theirs, request));
        assert_eq!(our["usage"]["prompt_tokens"], their["usage"]["prompt_tokens"]);
        assert_eq!(content(&our), content(&their));
    }
}

#[tokio::test]
async fn weir_own_kernels_give_the_probabilities_that_llama_cpp_does() {
    let root = tempfile::tempdir().unwrap();
    let (fast, plain) = tokio::join!(real_pod("--threads 2 --slots 7"), pod_on_sse(root.path()));
    let chances = async |pod: &Pod, messages: Value| {
        // A fixed text, so that both read the same tokens whatever they would have chosen.
        let fields = json!({"messages": messages, "guided_regex": "1{12}", "logprobs": true, "top_logprobs": 1});
        let scores = answer(pod, fields).await["choices"][0]["logprobs"]["content"].take();
        scores.as_array().unwrap().iter().map(|it| it["logprob"].as_f64().unwrap()).collect::<Vec<_>>()
    };
    let all = async |pod| join_all(conversations().into_iter().map(|messages| chances(pod, messages))).await.concat();
    let (ours, theirs) = tokio::join!(all(&fast), all(&plain));
    let mean_error = ours.iter().zip(&theirs).map(|(a, b)| (a - b).abs()).sum::<f64>() / 84.0;
    assert!(ours.len() == 84 && mean_error < 0.1, "{mean_error}: {ours:?} {theirs:?}");
}

#[tokio::test]
async fn an_embedding_read_in_pieces_equals_one_read_whole() {
    let (ours, theirs) = tokio::join!(real_pod(""), llama_server_pod("--embeddings --pooling mean"));
    let body = json!({"input": "A weir holds water back. ".repeat(12) + &"Prices rose in May. ".repeat(15)});
    let (our, their) = tokio::join!(post(&ours, "/v1/embeddings", body.clone()), post(&theirs, "/v1/embeddings", body));
    assert!(our["usage"] == their["usage"] && our["usage"]["prompt_tokens"].as_u64() > Some(128), "{}", our["usage"]);
    let [our, their] =
        [our, their].map(|mut it| serde_json::from_value::<Vec<f64>>(it["data"][0]["embedding"].take()).unwrap());
    let cosine: f64 = our.iter().zip(&their).map(|(a, b)| a * b).sum();
    assert!(cosine > 0.9995, "{cosine}");
}

#[tokio::test]
async fn llama_server_answers_a_flex_request_and_drops_one_that_makes_way() {
    let pod = super::llama_server_pod("--parallel 1").await;
    let endless = json!({"service_tier": "flex", "stream": true, "ignore_eos": true, "max_tokens": 900});
    let stopped = tokio::spawn(crate::harness::refusal(pod.chat(endless)));
    pod.until(|report| report.totals.flex_tokens > 0).await;
    assert_eq!(super::answer(&pod, json!({"max_tokens": 2})).await["usage"]["completion_tokens"], 2);
    assert_eq!(stopped.await.unwrap(), (429, "resource_unavailable".into()));
    let answer = super::answer(&pod, json!({"service_tier": "flex", "max_tokens": 2})).await;
    assert_eq!((&answer["service_tier"], &answer["usage"]["completion_tokens"]), (&json!("flex"), &json!(2)));
    assert!(pod.report().await.totals.generated_tokens < 900);
}
