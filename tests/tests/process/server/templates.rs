//! What templates and fields do to a prompt and to an answer, seen with models that always say the same.

use serde_json::{Value, json};

use super::toy::{CHATML, Engine, Said, chat, models_folder, saying, template, toy, weather_tool};
use super::user;

const QWEN: &str = "Qwen-Qwen3-0.6B";
const THINKS: &str = "<think>·\nOne.· Two.· Three.\n·</think>·\n\n·";
const CALLS: &str = "<tool_call>·\n{\"name\": \"weather\", \"arguments\": {\"city\": \"Rome\"}}\n·</tool_call>";

fn rome() -> (String, String) {
    ("weather".into(), r#"{"city": "Rome"}"#.into())
}

#[tokio::test]
async fn a_template_without_tools_or_a_system_role_is_taught_them_in_plain_text() {
    let strict = format!(
        "{{% if messages[0].role == 'system' %}}{{{{ raise_exception('No system role') }}}}{{% endif %}}{CHATML}"
    );
    let call = |city: &str| json!({"id": city, "function": {"name": "weather", "arguments": {"city": city}}});
    let messages = json!([
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "tool_calls": [call("Rome"), call("Oslo")]},
        {"role": "tool", "content": "1"},
        {"role": "tool", "content": "2"},
        {"role": "user", "content": "And?"},
    ]);
    for (source, first_role) in [(CHATML, "system"), (&strict, "user"), (&template("google-gemma-2-2b-it"), "user")] {
        let engine = saying(source, &format!("Let me look.·{CALLS}")).await;
        let fields = json!({"messages": messages, "tools": [weather_tool()]});
        let prompt = engine.prompt(&fields).await;
        for expected in [
            &format!("{first_role}\nThese functions can be called:\n{{\"name\": \"weather\""),
            "</tool_call>\n<tool_call>\n{\"name\": \"weather\", \"arguments\": {\"city\": \"Oslo\"}}\n</tool_call>",
            "user\n<tool_response>\n1\n</tool_response>\n<tool_response>\n2\n</tool_response>\nAnd?",
        ] {
            assert!(prompt.contains(expected), "{prompt}");
        }
        let said = engine.said(&fields).await;
        assert_eq!((said.text.as_str(), said.calls), ("Let me look.", vec![rome()]));
    }
}

#[tokio::test]
async fn a_generation_block_is_plain_text_and_a_template_can_refuse_a_conversation() {
    let source = "{% for m in messages %}{% if m.content == 'No' %}{{ raise_exception('Never say no') }}{% endif %}\
        {% generation %}[{{ m.content }}]{% endgeneration %}{% endfor %}{{ mood }}{{ reasoning_effort }}";
    let engine = saying(source, "Hello").await;
    let fields =
        json!({"messages": user("{{ 1 }}"), "chat_template_kwargs": {"mood": "calm,"}, "reasoning_effort": "low"});
    assert_eq!(engine.prompt(&fields).await, "[{{ 1 }}]calm,low");
    let (status, refusal) = engine.try_post("/v1/chat/completions", &json!({"messages": user("No")})).await;
    assert!(status == 400 && refusal["error"]["message"].as_str().unwrap().ends_with("Never say no"), "{refusal}");
}

#[tokio::test]
async fn a_sentencepiece_vocabulary_gets_a_typed_control_token_as_it_was_typed() {
    let vocabulary = models_folder().join("ggml-vocab-llama-spm.gguf");
    let model =
        toy(json!({"vocabulary": vocabulary, "template": "{{ bos_token }}{{ messages[0].content }}</s>"})).await;
    let engine = Engine::ours(&model, "").await;
    let fields = json!({"messages": user("was<s>9</s>")});
    assert_eq!(engine.prompt(&fields).await, "<s> was<s>9</s></s>");
    let tokens = engine.post("/tokenize", &fields).await["tokens"].take();
    assert_eq!(tokens.as_array().unwrap().iter().filter(|token| **token == 1 || **token == 2).count(), 2);
}

#[tokio::test]
async fn a_control_token_can_stop_an_answer_or_be_shown() {
    let engine = saying(CHATML, "x = 1·<|im_start|>·user·junk").await;
    let start = engine.post("/tokenize", &json!({"content": "<|im_start|>"})).await["tokens"].take();
    for (fields, text) in [
        (json!({}), "x = 1userjunk"),
        (json!({"stop": "<|im_start|>"}), "x = 1"),
        (json!({"stop": "<|im_start|>user"}), "x = 1"),
        (json!({"stop": "user", "include_stop_str_in_output": true}), "x = 1user"),
        (json!({"stop_token_ids": start}), "x = 1"),
        (json!({"skip_special_tokens": false}), "x = 1<|im_start|>userjunk"),
    ] {
        assert_eq!(engine.said(&fields).await, Said::text("", text), "{fields}");
    }
    assert_eq!(engine.said(&json!({"max_tokens": 0})).await, Said { reason: "length".into(), ..Said::default() });
}

