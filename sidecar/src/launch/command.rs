//! The engine's command, set up so that it finds its GPU.

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::Context;
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;

const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";
const NO_DEVICE: &str = "A GPU was asked for, but llama-server finds none. \
    Set engine.image to a build for this GPU, and check the node's driver.";

/// GKE mounts the driver in `driver_dir`, and leaves it to the image to look there, which not every image does. A
/// variable in the pod would replace the image's own library path, so the folder is added here.
pub fn engine_command(words: &[OsString], driver_dir: &Path) -> anyhow::Result<Command> {
    let (program, arguments) = words.split_first().context("no command")?;
    let mut command = Command::new(program);
    command.args(arguments);
    if driver_dir.is_dir() {
        let mut path = std::env::var_os(LIBRARY_PATH).unwrap_or_default();
        // An empty entry would mean the working directory.
        if !path.is_empty() {
            path.push(":");
        }
        path.push(driver_dir);
        command.env(LIBRARY_PATH, path);
    }
    Ok(command)
}

/// llama-server only warns when it finds no GPU, and serves on the CPU. So it is first asked for its devices.
///
/// If it gives no list, it passes: the real start then shows what is wrong.
pub async fn require_llamacpp_gpu(llama_server: Command) -> Result<(), Failure> {
    let mut listing = tokio::process::Command::from(llama_server);
    listing.arg("--list-devices").stdin(Stdio::null()).kill_on_drop(true);
    let Ok(output) = listing.output().await else { return Ok(()) };
    if !lists_no_gpu(&String::from_utf8_lossy(&output.stdout)) {
        return Ok(());
    }
    // It says there why CUDA did not start.
    tracing::warn!("llama-server: {}", String::from_utf8_lossy(&output.stderr));
    Err(Failure::new(Reason::GpuUnavailable, NO_DEVICE))
}

fn lists_no_gpu(output: &str) -> bool {
    let Some((_, devices)) = output.split_once("Available devices:") else { return false };
    // BLAS is listed too, and runs on the CPU.
    !devices.lines().any(|device| device.contains("MiB") && !device.trim_start().starts_with("BLAS"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_list_without_a_gpu_shows_that_there_is_none() {
        assert!(lists_no_gpu("Available devices:\n"));
        assert!(lists_no_gpu("Available devices:\n  (none)\n"));
        assert!(lists_no_gpu("Available devices:\n  BLAS: OpenBLAS (0 MiB, 0 MiB free)\n"));
        assert!(!lists_no_gpu("Available devices:\n  CUDA0: NVIDIA L4 (22478 MiB, 22285 MiB free)\n"));
        assert!(!lists_no_gpu(""));
    }
}
