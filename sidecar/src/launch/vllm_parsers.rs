//! Chooses vLLM's parsers for tool calls and reasoning from the model's own files, as vLLM does not.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::Value;

/// Of each file that is read.
const MAX_BYTES: u64 = 16 << 20;

/// For the families that have parsers of their own: `model_type`, and the parsers for tools and for reasoning.
const FAMILIES: [(&str, &str, Option<&str>); 9] = [
    ("deepseek_v32", "deepseek_v32", Some("deepseek_v3")),
    ("deepseek_v4", "deepseek_v4", Some("deepseek_v4")),
    ("gemma4", "gemma4", Some("gemma4")),
    ("glm4_moe", "glm45", Some("glm45")),
    ("glm4_moe_lite", "glm47", Some("glm47")),
    ("gpt_oss", "openai", Some("openai_gptoss")),
    ("llama4", "llama4_pythonic", None),
    ("minimax_m2", "minimax_m2", Some("minimax_m2")),
    ("seed_oss", "seed_oss", Some("seed_oss")),
];

/// For the rest, the first marker that the chat template has tells the form of tool calls.
const TOOL_MARKERS: [(&str, &str); 7] = [
    ("<|tool_calls_section_begin|>", "kimi_k2"),
    ("tool['type'] + '<｜tool▁sep｜>'", "deepseek_v3"),
    ("<｜tool▁call▁begin｜>", "deepseek_v31"),
    ("[TOOL_CALLS]", "mistral"),
    ("<parameter=", "qwen3_coder"),
    ("<tool_call>", HERMES),
    ("ipython", "llama3_json"),
];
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
}

impl Model {
    /// A file that is missing reads as empty. vLLM says so itself, if it matters.
    fn read(folder: &Path) -> Self {
        let text = |name: &str| {
            let file = File::open(folder.join(name));
            file.and_then(|file| std::io::read_to_string(file.take(MAX_BYTES))).unwrap_or_default()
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
        Self { kind: field("config.json", "model_type"), template }
    }

    fn parsers(&self) -> (&'static str, Option<&'static str>) {
        if let Some(&(_, tools, reasoning)) = FAMILIES.iter().find(|(kind, ..)| *kind == self.kind) {
            return (tools, reasoning);
        }
        let marked = TOOL_MARKERS.iter().find(|(marker, _)| self.template.contains(marker));
        (marked.map_or(HERMES, |&(_, parser)| parser), self.reasoning_parser())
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
            assert_eq!(Model { kind: kind.into(), template: template.into() }.parsers(), expected, "{kind} {template}");
        }
    }
}
