//! llama.cpp's own server.

use weir_crds::{Engine, Gpus};

use super::preset::{Preset, arguments, flag};

const DEFAULT_CONTEXT_LENGTH: u32 = 4096;
/// Its own default, which it keeps whatever the pod's memory.
const MOST_PROMPT_CACHE_MIB: u64 = 8192;
/// For a pod that names no memory.
const SMALL_PROMPT_CACHE_MIB: u64 = 1024;

pub fn preset(name: &str, engine: &Engine, gpus: Gpus) -> Preset {
    let has_gpus = gpus != Gpus::None;
    let image = match has_gpus {
        true => "ghcr.io/ggml-org/llama.cpp:server-cuda-b9282",
        false => "ghcr.io/ggml-org/llama.cpp:server-b9282",
    };
    let slots = engine.slots();
    // Its context is that of all slots together, and its threads ignore the CPU limit.
    let context = u64::from(slots) * u64::from(engine.context_length.unwrap_or(DEFAULT_CONTEXT_LENGTH));
    let threads = flag("--threads", engine.resources.as_ref().and_then(|resources| resources.whole_cores()));
    let layers = flag("--n-gpu-layers", has_gpus.then_some(999));
    let memory = engine.resources.as_ref().and_then(|resources| resources.memory_bytes());
    let cache = memory.map_or(SMALL_PROMPT_CACHE_MIB, |bytes| (bytes >> 20).div_ceil(8).min(MOST_PROMPT_CACHE_MIB));
    // A script might drop the argument that asks for the devices, and start to serve.
    let can_list_devices = engine.command.last().is_none_or(|word| word.ends_with("llama-server"));
    Preset {
        image: Some(image),
        program: &["/app/llama-server"],
        args: arguments(&format!(
            "--model $(WEIR_MODEL_PATH) --alias {name} --parallel {slots} --ctx-size {context} --cache-ram {cache} \
             --metrics{threads}{layers}"
        )),
        launch_flags: if has_gpus && can_list_devices { vec!["--require-llamacpp-gpu"] } else { Vec::new() },
        ..Preset::default()
    }
}
