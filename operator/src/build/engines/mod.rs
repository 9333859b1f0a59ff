//! How each kind of engine is started. The kubelet expands the `$(…)` variables.

mod llamacpp;
pub mod preset;
mod sglang;
mod vllm;

use weir_crds::{EngineKind, Gpus, InferenceServiceSpec};

use preset::Preset;

/// `name` is the service's.
pub fn preset(name: &str, spec: &InferenceServiceSpec) -> Preset {
    let (engine, gpus, takes_adapters) = (&spec.engine, Gpus::of(spec), spec.adapters.is_some());
    match engine.kind {
        EngineKind::Weir => Preset { program: &["weir-server"], ..Preset::default() },
        EngineKind::Custom => Preset { needs_shared_memory: true, ..Preset::default() },
        EngineKind::Llamacpp => llamacpp::preset(name, engine, gpus),
        EngineKind::Vllm => vllm::preset(name, engine, gpus, takes_adapters),
        EngineKind::Sglang => sglang::preset(name, engine, gpus, takes_adapters),
    }
}

/// What a worker gets after its leader's arguments. `kind` is as a spec has it.
pub fn worker_args(kind: &str) -> &'static [&'static str] {
    if kind == EngineKind::Vllm.to_string() { vllm::WORKER_ARGS } else { &[] }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::spec;

    fn preset_of(engine: &str) -> Preset {
        let spec = spec(&format!("{{model: {{source: 'hf://o/r/m'}}, engine: {{{engine}}}}}"));
        preset("chat", &spec)
    }

    #[test]
    fn each_engine_gets_the_model_the_port_and_as_many_requests_as_there_are_slots() {
        for (engine, expected) in [
            (
                "kind: llamacpp, resources: {limits: {cpu: 2500m, memory: 4Gi}}",
                "/app/llama-server --model $(WEIR_MODEL_PATH) --alias chat --parallel 4 --ctx-size 16384 --cache-ram 512 --metrics --threads 2",
            ),
            (
                "kind: vllm, slots: 9, contextLength: 100, resources: {limits: {nvidia.com/gpu: '2'}}",
                "vllm serve $(WEIR_MODEL_PATH) --served-model-name chat --max-num-seqs 9 --max-model-len 100 --tensor-parallel-size 2 \
                 --enable-prompt-tokens-details --disable-access-log-for-endpoints /health,/metrics --allowed-media-domains none.invalid",
            ),
            (
                "kind: sglang, resources: {limits: {nvidia.com/gpu: 1}}",
                "python3 -m sglang.launch_server --model-path $(WEIR_MODEL_PATH) --served-model-name chat \
                 --max-running-requests 64 --enable-metrics --tool-call-parser auto --reasoning-parser auto --enable-cache-report \
                 --uvicorn-access-log-exclude-prefixes /health /metrics --allowed-media-domains none.invalid",
            ),
        ] {
            let preset = preset_of(engine);
            let command = format!("{} {}", preset.program.join(" "), preset.args.join(" "));
            assert_eq!(command, format!("{expected} --host 127.0.0.1 --port 8000"));
        }
    }

    #[test]
    fn a_model_is_split_over_whole_devices_and_never_over_slices() {
        let is_split = |limit: &str| {
            let preset = preset_of(&format!("kind: vllm, resources: {{limits: {{{limit}: 4}}}}"));
            preset.args.join(" ").contains("--tensor-parallel-size 4")
        };
        assert!(is_split("google.com/tpu"));
        assert!(!is_split("nvidia.com/gpu.shared"));
        assert!(!is_split("nvidia.com/mig-1g.10gb"));
    }

    #[test]
    fn llama_server_must_find_the_gpu_that_it_was_given_unless_a_script_starts_it() {
        let is_checked = |fields: &str| !preset_of(&format!("kind: llamacpp, {fields}")).launch_flags.is_empty();
        let gpu = "resources: {limits: {amd.com/gpu: 1}}";
        assert!(is_checked(gpu));
        assert!(is_checked(&format!("{gpu}, command: [env, A=b, /bin/llama-server]")));
        assert!(!is_checked(&format!("{gpu}, command: [/start.sh]")));
        assert!(!is_checked(""));
    }

    #[test]
    fn what_the_user_has_chosen_is_neither_detected_nor_overridden() {
        for (engine, present, absent) in [
            ("kind: vllm", "--max-model-len auto", "--tool-call-parser"),
            ("kind: vllm, toolParser: mistral", "choice --tool-call-parser mistral", "--detect-vllm-tool"),
            ("kind: vllm, reasoningParser: none", "--detect-vllm-tool", "reasoning"),
            ("kind: vllm, args: [--tool_call_parser=x]", "--detect-vllm-reasoning", "tool"),
            ("kind: vllm, args: [--config, /mine.yaml]", "--explain-crash", "--detect"),
            ("kind: vllm, args: [--config, /mine.yaml]", "none.invalid", "auto"),
            ("kind: vllm, args: [--config_format, mistral]", "--max-model-len auto", "--tool-call-parser"),
            ("kind: vllm, args: [--allowed-media-domains=a.example]", "--port", "none.invalid"),
            ("kind: sglang, toolParser: none", "--hide-model-colon", "--tool-call-parser"),
            ("kind: sglang, args: [--enable-lora]", "--tool-call-parser auto", "--hide-model-colon"),
        ] {
            let preset = preset_of(engine);
            let all = [preset.launch_flags.join(" "), preset.proxy_flags.join(" "), preset.args.join(" ")].join(" ");
            assert!(all.contains(present) && !all.contains(absent), "{engine}: {all}");
        }
    }

    #[test]
    fn with_adapters_vllm_checks_the_models_name_so_that_a_lost_one_is_never_answered_from_the_base() {
        let skips_check = |adapters: &str| {
            let preset = preset(
                "chat",
                &spec(&format!("{{model: {{source: 'hf://o/r'}}, engine: {{kind: vllm}}, {adapters}}}")),
            );
            assert_eq!(preset.args.contains(&"--enable-lora".into()), !adapters.is_empty());
            preset.env.iter().any(|(name, _)| *name == "VLLM_SKIP_MODEL_NAME_VALIDATION")
        };
        assert_eq!(["", "adapters: []"].map(skips_check), [true, false]);
    }

    #[test]
    fn a_replica_of_several_pods_uses_all_their_gpus() {
        let args = |fields: &str| {
            preset_of(&format!("nodes: 2, resources: {{limits: {{nvidia.com/gpu: 8}}}}, {fields}")).args.join(" ")
        };
        assert!(args("kind: vllm").contains("--tensor-parallel-size 8 --pipeline-parallel-size 2 --nnodes 2"));
        assert!(!args("kind: vllm, args: [-tp, '16']").contains("--pipeline-parallel-size"));
        assert!(args("kind: sglang").contains("--tp-size 16 --nnodes 2 --node-rank $(WEIR_NODE_RANK)"));
    }
}
