//! How each kind of engine is started. The kubelet expands the `$(…)` variables.

mod llamacpp;
pub mod preset;
mod sglang;
mod vllm;

use weir_crds::{Engine, EngineKind, Gpus};

use preset::Preset;

/// `name` is the service's.
pub fn preset(name: &str, engine: &Engine, gpus: Gpus) -> Preset {
    match engine.kind {
        EngineKind::Weir => Preset { program: &["weir-server"], ..Preset::default() },
        EngineKind::Custom => Preset { needs_shared_memory: true, ..Preset::default() },
        EngineKind::Llamacpp => llamacpp::preset(name, engine, gpus),
        EngineKind::Vllm => vllm::preset(name, engine, gpus),
        EngineKind::Sglang => sglang::preset(name, engine, gpus),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::spec;

    fn preset_of(engine: &str) -> Preset {
        let spec = spec(&format!("{{model: {{source: 'hf://o/r/m'}}, engine: {{{engine}}}}}"));
        preset("chat", &spec.engine, Gpus::of(&spec))
    }

    #[test]
    fn each_engine_gets_the_model_the_port_and_as_many_requests_as_there_are_slots() {
        for (engine, expected) in [
            (
                "kind: llamacpp, resources: {limits: {cpu: 2500m}}",
                "/app/llama-server --model $(WEIR_MODEL_PATH) --alias chat --parallel 4 --ctx-size 16384 --metrics --threads 2",
            ),
            (
                "kind: vllm, slots: 9, contextLength: 100, resources: {limits: {nvidia.com/gpu: '2'}}",
                "vllm serve $(WEIR_MODEL_PATH) --served-model-name chat --max-num-seqs 9 --max-model-len 100 --tensor-parallel-size 2",
            ),
            (
                "kind: sglang, resources: {limits: {nvidia.com/gpu: 1}}",
                "python3 -m sglang.launch_server --model-path $(WEIR_MODEL_PATH) --served-model-name chat \
                 --max-running-requests 64 --enable-metrics",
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
}
