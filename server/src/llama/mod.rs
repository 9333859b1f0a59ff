//! Everything that touches llama.cpp.

mod context;
mod prompts;

use std::path::Path;

use llama_cpp_2::llama_backend::LlamaBackend;
use llama_cpp_2::model::LlamaModel;
use llama_cpp_2::model::params::LlamaModelParams;
use llama_cpp_2::{LlamaBackendDeviceType, LogOptions};
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;

pub use context::Context;
pub use prompts::{Prompt, Prompts};

pub struct Model {
    // Declared first, so that it is dropped before the backend.
    weights: LlamaModel,
    backend: LlamaBackend,
}

impl Model {
    pub fn load(path: &Path, require_gpu: bool) -> anyhow::Result<Self> {
        llama_cpp_2::send_logs_to_tracing(LogOptions::default());
        let backend = LlamaBackend::init()?;
        let mut devices = llama_cpp_2::list_llama_ggml_backend_devices().into_iter();
        let gpu = devices.find(|device| {
            matches!(device.device_type, LlamaBackendDeviceType::Gpu | LlamaBackendDeviceType::IntegratedGpu)
        });
        if require_gpu && gpu.is_none() {
            let cause = if cfg!(feature = "cuda") {
                "CUDA finds no usable device. Check the node's driver."
            } else {
                "this is the CPU build of weir-server. Set engine.image to the CUDA build."
            };
            return Err(Failure::new(Reason::GpuUnavailable, format!("A GPU was asked for, but {cause}")).into());
        }
        if !path.is_file() {
            return Err(Failure::new(Reason::ModelNotFound, format!("There is no file at {}.", path.display())).into());
        }
        tracing::info!(device = gpu.as_ref().map_or("CPU", |gpu| &gpu.description), "loading the model");
        // By default every layer goes to the GPU, where there is one.
        let weights = LlamaModel::load_from_file(&backend, path, &LlamaModelParams::default()).map_err(|_| {
            let causes = "It is no GGUF, is cut short, has an unknown architecture or does not fit in memory";
            Failure::new(
                Reason::InvalidModel,
                format!("llama.cpp cannot load {}. {causes}; see the engine's log.", path.display()),
            )
        })?;
        Ok(Self { weights, backend })
    }

    pub fn trained_context_length(&self) -> u32 {
        self.weights.n_ctx_train()
    }
}
