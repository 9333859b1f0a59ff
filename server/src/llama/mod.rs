//! Everything that touches llama.cpp.

mod call_grammar;
mod chat;
mod context;
mod embedder;
mod hardware;
#[cfg(target_arch = "x86_64")]
mod kernels;
mod snapshot;
mod team;
mod tokenizer;

use std::path::Path;

use llama_cpp_2::LogOptions;
use llama_cpp_2::model::LlamaModel;
use llama_cpp_2::model::params::LlamaModelParams;
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;

pub use call_grammar::CallGrammar;
pub use chat::{Applied, Inputs, Parsed, ParsedCall, Parser, Template, ToolChoice, silence};
pub use context::Context;
pub use embedder::Embedder;
use hardware::Hardware;
pub use team::{THREAD_NAME, Team};
pub use tokenizer::Tokenizer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    /// Such a model can embed too.
    Generate,
    Embed,
    Rerank,
}

pub struct Model {
    // Declared first, so that it is dropped before the backend.
    weights: LlamaModel,
    hardware: Hardware,
    pub task: Task,
}

impl Model {
    pub fn load(path: &Path, require_gpu: bool) -> anyhow::Result<Self> {
        llama_cpp_2::send_logs_to_tracing(LogOptions::default());
        let hardware = Hardware::find(require_gpu)?;
        if !path.is_file() {
            return Err(Failure::new(Reason::ModelNotFound, format!("There is no file at {}.", path.display())).into());
        }
        let device = hardware.gpu.as_deref().unwrap_or("CPU");
        tracing::info!(device, instructions = hardware.instructions, "loading the model");
        // By default every layer goes to the GPU, where there is one.
        let weights =
            LlamaModel::load_from_file(&hardware.backend, path, &LlamaModelParams::default()).map_err(|_| {
                let causes = "It is no GGUF, is cut short, has an unknown architecture or does not fit in memory";
                Failure::new(
                    Reason::InvalidModel,
                    format!("llama.cpp cannot load {}. {causes}; see the engine's log.", path.display()),
                )
            })?;
        let mut model = Self { weights, hardware, task: Task::Generate };
        // Many rerankers do not name their pooling, but only they have a layer that makes a score.
        let pooling = model.setting("pooling_type");
        let is_encoder = model.setting("attention.causal").is_some_and(|causal| causal == "false");
        if pooling.as_deref() == Some("4") || is_encoder && pooling.is_none() && has_classifier(path)? {
            model.task = Task::Rerank;
        } else if is_encoder {
            model.task = Task::Embed;
        }
        Ok(model)
    }

    /// The chat template, or another by its name.
    pub fn template_source(&self, name: Option<&str>) -> Option<String> {
        Some(self.weights.chat_template(name).ok()?.as_c_str().to_string_lossy().into_owned())
    }

    pub fn trained_context_length(&self) -> u32 {
        self.weights.n_ctx_train()
    }

    /// Whether llama.cpp turns this reranker's scores into chances.
    pub fn scores_chances(&self) -> bool {
        self.weights.meta_val_str("general.architecture").is_ok_and(|name| name.starts_with("qwen3"))
    }

    pub fn embedding_size(&self) -> usize {
        self.weights.n_embd_out() as usize
    }

    pub fn weight_bytes(&self) -> u64 {
        self.weights.size()
    }

    pub fn is_on_gpu(&self) -> bool {
        self.hardware.gpu.is_some()
    }

    /// How many there are, if it has learned each one. llama.cpp aborts the process on a token beyond them.
    pub fn positions(&self) -> Option<usize> {
        let architecture = self.weights.meta_val_str("general.architecture").ok()?;
        matches!(&*architecture, "bert" | "gpt2" | "starcoder").then(|| self.trained_context_length() as usize)
    }

    /// Whether its state can be cut back to an earlier token. Cells that have left a sliding window are taken by other
    /// lanes, so a prefix of such a lane is not whole.
    pub fn rewinds(&self) -> bool {
        let slides = self.setting("attention.sliding_window").is_some_and(|window| window != "0");
        !slides && !self.weights.is_recurrent() && !self.weights.is_hybrid()
    }

    /// Labels for `engine_info`.
    pub fn description(&self) -> Vec<(&'static str, String)> {
        vec![
            ("parameters", self.weights.n_params().to_string()),
            ("embedding_size", self.embedding_size().to_string()),
            ("vocabulary_size", self.weights.n_vocab().to_string()),
            ("device", self.hardware.gpu.clone().unwrap_or("CPU".into())),
            ("instructions", self.hardware.instructions.clone()),
        ]
    }

    fn setting(&self, name: &str) -> Option<String> {
        let architecture = self.weights.meta_val_str("general.architecture").ok()?;
        self.weights.meta_val_str(&format!("{architecture}.{name}")).ok()
    }
}

#[expect(unsafe_code, reason = "llama-cpp-2 cannot look for a tensor")]
fn has_classifier(path: &Path) -> anyhow::Result<bool> {
    use llama_cpp_sys_2::{gguf_find_tensor, gguf_free, gguf_init_from_file, gguf_init_params};
    let path = std::ffi::CString::new(path.as_os_str().as_encoded_bytes())?;
    // SAFETY: the index is checked before it is used, and freed once.
    unsafe {
        let index = gguf_init_from_file(path.as_ptr(), gguf_init_params { no_alloc: true, ctx: std::ptr::null_mut() });
        anyhow::ensure!(!index.is_null(), "the model's file cannot be read again");
        let is_there =
            [c"cls.weight", c"cls.output.weight"].iter().any(|name| gguf_find_tensor(index, name.as_ptr()) >= 0);
        gguf_free(index);
        Ok(is_there)
    }
}
