//! Everything that touches llama.cpp.

mod context;
mod embedder;
mod hardware;
mod snapshot;
mod team;
mod tokenizer;

use std::path::Path;

use llama_cpp_2::LogOptions;
use llama_cpp_2::model::LlamaModel;
use llama_cpp_2::model::params::LlamaModelParams;
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;

pub use context::Context;
pub use embedder::Embedder;
use hardware::Hardware;
pub use team::{THREAD_NAME, Team};
pub use tokenizer::{Input, Tokenizer};

pub struct Model {
    // Declared first, so that it is dropped before the backend.
    weights: LlamaModel,
    hardware: Hardware,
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
        Ok(Self { weights, hardware })
    }

    pub fn trained_context_length(&self) -> u32 {
        self.weights.n_ctx_train()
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

    /// An encoder, such as BERT, only embeds.
    pub fn generates(&self) -> bool {
        self.setting("attention.causal").is_none_or(|causal| causal != "false")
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
