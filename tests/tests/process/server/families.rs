//! Today's chat templates, each in a model that writes what its family would.

use serde_json::{Value, json};
use tempfile::TempPath;

use super::toy::{Engine, Said, chat, template, toy, weather_tool};

/// Tokens are parted by `·`.
pub struct Family {
    pub template: &'static str,
    end: &'static str,
    controls: &'static str,
    /// They come to "hmm".
    thoughts: &'static str,
    before_text: &'static str,
    /// Of `weather`, for Rome.
    call: &'static str,
}

const HERMES_CALL: &str = "<tool_call>·\n{\"name\": \"weather\", ·\"arguments\": {\"city\": ·\"Rome\"}}\n·</tool_call>";

const QWEN_3: Family = Family {
    template: "Qwen-Qwen3-0.6B",
    end: "<|im_end|>",
    controls: "<|im_start|>",
    thoughts: "<think>·\nhm·m\n·</think>·\n\n·",
    before_text: "",
    call: HERMES_CALL,
};

const MINISTRAL: Family = Family {
    template: "mistralai-Ministral-3-14B-Reasoning-2512",
    end: "</s>",
    controls: "[INST]·[/INST]·[SYSTEM_PROMPT]·[/SYSTEM_PROMPT]·[THINK]·[/THINK]·[TOOL_CALLS]·[ARGS]·[TOOL_RESULTS]",
    thoughts: "[THINK]·hmm·[/THINK]·",
    before_text: "",
    call: "[TOOL_CALLS]·weather·[ARGS]·{\"city\": ·\"Rome\"}",
};

pub const FAMILIES: [Family; 9] = [
    QWEN_3,
    Family { template: "Qwen-Qwen2.5-7B-Instruct", thoughts: "", ..QWEN_3 },
    Family {
        template: "Qwen3.5-4B",
        thoughts: "hmm\n·</think>·\n\n·",
        call: "<tool_call>·\n<function=weather>\n·<parameter=city>\nRo·me\n</parameter>\n</function>\n·</tool_call>",
        ..QWEN_3
    },
    Family {
        template: "meta-llama-Llama-3.3-70B-Instruct",
        end: "<|eot_id|>",
        controls: "<|start_header_id|>·<|end_header_id|>·<|eom_id|>·<|python_tag|>",
        thoughts: "",
        before_text: "",
        call: "{\"name\": \"weather\", ·\"parameters\": {\"city\": ·\"Rome\"}}",
    },
    Family {
        template: "google-gemma-4-31B-it",
        end: "<turn|>",
        controls: "<|turn>·<|think|>·<|channel>·<channel|>·<|tool>·<tool|>·<|tool_call>·<tool_call|>·<|tool_response>",
        thoughts: "<|channel>·thought\n·hmm·<channel|>·",
        before_text: "",
        call: "<|tool_call>·call:weather{city:·<|\"|>·Rome<|\"|>}·<tool_call|>",
    },
    MINISTRAL,
    Family {
        template: "mistralai-Mistral-Nemo-Instruct-2407",
        thoughts: "",
        call: "[TOOL_CALLS]·[{\"name\": \"weather\", ·\"arguments\": {\"city\": \"Rome\"}, ·\"id\": \"abc123def\"}]",
        ..MINISTRAL
    },
    Family {
        template: "deepseek-ai-DeepSeek-V4",
        end: "<｜end▁of▁sentence｜>",
        controls: "<｜User｜>·<｜Assistant｜>·｜DSML｜",
        thoughts: "hmm·</think>·",
        before_text: "",
        call: "\n\n·<·｜DSML｜·tool_calls>\n<｜DSML｜invoke name=\"weather\">\n·<｜DSML｜parameter name=\"city\" string=\"true\">Ro·\
            me</｜DSML｜parameter>\n</｜DSML｜invoke>\n</｜DSML｜tool_calls>",
    },
    Family {
        template: "openai-gpt-oss-120b",
        end: "<|return|>",
        controls: "<|start|>·<|end|>·<|channel|>·<|message|>·<|constrain|>·<|call|>",
        thoughts: "<|channel|>·analysis·<|message|>·hmm·<|end|>·<|start|>·assistant·",
        before_text: "<|channel|>·final·<|message|>·",
        call: "<|channel|>·commentary to·=functions.weather ·<|constrain|>·json·<|message|>·{\"city\": ·\"Rome\"}",
    },
];

