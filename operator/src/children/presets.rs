//! How each kind of engine is started. The kubelet expands the `$(…)` variables.

use kube::ResourceExt;
use weir_crds::{EngineKind, InferenceService};
use weir_protocol::pod::ENGINE_PORT;

const LLAMACPP_CONTEXT_LENGTH: u32 = 4096;

#[derive(Default)]
pub struct Preset {
    /// `None` is Weir's own engine image.
    pub image: Option<&'static str>,
    pub program: &'static [&'static str],
    pub args: Vec<String>,
    /// Defaults, which the resource's `env` overrides.
    pub env: &'static [(&'static str, &'static str)],
    /// Workers on several GPUs talk through /dev/shm, and a container's own has only 64 MiB.
    pub needs_shared_memory: bool,
}

pub fn preset(resource: &InferenceService) -> Preset {
    let (engine, name) = (&resource.spec.engine, resource.name_any());
    let (slots, gpus) = (engine.slots(), engine.gpus());
    let flag = |flag: &str, value: Option<u32>| value.map(|value| format!(" {flag} {value}")).unwrap_or_default();
    // A resource's name has no spaces.
    let args =
        |text: String| format!("{text} --host 127.0.0.1 --port {ENGINE_PORT}").split(' ').map(Into::into).collect();
    let shards = (gpus > 1).then_some(gpus);
    match engine.kind {
        EngineKind::Weir => Preset { program: &["weir-server"], ..Preset::default() },
        EngineKind::Custom => Preset { needs_shared_memory: true, ..Preset::default() },
        EngineKind::Llamacpp => Preset {
            image: Some(match gpus {
                0 => "ghcr.io/ggml-org/llama.cpp:server-b9282",
                _ => "ghcr.io/ggml-org/llama.cpp:server-cuda-b9282",
            }),
            program: &["/app/llama-server"],
            // Its context is that of all slots together, and its threads ignore the CPU limit.
            args: args(format!(
                "--model $(WEIR_MODEL_PATH) --alias {name} --parallel {slots} --ctx-size {} --metrics{}{}",
                u64::from(slots) * u64::from(engine.context_length.unwrap_or(LLAMACPP_CONTEXT_LENGTH)),
                flag("--threads", engine.resources.as_ref().and_then(|resources| resources.whole_cores())),
                flag("--n-gpu-layers", (gpus > 0).then_some(999)),
            )),
            ..Preset::default()
        },
        EngineKind::Vllm => Preset {
            image: Some("vllm/vllm-openai:v0.35.0"),
            program: &["vllm", "serve"],
            args: args(format!(
                "$(WEIR_MODEL_PATH) --served-model-name {name} --max-num-seqs {slots}{}{}",
                flag("--max-model-len", engine.context_length),
                flag("--tensor-parallel-size", shards),
            )),
            // PyTorch asks for the user's name, and the image's /etc/passwd lacks the pod's user.
            env: &[("USER", "weir"), ("VLLM_SKIP_MODEL_NAME_VALIDATION", "1")],
            needs_shared_memory: true,
        },
        EngineKind::Sglang => Preset {
            image: Some("lmsysorg/sglang:v1.0.1"),
            program: &["python3", "-m", "sglang.launch_server"],
            args: args(format!(
                "--model-path $(WEIR_MODEL_PATH) --served-model-name {name} --max-running-requests {slots} --enable-metrics{}{}",
                flag("--context-length", engine.context_length),
                flag("--tp-size", shards),
            )),
            // Its /health otherwise generates a token each time.
            env: &[("USER", "weir"), ("SGLANG_ENABLE_HEALTH_ENDPOINT_GENERATION", "false")],
            needs_shared_memory: true,
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::resource;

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
            let preset = preset(&resource(&format!("{{model: {{source: 'hf://o/r/m'}}, engine: {{{engine}}}}}")));
            let command = format!("{} {}", preset.program.join(" "), preset.args.join(" "));
            assert_eq!(command, format!("{expected} --host 127.0.0.1 --port 8000"));
        }
    }
}
