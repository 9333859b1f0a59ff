//! SGLang.

use weir_crds::{Engine, Gpus};

use super::preset::{Preset, arguments, flag, shards};

pub fn preset(name: &str, engine: &Engine, gpus: Gpus) -> Preset {
    let slots = engine.slots();
    let context = flag("--context-length", engine.context_length);
    let shards = flag("--tp-size", shards(gpus));
    Preset {
        image: Some("lmsysorg/sglang:v1.0.1"),
        program: &["python3", "-m", "sglang.launch_server"],
        args: arguments(&format!(
            "--model-path $(WEIR_MODEL_PATH) --served-model-name {name} --max-running-requests {slots} \
             --enable-metrics{context}{shards}"
        )),
        // Its /health otherwise generates a token each time.
        env: &[("USER", "weir"), ("SGLANG_ENABLE_HEALTH_ENDPOINT_GENERATION", "false")],
        needs_shared_memory: true,
        ..Preset::default()
    }
}