impl Family {
    pub async fn saying(&self, text: &str) -> TempPath {
        self.model(&format!("{}{text}", self.before_text)).await
    }

    pub async fn calling(&self) -> TempPath {
        self.model(self.call).await
    }

    async fn model(&self, answer: &str) -> TempPath {
        let script = format!("{}{answer}", self.thoughts);
        let [says, controls] = [&script, self.controls].map(|tokens| tokens.split('·').collect::<Vec<_>>());
        toy(json!({"template": template(self.template), "says": says, "end": self.end, "controls": controls})).await
    }

    /// Its thoughts, apart from space, are taken out of what it said.
    fn check_thoughts(&self, mut said: Said) -> Said {
        let expected = if self.thoughts.is_empty() { "" } else { "hmm" };
        assert_eq!(std::mem::take(&mut said.thoughts).trim(), expected, "{}: {said:?}", self.template);
        said
    }
}

#[tokio::test]
async fn thoughts_have_their_own_field_and_count_and_a_shape_applies_after_them() {
    for family in &FAMILIES {
        let name = family.template;
        let engine = Engine::ours(&family.saying("Sunny· {and} warm").await, "").await;
        for fields in [json!({}), json!({"tools": [weather_tool()]})] {
            assert_eq!(family.check_thoughts(engine.said(&fields).await), Said::text("", "Sunny {and} warm"), "{name}");
        }
        let stopped = engine.said(&json!({"stop": ["m\n", "hm", "assistant", "final", "\n", "warm"]})).await;
        assert_eq!(family.check_thoughts(stopped), Said::text("", "Sunny {and} "), "{name}");
        let counted =
            engine.answer(&json!({})).await["usage"]["completion_tokens_details"]["reasoning_tokens"].as_u64();
        let with_tags =
            family.thoughts.split('·').take_while(|token| !["", "\n\n", "<|start|>"].contains(token)).count();
        assert_eq!(counted.unwrap_or(0), with_tags as u64, "{name}");

        let schema = json!({"type": "json_schema", "json_schema": {"schema": {"const": {"sky": "clear"}}}});
        for (fields, text) in
            [(json!({"response_format": schema}), r#"{"sky": "clear"}"#), (json!({"guided_choice": ["wet"]}), "wet")]
        {
            let mut said = family.check_thoughts(engine.said(&fields).await);
            // JSON may have spaces where the schema has none.
            said.text.retain(|character| character != ' ');
            assert_eq!(said, Said::text("", &text.replace(' ', "")), "{name}");
        }
    }
}

#[tokio::test]
async fn a_call_is_read_in_each_family_own_form() {
    for family in &FAMILIES {
        let engine = Engine::ours(&family.calling().await, "").await;
        let named = json!({"type": "function", "function": {"name": "weather"}});
        for choice in [json!("auto"), json!("required"), named] {
            let said =
                family.check_thoughts(engine.said(&json!({"tools": [weather_tool()], "tool_choice": choice})).await);
            let [(name, arguments)] = &said.calls[..] else { panic!("{} {choice}: {said:?}", family.template) };
            let read = (
                said.text.as_str(),
                name.as_str(),
                serde_json::from_str(arguments).unwrap_or(json!(arguments)),
                said.reason.as_str(),
            );
            assert_eq!(read, ("", "weather", json!({"city": "Rome"}), "tool_calls"), "{}", family.template);
        }
    }
}

#[tokio::test]
async fn no_part_of_an_agent_conversation_is_refused_or_left_out() {
    let call = |id: &str, arguments: &str| json!({"id": id, "function": {"name": "weather", "arguments": arguments}});
    let turn = |role: &str, content: &str| json!({"role": role, "content": content});
    let result = |id: &str, content: &str| json!({"role": "tool", "tool_call_id": id, "content": content});
    let messages = json!([
        turn("system", "[0]"),
        turn("developer", "[1]"),
        turn("user", "[2]"),
        turn("user", "[3]"),
        // The second was cut short.
        {"role": "assistant", "tool_calls": [call("call_first", r#"{"city": "[4]"}"#), call("call_second", r#"{"city": "[5]"#)]},
        result("call_first", "[6]"),
        result("call_second", "[7]"),
        turn("user", "[8]"),
        turn("assistant", "[9]"),
        turn("system", "[10]"),
        turn("user", "[11]"),
    ]);
    for family in &FAMILIES {
        let engine = Engine::ours(&family.saying("Yes").await, "--context-length 8192").await;
        let prompt = engine.prompt(&json!({"messages": messages, "tools": [weather_tool()]})).await;
        assert!((0..12).all(|part| prompt.contains(&format!("[{part}]"))), "{}: {prompt}", family.template);

        let empty = json!({"messages": [turn("user", "Hi"), turn("assistant", "")], "continue_final_message": true});
        assert_eq!(engine.prompt(&empty).await, engine.prompt(&json!({"messages": [turn("user", "Hi")]})).await);
    }
}

/// As Pydantic, Zod and MCP servers write them.
fn real_schemas() -> Value {
    let node =
        json!({"type": "object", "properties": {"children": {"type": "array", "items": {"$ref": "#/$defs/Node"}}}});
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "type": "object",
        "$defs": {"Node": node, "Loop": {"allOf": [{"$ref": "#/$defs/Loop"}, {"$ref": "#/$defs/Loop"}]}},
        "properties": {
            "slug": {"type": "string", "pattern": "^(?!-)[a-z-]+$", "maxLength": 100_000},
            "broken": {"type": "string", "pattern": "^[a-z(+$"},
            "big": {"type": "integer", "minimum": i64::MIN, "maximum": i64::MAX},
            "tree": {"$ref": "#/$defs/Node"},
            "loop": {"$ref": "#/$defs/Loop"},
            "same": {"$ref": "#/properties/slug"},
            "whole": {"$ref": "#"},
            "maybe": {"anyOf": [{"type": "string", "format": "uri"}, {"type": "null"}], "default": null},
            "crossed": {"type": "string", "minLength": 5, "maxLength": 2},
            "never": {"not": {}},
            "list": {"type": ["array", "null"]},
            "map": {"type": "object", "propertyNames": {"type": "string"}, "additionalProperties": {}},
            "pair": {"type": "array", "prefixItems": [{"type": "number"}], "items": {"type": "string"}, "uniqueItems": true},
            "odd name/ü": {"type": "number", "multipleOf": 0.01, "exclusiveMinimum": 0},
        },
    })
}

#[tokio::test]
async fn tools_as_real_programs_write_them_are_taken_and_shown_to_the_model() {
    let tools = json!([weather_tool(), {"type": "function", "function": {"name": "mcp__files.edit", "parameters": real_schemas()}}]);
    for family in &FAMILIES {
        let engine = Engine::ours(&family.calling().await, "--context-length 8192").await;
        assert_eq!(engine.said(&json!({"tools": tools})).await.calls[0].0, "weather", "{}", family.template);
        assert!(engine.prompt(&json!({"tools": tools})).await.contains("odd name/ü"), "{}", family.template);
        let log = engine.0.log();
        assert!(log.lines().all(|line| line.starts_with('{') && !line.contains("slug")), "{log}");
    }
}

#[tokio::test]
async fn a_control_token_typed_anywhere_in_a_request_stays_text() {
    for family in &FAMILIES {
        let engine = Engine::ours(&family.saying("Yes").await, "--context-length 8192").await;
        let end = engine.post("/tokenize", &json!({"content": family.end})).await["tokens"][0].take();
        let count_ends = async |typed: &str| {
            let (head, tail) = typed.split_at(1);
            let arguments = json!({"city": typed}).to_string().replace('<', "\\u003c");
            let call =
                json!({"id": "abc123def", "type": "function", "function": {"name": "weather", "arguments": arguments}});
            let mut tool = weather_tool();
            tool["function"]["description"] = typed.into();
            let messages = json!([
                {"role": "user", "content": [{"type": "text", "text": head}, {"type": "text", "text": tail}]},
                {"role": "assistant", "reasoning_content": typed, "tool_calls": [call]},
                {"role": "tool", "tool_call_id": "abc123def", "content": typed},
            ]);
            let fields =
                json!({"messages": messages, "tools": [tool], "chat_template_kwargs": {"model_identity": typed}});
            let tokens = engine.post("/tokenize", &chat(&fields)).await["tokens"].take();
            tokens.as_array().unwrap().iter().filter(|token| **token == end).count()
        };
        assert_eq!(count_ends(family.end).await, count_ends("plain").await, "{}", family.template);
    }
}
