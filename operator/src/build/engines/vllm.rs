//! vLLM.

use weir_crds::{Engine, Gpus};

use super::preset::{
    ADAPTERS_AT_ONCE, HIGHEST_RANK, NO_PARSER, Preset, RENDEZVOUS_PORT, arguments, devices, flag, has_flag, is_users,
    loads_default_weights, media_flag,
};

/// A worker serves no API.
pub const WORKER_ARGS: &[&str] = &["--headless"];

pub fn preset(name: &str, engine: &Engine, gpus: Gpus, takes_adapters: bool) -> Preset {
    let slots = engine.slots();
    let fitting = (!is_users(engine, "--max-model-len")).then(|| "auto".into());
    let context = flag("--max-model-len", engine.context_length.map(|length| length.to_string()).or(fitting));
    let shards = flag("--tensor-parallel-size", Some(devices(gpus)).filter(|&count| count > 1));
    let chosen = |parser: &Option<String>| parser.clone().filter(|parser| parser != NO_PARSER);
    let tools = flag("--enable-auto-tool-choice --tool-call-parser", chosen(&engine.tool_parser));
    let reasoning = flag("--reasoning-parser", chosen(&engine.reasoning_parser));
    let media = media_flag(engine);
    let group = group_flags(engine);
    let lora = format!("--max-loras {ADAPTERS_AT_ONCE} --max-lora-rank {HIGHEST_RANK}");
    let lora = flag("--enable-lora", takes_adapters.then_some(lora));
    // With adapters the sidecar puts the model's name right, and vLLM must refuse an adapter that it has lost.
    let naming = if takes_adapters { "VLLM_ALLOW_RUNTIME_LORA_UPDATING" } else { "VLLM_SKIP_MODEL_NAME_VALIDATION" };

    let mut launch_flags = vec!["--explain-crash"];
    if engine.tool_parser.is_none()
        && !is_users(engine, "--tool-call-parser")
        && !has_flag(engine, &["--no-enable-auto-tool-choice"])
    {
        launch_flags.push("--detect-vllm-tool-parser");
    }
    if engine.reasoning_parser.is_none() && !is_users(engine, "--reasoning-parser") {
        launch_flags.push("--detect-vllm-reasoning-parser");
    }
    Preset {
        image: Some("vllm/vllm-openai:v0.35.0"),
        program: &["vllm", "serve"],
        args: arguments(&format!(
            "$(WEIR_MODEL_PATH) --served-model-name {name} --max-num-seqs {slots}{context}{shards}{group}{tools}{reasoning}{lora} \
             --enable-prompt-tokens-details --disable-access-log-for-endpoints /health,/metrics{media}"
        )),
        last_args: arguments(&flag("--served-model-name", takes_adapters.then_some(name))),
        env: vec![
            // PyTorch asks for the user's name, and the image's /etc/passwd lacks the pod's user.
            ("USER", "weir"),
            (naming, "1"),
            ("VLLM_NO_USAGE_STATS", "1"),
        ],
        kernel_variables: &["VLLM_CACHE_ROOT", "TRITON_CACHE_DIR", "FLASHINFER_WORKSPACE_BASE", "CUDA_CACHE_PATH"],
        prefers_safetensors: loads_default_weights(engine),
        address_variable: Some("VLLM_HOST_IP"),
        needs_shared_memory: true,
        launch_flags,
        ..Preset::default()
    }
}

/// Each node gets some of the layers, which asks least of the network between them.
fn group_flags(engine: &Engine) -> String {
    let nodes = engine.nodes();
    if nodes == 1 {
        return String::new();
    }
    let has_own_split = has_flag(engine, &["--tensor-parallel-size", "-tp", "--data-parallel-size", "-dp"]);
    let stages = flag("--pipeline-parallel-size", (!has_own_split).then_some(nodes));
    format!(
        "{stages} --nnodes {nodes} --node-rank $(WEIR_NODE_RANK) --master-addr $(WEIR_LEADER_ADDRESS) \
         --master-port {RENDEZVOUS_PORT}"
    )
}
