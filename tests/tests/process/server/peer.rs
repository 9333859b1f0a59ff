//! Today's templates, beside a llama-server that is new enough for them. Only `make test-full` builds it, and runs these.

use std::path::Path;

use serde_json::{Value, json};

use super::families::FAMILIES;
use super::toy::{Engine, chat, models_folder, template, toy, weather_tool};
use crate::support::test_path;

async fn both(model: &Path) -> (Engine, Engine) {
    let theirs = Engine::llama_server(test_path("WEIR_TEST_PEER"), model, "--ctx-size 8192 --parallel 1");
    tokio::join!(Engine::ours(model, "--context-length 8192"), theirs)
}

fn conversations() -> Vec<Value> {
    let turn = |role: &str, content: &str| json!({"role": role, "content": content});
    let (question, tools) = (turn("user", "  Is 東京 \"warm\"? 🌊\r\n"), json!([weather_tool()]));
    let thought = json!({"role": "assistant", "reasoning_content": "Let me see.", "content": "It is."});
    let function = json!({"name": "weather", "arguments": "{\"city\": \"Zürich\", \"days\": [1, 2.5, null]}"});
    let call = json!({"role": "assistant", "reasoning_content": "I must look.", "content": null, "tool_calls": [{"id": "abc123def", "type": "function", "function": function}]});
    let result = json!({"role": "tool", "tool_call_id": "abc123def", "content": "{\"sky\": \"clear\"}"});
    let parts = json!({"role": "user", "content": [{"type": "text", "text": "Its capital?"}]});
    vec![
        json!({"messages": [question]}),
        json!({"messages": [turn("system", "Be brief."), parts]}),
        json!({"messages": [turn("developer", "Be brief."), question, thought, turn("user", "Why?")]}),
        json!({"messages": [question], "chat_template_kwargs": {"enable_thinking": false}}),
        json!({"messages": [question], "reasoning_effort": "high"}),
        json!({"messages": [question], "reasoning_effort": "none"}),
        json!({"messages": [question], "response_format": {"type": "json_object"}}),
        json!({"messages": [question, turn("assistant", "It is")], "continue_final_message": true, "add_generation_prompt": false}),
        json!({"messages": [question], "tools": tools}),
        json!({"messages": [question], "tools": tools, "tool_choice": "none"}),
        json!({"messages": [turn("system", "Be brief."), question, call, result], "tools": tools}),
        json!({"messages": [question, call, result, thought, turn("user", "Thanks!")], "tools": tools}),
    ]
}

async fn assert_same_prompts(ours: &Engine, theirs: &Engine, conversations: &[Value], name: &str) {
    for fields in conversations {
        let text = theirs.post("/apply-template", &chat(fields)).await["prompt"].take();
        let expected = theirs.post("/tokenize", &json!({"content": text, "add_special": true})).await;
        let tokens = ours.post("/tokenize", &chat(fields)).await;
        assert!(tokens["tokens"] == expected["tokens"], "{name}: {fields}\n{:?}\n{text}", ours.prompt(fields).await);
    }
}

#[tokio::test]
async fn each_family_gets_the_same_prompts_and_gives_the_same_answers() {
    for family in &FAMILIES {
        let (ours, theirs) = both(&family.saying("{\"sky\"·: \"clear\"}").await).await;
        assert_same_prompts(&ours, &theirs, &conversations(), family.template).await;
        assert_eq!(ours.said(&json!({})).await, theirs.said(&json!({})).await, "{}", family.template);

        let (ours, theirs) = both(&family.calling().await).await;
        for choice in ["auto", "required"] {
            let fields = json!({"tools": [weather_tool()], "tool_choice": choice});
            assert_eq!(ours.said(&fields).await, theirs.said(&fields).await, "{} {choice}", family.template);
        }
    }
}

#[tokio::test]
async fn real_vocabularies_give_the_same_tokens() {
    let with_tools = conversations().len();
    for (vocabulary, name, count) in [
        ("llama-spm", "mistralai-Mistral-Nemo-Instruct-2407", 2),
        // Its control tokens take the space after them.
        ("phi-3", "microsoft-Phi-3.5-mini-instruct", 3),
        ("qwen35", "Qwen3.5-4B", with_tools),
        ("llama-bpe", "meta-llama-Llama-3.3-70B-Instruct", with_tools),
        ("gemma-4", "google-gemma-4-31B-it", with_tools),
    ] {
        let vocabulary = models_folder().join(format!("ggml-vocab-{vocabulary}.gguf"));
        let (ours, theirs) = both(&toy(json!({"vocabulary": vocabulary, "template": template(name)})).await).await;
        assert_same_prompts(&ours, &theirs, &conversations()[..count], name).await;
    }
}
