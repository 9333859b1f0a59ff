//! Finds what the model will run on.

use std::ffi::CStr;

use llama_cpp_2::LlamaBackendDeviceType::{Gpu, IntegratedGpu};
use llama_cpp_2::llama_backend::LlamaBackend;
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;

/// The flags in llama.cpp's list that say nothing about the processor.
const NOT_INSTRUCTIONS: [&str; 3] = ["LLAMAFILE", "OPENMP", "REPACK"];

pub struct Hardware {
    pub backend: LlamaBackend,
    pub gpu: Option<String>,
    /// Those of the CPU that llama.cpp uses, as in `AVX AVX2`.
    pub instructions: String,
}

impl Hardware {
    pub fn find(require_gpu: bool) -> anyhow::Result<Self> {
        #[cfg(feature = "every-cpu")]
        match std::env::current_exe()?.with_file_name("../lib/weir-server") {
            installed if installed.is_dir() => llama_cpp_2::llama_backend::load_backends_from_path(&installed),
            _ => llama_cpp_2::llama_backend::load_backends(),
        }
        let backend = LlamaBackend::init()?;
        let mut devices = llama_cpp_2::list_llama_ggml_backend_devices().into_iter();
        let gpu = devices.find(|device| matches!(device.device_type, Gpu | IntegratedGpu)).map(|gpu| gpu.description);
        if require_gpu && gpu.is_none() {
            let cause = if cfg!(feature = "cuda") {
                "CUDA finds no usable device. Check the node's driver."
            } else {
                "this is the CPU build of weir-server. Set engine.image to the CUDA build."
            };
            return Err(Failure::new(Reason::GpuUnavailable, format!("A GPU was asked for, but {cause}")).into());
        }
        Ok(Self { backend, gpu, instructions: instructions(&system_information()) })
    }

    #[cfg(target_arch = "x86_64")]
    pub fn computes_with(&self, instructions: &str) -> bool {
        self.gpu.is_none() && self.instructions.split(' ').any(|name| name == instructions)
    }
}

#[expect(unsafe_code, reason = "llama-cpp-2 has no wrapper for it")]
fn system_information() -> String {
    // SAFETY: it returns a static C string, which stays as it is until the next call, and only this thread calls it.
    unsafe { CStr::from_ptr(llama_cpp_sys_2::llama_print_system_info()) }.to_string_lossy().into_owned()
}

fn instructions(system_information: &str) -> String {
    let cpu = system_information.rsplit("CPU : ").next().unwrap_or_default();
    let flags = cpu.split('|').filter_map(|flag| flag.trim().strip_suffix(" = 1"));
    flags.filter(|flag| !NOT_INSTRUCTIONS.contains(flag)).collect::<Vec<_>>().join(" ")
}
