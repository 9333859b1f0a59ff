//! How each kind of engine is started. The kubelet expands the `$(…)` variables.

mod llamacpp;
pub mod preset;
mod sglang;
mod vllm;

use weir_crds::{Engine, EngineKind};

use preset::Preset;

/// `name` is the service's.
pub fn preset(name: &str, engine: &Engine) -> Preset {
    match engine.kind {
        EngineKind::Weir => Preset { program: &["weir-server"], ..Preset::default() },
        EngineKind::Custom => Preset { needs_shared_memory: true, ..Preset::default() },
        EngineKind::Llamacpp => llamacpp::preset(name, engine),
        EngineKind::Vllm => vllm::preset(name, engine),
        EngineKind::Sglang => sglang::preset(name, engine),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::spec;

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
            let preset =
                preset("chat", &spec(&format!("{{model: {{source: 'hf://o/r/m'}}, engine: {{{engine}}}}}")).engine);
            let command = format!("{} {}", preset.program.join(" "), preset.args.join(" "));
            assert_eq!(command, format!("{expected} --host 127.0.0.1 --port 8000"));
        }
    }
}