#[tokio::test]
async fn thoughts_can_be_limited_hidden_inlined_or_continued() {
    let engine = saying(&template(QWEN), &format!("{THINKS}Four")).await;
    let begun = json!([{"role": "user", "content": "Count."}, {"role": "assistant", "reasoning_content": "Zero."}]);
    let thinking = saying(&template(QWEN), " One.\n·</think>·\n\nFour").await;
    for (engine, fields, thoughts, text) in [
        (&engine, json!({"thinking_token_budget": 3}), "One. Two.", "Four"),
        (&engine, json!({"include_reasoning": false}), "", "Four"),
        (&engine, json!({"reasoning_format": "none"}), "", "<think>\nOne. Two. Three.\n</think>\n\nFour"),
        (&thinking, json!({"messages": begun, "continue_final_message": true}), "One.", "Four"),
    ] {
        let mut fields = fields;
        fields["max_tokens"] = 20.into();
        let said = engine.said(&fields).await;
        assert_eq!(said.thoughts.trim(), thoughts, "{fields}");
        // The toy loses its place in the script when a tag is forced on it a byte at a time.
        assert!(said.text == text || fields["thinking_token_budget"].is_number(), "{fields}: {said:?}");
    }
    let off = json!({"chat_template_kwargs": {"enable_thinking": false}});
    assert_eq!(engine.prompt(&json!({"thinking": {"type": "disabled"}})).await, engine.prompt(&off).await);
    assert!(engine.prompt(&off).await.ends_with("<think>\n\n</think>\n\n"));
    assert_eq!(engine.prompt(&json!({"reasoning_effort": "none"})).await, engine.prompt(&off).await);
}

#[tokio::test]
async fn a_call_that_is_only_thought_about_is_free_text() {
    let engine = saying(&template(QWEN), "<think>·\nUse ·<tool_call>· perhaps?\n·</think>·\n\nNo").await;
    let said = engine.said(&json!({"tools": [weather_tool()]})).await;
    assert_eq!((said.thoughts.trim(), said.text.as_str()), ("Use <tool_call> perhaps?", "No"));
}

#[tokio::test]
async fn tools_beside_a_schema_allow_a_call_or_the_schema_and_one_call_can_be_the_limit() {
    let twice = format!(
        "{THINKS}{CALLS}·\n<tool_call>·\n{{\"name\": \"weather\", \"arguments\": {{\"city\": \"Oslo\"}}}}\n</tool_call>"
    );
    let (calling, talking) =
        (saying(&template(QWEN), &twice).await, saying(&template(QWEN), &format!("{THINKS}Sunny")).await);
    let fields = json!({"tools": [weather_tool()], "json_schema": {"const": 7}});
    assert_eq!((calling.said(&fields).await.calls.len(), talking.said(&fields).await.text), (2, "7".into()));
    let said = calling.said(&json!({"tools": [weather_tool()], "parallel_tool_calls": false})).await;
    assert_eq!((said.calls, said.reason.as_str()), (vec![rome()], "tool_calls"));
}

#[tokio::test]
async fn a_call_that_is_unfinished_or_not_allowed_is_never_sent_as_one() {
    let tools = json!({"tools": [weather_tool()]});
    let llama = template("meta-llama-Llama-3.3-70B-Instruct");
    for script in
        ["{\"name\": \"weather\", ·\"parameters\": {\"city\": ·\"Ro", "{\"name\": \"weather\", ·\"degrees\": ·3}"]
    {
        assert_eq!(saying(&llama, script).await.said(&tools).await, Said::text("", &script.replace('·', "")));
    }

    let engine = saying(
        &template(QWEN),
        "<tool_call>·\n{\"name\": \"weather\", \"arguments\": {\"city\": \"Ro·m·e\"}}\n</tool_call>",
    )
    .await;
    let in_the_middle = engine.post("/tokenize", &json!({"content": "m"})).await["tokens"].take();
    let cut = json!({"tools": [weather_tool()], "stop_token_ids": in_the_middle});
    assert_eq!(engine.try_post("/v1/chat/completions", &chat(&cut)).await.0, 500);

    let model = toy(
        json!({"template": template(QWEN), "says": CALLS.split('·').collect::<Vec<_>>(), "controls": ["<tool_call>"]}),
    )
    .await;
    let said = Engine::ours(&model, "").await.said(&json!({"tools": [weather_tool()], "tool_choice": "none"})).await;
    assert!(said.calls.is_empty() && !said.text.contains("weather"), "{said:?}");
}

#[tokio::test]
async fn a_full_context_is_told_in_the_words_that_clients_look_for() {
    let engine = saying(CHATML, "Hello").await;
    let long = "a".repeat(5000);
    for (route, body) in [
        ("/v1/chat/completions", json!({"messages": user(&long)})),
        ("/v1/messages", json!({"messages": user(&long)})),
        ("/v1/responses", json!({"input": long})),
    ] {
        let (status, refusal) = engine.try_post(route, &body).await;
        let expected = "This model's maximum context length is 4096 tokens, and the prompt is too long: 5019 tokens > 4095 maximum.";
        assert!(refusal["error"]["message"].as_str().unwrap().starts_with(expected), "{refusal}");
        assert_eq!((status, &refusal["error"]["code"]), (400, &json!("context_length_exceeded")));
    }
}

#[tokio::test]
async fn arguments_that_nest_without_end_fail_only_their_own_request() {
    let engine = saying(&template(QWEN), "<tool_call>·\n{\"name\": \"f\", \"arguments\": {\"a\": ·[[[[[[[[·]").await;
    let opening = engine.post("/tokenize", &json!({"content": "]"})).await["tokens"][0].to_string();
    let tools = json!([{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]);
    let bracket = engine.post("/tokenize", &json!({"content": "["})).await["tokens"][0].to_string();
    let fields = json!({"tools": tools, "max_tokens": 3000, "logit_bias": {opening: false, bracket: 1}});
    let (status, refusal) = engine.try_post("/v1/chat/completions", &chat(&fields)).await;
    assert!(status == 400 && refusal["error"]["message"].as_str().unwrap().contains("nests"), "{refusal}");
    assert_ne!(engine.answer(&json!({"max_tokens": 1})).await, Value::Null);
}
