//! Chooses vLLM's parsers for tool calls and reasoning from the model's own files, as vLLM does not.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::Value;

/// Of each file that is read.
const MAX_BYTES: u64 = 16 << 20;

/// For the families that have parsers of their own: `model_type`, and the parsers for tools and for reasoning.
const FAMILIES: [(&str, &str, Option<&str>); 8] = [
    ("deepseek_v32", "deepseek_v32", Some("deepseek_v3")),
    ("deepseek_v4", "deepseek_v4", Some("deepseek_v4")),
    ("gemma4", "gemma4", Some("gemma4")),
    ("glm4_moe", "glm45", Some("glm45")),
    ("glm4_moe_lite", "glm47", Some("glm47")),
    ("gpt_oss", "openai", Some("openai_gptoss")),
    ("minimax_m2", "minimax_m2", Some("minimax_m2")),
    ("seed_oss", "seed_oss", Some("seed_oss")),
];

/// For the rest, the first marker that the chat template has tells the form of tool calls.
const TOOL_MARKERS: [(&str, &str); 9] = [
    ("<|tool_calls_section_begin|>", "kimi_k2"),
    ("tool['type'] + '<｜tool▁sep｜>'", "deepseek_v3"),
    ("<｜tool▁call▁begin｜>", "deepseek_v31"),
    ("[TOOL_CALLS]", "mistral"),
    ("<parameter=", "qwen3_coder"),
    ("<arg_key>", "glm47"),
    ("<tool_call>", HERMES),
    ("[func_name1(params_name1=", "llama4_pythonic"),
    ("ipython", "llama3_json"),
];
/// These parsers fail every request if the model lacks the token, as one does that only borrows a family's template.
const NEEDED_TOKENS: [(&str, &str); 2] = [("deepseek_v3", DEEPSEEK_CALLS), ("deepseek_v31", DEEPSEEK_CALLS)];
const DEEPSEEK_CALLS: &str = "<｜tool▁calls▁begin｜>";
/// The commonest form. It finds no call in the answer of a model that has another, and so harms none.
const HERMES: &str = "hermes";

#[derive(clap::Args)]
pub struct ParserArgs {
    /// The engine is vLLM. Give it the parser for tool calls that suits the model
    #[arg(long, env = "WEIR_DETECT_VLLM_TOOL_PARSER")]
    detect_vllm_tool_parser: bool,
    /// The same for reasoning
    #[arg(long, env = "WEIR_DETECT_VLLM_REASONING_PARSER")]
    detect_vllm_reasoning_parser: bool,
    /// The model's folder, for those two
    #[arg(long, env = "WEIR_MODEL_PATH", value_name = "DIR", default_value = ".")]
    model_path: PathBuf,
}

impl ParserArgs {
    /// To add to vLLM's own.
    pub fn flags(&self) -> Vec<&'static str> {
        let mut flags = Vec::new();
        if !self.detect_vllm_tool_parser && !self.detect_vllm_reasoning_parser {
            return flags;
        }
        let (tools, reasoning) = Model::read(&self.model_path).parsers();
        if self.detect_vllm_tool_parser {
            flags.extend(["--enable-auto-tool-choice", "--tool-call-parser", tools]);
        }
        if let Some(reasoning) = reasoning.filter(|_| self.detect_vllm_reasoning_parser) {
            flags.extend(["--reasoning-parser", reasoning]);
        }
        tracing::info!(?flags, "chose vLLM's parsers for this model");
        flags
    }
}

struct Model {
    kind: String,
    template: String,
    /// The start of the tokenizer's files, where its special tokens are.
    tokenizer: String,
}

