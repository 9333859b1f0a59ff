//! SGLang.

use weir_crds::{Engine, Gpus};

use super::preset::{
    HIGHEST_RANK, NO_PARSER, Preset, RENDEZVOUS_PORT, arguments, devices, flag, has_flag, is_users,
    loads_default_weights, media_flag,
};

pub fn preset(name: &str, engine: &Engine, gpus: Gpus, takes_adapters: bool) -> Preset {
    let slots = engine.slots();
    let nodes = engine.nodes();
    let context = flag("--context-length", engine.context_length);
    let shards = flag("--tp-size", Some(devices(gpus).saturating_mul(nodes)).filter(|&count| count > 1));
    let group =
        format!("{nodes} --node-rank $(WEIR_NODE_RANK) --dist-init-addr $(WEIR_LEADER_ADDRESS):{RENDEZVOUS_PORT}");
    let group = flag("--nnodes", (nodes > 1).then_some(group));
    let parser = |name: &str, chosen: &Option<String>| {
        let detected = (!is_users(engine, name)).then_some("auto");
        flag(name, chosen.as_deref().or(detected).filter(|&parser| parser != NO_PARSER))
    };
    let tools = parser("--tool-call-parser", &engine.tool_parser);
    let reasoning = parser("--reasoning-parser", &engine.reasoning_parser);
    let media = media_flag(engine);
    let lora = flag("--enable-lora --lora-target-modules all --max-lora-rank", takes_adapters.then_some(HIGHEST_RANK));
    let may_have_adapters = takes_adapters || is_users(engine, "--enable-lora") || has_flag(engine, &["--lora-paths"]);
    Preset {
        image: Some("lmsysorg/sglang:v1.0.1"),
        program: &["python3", "-m", "sglang.launch_server"],
        args: arguments(&format!(
            "--model-path $(WEIR_MODEL_PATH) --served-model-name {name} --max-running-requests {slots} \
             --enable-metrics{context}{shards}{group}{tools}{reasoning}{lora} --enable-cache-report \
             --uvicorn-access-log-exclude-prefixes /health /metrics{media}"
        )),
        last_args: Vec::new(),
        // Its /health otherwise generates a token each time.
        env: vec![("USER", "weir"), ("SGLANG_ENABLE_HEALTH_ENDPOINT_GENERATION", "false")],
        kernel_variables: &[
            "TORCHINDUCTOR_CACHE_DIR",
            "TRITON_CACHE_DIR",
            "FLASHINFER_WORKSPACE_BASE",
            "SGLANG_DG_CACHE_DIR",
            "CUDA_CACHE_PATH",
        ],
        prefers_safetensors: loads_default_weights(engine),
        address_variable: Some("SGLANG_HOST_IP"),
        needs_shared_memory: true,
        launch_flags: vec!["--explain-crash"],
        proxy_flags: if may_have_adapters { Vec::new() } else { vec!["--hide-model-colon"] },
    }
}
