//! Other kinds of model: real ones that embed and rerank, and random ones that cannot go back to an earlier token.

use futures::future::join_all;
use serde_json::{Value, json};

use super::toy::{Engine, toy};
use crate::harness::text;
use crate::support::{metric, test_model};

const TEXTS: [&str; 4] = [
    "Bananas are yellow.",
    "Paris is the capital of France.",
    "Naïve café-goers in 東京 [SEP] say: hello!",
    "France borders Spain.",
];

async fn both(name: &str, flags: &str) -> (Engine, Engine) {
    let model = test_model().with_file_name(name);
    tokio::join!(Engine::ours(&model, ""), Engine::llama_server("llama-server", &model, flags))
}

fn numbers(list: &Value, key: &str) -> Vec<Value> {
    list.as_array().unwrap().iter().map(|entry| entry[key].clone()).collect()
}

#[tokio::test]
async fn an_embedding_model_gives_the_vectors_that_llama_server_does() {
    let (ours, theirs) = both("minilm-embedding.gguf", "--embeddings").await;
    // llama-server would take the typed control token for a real one.
    let body = json!({"input": TEXTS.map(|text| text.replace("[SEP]", ""))});
    let (our, their) = tokio::join!(ours.post("/v1/embeddings", &body), theirs.post("/v1/embeddings", &body));
    assert_eq!(our["usage"], their["usage"]);
    let [our, their] = [our, their]
        .map(|it| serde_json::from_value::<Vec<Vec<f64>>>(numbers(&it["data"], "embedding").into()).unwrap());
    let cosine = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    our.iter().zip(&their).for_each(|(our, their)| assert!(cosine(our, their) > 0.9999));
    assert!(our[0].len() == 384 && cosine(&our[1], &our[3]) > cosine(&our[1], &our[0]) + 0.2);

    // "Hello world", as LangChain sends it, and as this model reads it.
    let (status, refusal) = ours.try_post("/v1/embeddings", &json!({"input": [[9906, 1917]]})).await;
    assert!(
        status == 400 && refusal["error"]["message"].as_str().unwrap().contains("check_embedding_ctx_length=False")
    );
    let [as_tokens, as_text] =
        [json!([[101, 7592, 2088, 102]]), json!("Hello world")].map(|input| json!({"input": input}));
    assert_eq!(
        ours.post("/v1/embeddings", &as_tokens).await["data"],
        ours.post("/v1/embeddings", &as_text).await["data"]
    );
    assert_eq!(ours.try_post("/v1/rerank", &json!({"query": "a", "documents": ["b"]})).await.0, 400);
}

#[tokio::test]
async fn a_reranker_gives_the_scores_that_llama_server_does() {
    let (ours, theirs) = both("minilm-reranker.gguf", "--reranking").await;
    let mut body = json!({"query": "What is the capital of France?", "documents": TEXTS, "top_n": 3});
    let (our, their) = tokio::join!(ours.post("/v1/rerank", &body), theirs.post("/v1/rerank", &body));
    assert_eq!(
        (numbers(&our["results"], "index"), &our["usage"]),
        (numbers(&their["results"], "index"), &their["usage"])
    );
    for (our, their) in
        numbers(&our["results"], "relevance_score").iter().zip(numbers(&their["results"], "relevance_score"))
    {
        assert!((our.as_f64().unwrap() - their.as_f64().unwrap()).abs() < 0.02, "{our} {their}");
    }
    assert_eq!(our["results"][0]["document"]["text"], TEXTS[1]);

    body["documents"] = json!([{"text": "word ".repeat(600)}]);
    assert_eq!(ours.try_post("/v1/rerank", &body).await.1["error"]["code"], "context_length_exceeded");
    assert_eq!(ours.try_post("/v1/embeddings", &json!({"input": "a"})).await.0, 400);
}

#[tokio::test]
async fn a_sliding_window_and_a_recurrent_model_answer_the_same_with_their_caches_on_and_off() {
    for architecture in ["gemma2", "mamba"] {
        let model = toy(json!({"architecture": architecture})).await;
        let plain = Engine::ours(&model, "--slots 1 --no-speculation --host-cache 0").await;
        // Too small for its requests, so that they are swapped out.
        let cached = Engine::ours(&model, "--context-length 256 --kv-cache-tokens 256 --host-cache 8MiB").await;
        let ask = async |engine: &Engine, number: usize, uses_cache: bool| {
            let prompt = format!("The same long start for all, well beyond the window. {}", "ab ".repeat(number % 4));
            let body = json!({"prompt": prompt, "max_tokens": 150, "ignore_eos": true, "seed": number % 4, "logprobs": 0, "cache_prompt": uses_cache});
            let scores = engine.post("/v1/completions", &body).await["choices"][0]["logprobs"]["token_logprobs"].take();
            serde_json::from_value::<Vec<f64>>(scores).unwrap()
        };
        let expected = join_all((0..8).map(|number| ask(&plain, number, false))).await;
        let answers = join_all((0..8).map(|number| ask(&cached, number, true))).await;
        for (answer, expected) in answers.concat().iter().zip(expected.concat()) {
            assert!((answer - expected).abs() < 0.02, "{architecture}: {answer} {expected}");
        }
        assert_ne!(answers[0], answers[1]);
        let swaps = metric(&text(cached.0.get("/metrics")).await, "weir_engine_preemptions_total", "");
        assert!(swaps > Some(0.0), "{architecture}");
    }
}