impl Model {
    /// A file that is missing reads as empty. vLLM says so itself, if it matters.
    fn read(folder: &Path) -> Self {
        let text = |name: &str| {
            let mut bytes = Vec::new();
            let _ = File::open(folder.join(name)).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes));
            String::from_utf8_lossy(&bytes).into_owned()
        };
        let field =
            |file: &str, name: &str| match serde_json::from_str::<Value>(&text(file)).unwrap_or_default().get(name) {
                Some(Value::String(text)) => text.clone(),
                // A list of named templates.
                other => other.map(Value::to_string).unwrap_or_default(),
            };
        let mut template = text("chat_template.jinja");
        for file in ["tokenizer_config.json", "chat_template.json"] {
            if template.is_empty() {
                template = field(file, "chat_template");
            }
        }
        // Mistral's own format has a tokenizer in place of a template.
        if folder.join("tekken.json").exists() {
            template += "[TOOL_CALLS]";
        }
        let tokenizer = text("tokenizer_config.json") + &text("tokenizer.json");
        Self { kind: field("config.json", "model_type"), template, tokenizer }
    }

    fn has_token(&self, token: &str) -> bool {
        self.tokenizer.contains(&format!("\"{token}\""))
    }

    fn parsers(&self) -> (&'static str, Option<&'static str>) {
        if let Some(&(_, tools, reasoning)) = FAMILIES.iter().find(|(kind, ..)| *kind == self.kind) {
            return (tools, reasoning);
        }
        let marked = TOOL_MARKERS.iter().find(|(marker, _)| self.template.contains(marker)).map(|&(_, parser)| parser);
        let can_run = |parser: &&str| NEEDED_TOKENS.iter().all(|(name, token)| name != parser || self.has_token(token));
        (marked.filter(can_run).unwrap_or(HERMES), self.reasoning_parser().filter(|_| self.has_token("<think>")))
    }

    /// Only the start of the answer tells. A parser would take the whole answer of a model that does not think for
    /// thoughts, and such a model's template may still mention them.
    fn reasoning_parser(&self) -> Option<&'static str> {
        let (_, answer_start) = self.template.rsplit_once("add_generation_prompt")?;
        match (answer_start.contains("<think>"), answer_start.contains("</think>")) {
            (false, _) => None,
            (true, false) => Some("deepseek_r1"),
            // It can be turned on and off.
            (true, true) if self.kind.starts_with("qwen3") => Some("qwen3"),
            (true, true) if self.kind.starts_with("glm") => Some("glm47"),
            (true, true) => self.kind.starts_with("deepseek").then_some("deepseek_v3"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_family_or_else_the_template_tells_and_only_a_model_that_thinks_gets_a_reasoning_parser() {
        for (kind, template, expected) in [
            ("gpt_oss", "", ("openai", Some("openai_gptoss"))),
            ("llama", "role == 'ipython'", ("llama3_json", None)),
            ("llama", "", ("hermes", None)),
            ("glm_moe_dsa", "<tool_call><arg_key> add_generation_prompt </think><think>", ("glm47", Some("glm47"))),
            ("qwen3", "<tool_call> <think></think> add_generation_prompt assistant", ("hermes", None)),
            ("qwen3", "<tool_call> add_generation_prompt <think></think>", ("hermes", Some("qwen3"))),
            (
                "qwen3_moe",
                "<tool_call><function=<parameter= add_generation_prompt <think>",
                ("qwen3_coder", Some("deepseek_r1")),
            ),
            (
                "deepseek_v3",
                "<｜tool▁call▁begin｜> add_generation_prompt </think> <think>",
                ("deepseek_v31", Some("deepseek_v3")),
            ),
        ] {
            let tokenizer = format!(r#"["<think>", "{DEEPSEEK_CALLS}"]"#);
            assert_eq!(Model { kind: kind.into(), template: template.into(), tokenizer }.parsers(), expected, "{kind}");
        }
    }

    #[test]
    fn no_parser_is_chosen_whose_token_the_model_lacks() {
        let template = "<｜tool▁call▁begin｜> add_generation_prompt <think>".to_owned();
        let parsers = |tokenizer: &str| {
            Model { kind: "qwen2".into(), template: template.clone(), tokenizer: tokenizer.into() }.parsers()
        };
        assert_eq!(parsers(r#"{"content": "<think>"}"#), ("hermes", Some("deepseek_r1")));
        assert_eq!(parsers(r#"{"chat_template": "'<think>' \"<think>\""}"#), ("hermes", None));
    }
}
