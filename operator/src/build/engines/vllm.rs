//! vLLM.

use weir_crds::{Engine, Gpus};

use super::preset::{Preset, arguments, flag, shards};

pub fn preset(name: &str, engine: &Engine, gpus: Gpus) -> Preset {
    let slots = engine.slots();
    let context = flag("--max-model-len", engine.context_length);
    let shards = flag("--tensor-parallel-size", shards(gpus));
    Preset {
        image: Some("vllm/vllm-openai:v0.35.0"),
        program: &["vllm", "serve"],
        args: arguments(&format!(
            "$(WEIR_MODEL_PATH) --served-model-name {name} --max-num-seqs {slots}{context}{shards}"
        )),
        // PyTorch asks for the user's name, and the image's /etc/passwd lacks the pod's user.
        env: &[("USER", "weir"), ("VLLM_SKIP_MODEL_NAME_VALIDATION", "1")],
        needs_shared_memory: true,
        ..Preset::default()
    }
}
