//! The real nvml-wrapper path, against a stand-in library that each test compiles.

use serde_json::Value;
use tempfile::NamedTempFile;
use tokio::process::Command;
use weir_protocol::failure::Failure;
use weir_protocol::health::{Level, Reason};
use weir_protocol::resources::{Gpu, Resources};

use crate::harness::{Pod, command};
use crate::support::{metric, repository};

async fn library(macros: &str) -> NamedTempFile {
    let (library, source) = (NamedTempFile::new().unwrap(), repository().join("tests/tests/process/nvml.c"));
    let mut compile = Command::new("cc");
    compile.args(["-shared", "-fPIC", "-Wall", "-Werror", "-o"]).arg(library.path()).arg(source);
    assert!(compile.args(macros.split_whitespace().map(|name| format!("-D{name}"))).status().await.unwrap().success());
    library
}

async fn gpus(macros: &str) -> Vec<Gpu> {
    let library = library(macros).await;
    let output = command("weir-sidecar", "sample --count 1 --nvml-library").arg(library.path()).output().await.unwrap();
    serde_json::from_slice::<Resources>(&output.stdout).unwrap().gpus
}

pub async fn pod_with_gpus(macros: &str) -> Pod {
    let library = library(macros).await;
    let pod = Pod::start("", &format!("--slots 1 --nvml-library {}", library.path().display())).await;
    pod.until(|report| report.resources.is_some()).await;
    pod
}

#[tokio::test]
async fn only_the_granted_gpu_is_described() {
    let metrics = pod_with_gpus("").await.metrics().await;
    for (name, expected) in [
        ("utilization_ratio", 0.75),
        ("memory_used_bytes", 1000.0),
        ("memory_free_bytes", 500.0),
        ("process_memory_bytes", 600.0),
        ("temperature_celsius", 61.0),
        ("power_watts", 250.5),
        ("throttled", 0.0),
    ] {
        let name = format!("weir_gpu_{name}");
        assert_eq!(
            [r#"gpu="0",uuid="GPU-1""#, ""].map(|labels| metric(&metrics, &name, labels)),
            [Some(expected); 2],
            "{name}"
        );
    }
    assert_eq!(
        gpus("VISIBLE=2").await.iter().map(|gpu| gpu.memory_used_bytes).collect::<Vec<_>>(),
        [Some(1000), Some(2000)]
    );
    assert!(!pod_with_gpus("FAILING=\"init\"").await.metrics().await.contains("weir_gpu"));
}

#[tokio::test]
async fn a_failing_query_loses_only_its_own_figures() {
    for (query, expected) in [
        ("mig", &[][..]),
        ("uuid", &["uuid"]),
        ("name", &["name"]),
        ("memory", &["memoryUsedBytes", "memoryFreeBytes"]),
        ("utilization", &["utilizationPercent"]),
        ("temperature", &["temperatureCelsius"]),
        ("power", &["powerMilliwatts"]),
        ("throttle", &["throttled"]),
        ("processes", &["processMemoryBytes"]),
    ] {
        let report = pod_with_gpus(&format!("FAILING=\"{query}\"")).await.report().await;
        let Value::Object(figures) = serde_json::to_value(&report.resources.unwrap().gpus[0]).unwrap() else {
            panic!()
        };
        assert_eq!(
            figures.iter().filter(|(_, value)| value.is_null()).map(|(name, _)| name).collect::<Vec<_>>(),
            expected
        );
        assert_eq!(report.verdict.level, Level::Ok);
    }
}

#[tokio::test]
async fn process_ids_change_nothing_and_an_empty_list_is_unknown() {
    let foreign = gpus("").await;
    assert_eq!(gpus(&format!("PID={}", std::process::id())).await, foreign);
    assert_eq!(gpus("PROCESSES=0").await, [Gpu { process_memory_bytes: None, ..foreign[0].clone() }]);
}

#[tokio::test]
async fn each_mig_slice_has_its_own_memory_and_its_board_temperature() {
    let slices = gpus("MIG=1").await;
    let figures = slices
        .iter()
        .map(|gpu| (gpu.uuid.as_deref(), gpu.memory_used_bytes, gpu.utilization_percent, gpu.temperature_celsius));
    let expected = [(Some("MIG-101"), Some(101_000), None, Some(61)), (Some("MIG-103"), Some(103_000), None, Some(61))];
    assert_eq!(figures.collect::<Vec<_>>(), expected);
}

#[tokio::test]
async fn heat_is_a_warning_and_a_lost_gpu_critical() {
    for (macros, level, reason) in [
        ("THROTTLE=0x40", Level::Warning, Reason::GpuThrottled),
        ("FAILING=\"memory\" ERROR=GPU_IS_LOST", Level::Critical, Reason::GpuLost),
        ("FAILING=\"handle\" ERROR=GPU_IS_LOST", Level::Critical, Reason::GpuLost),
    ] {
        let verdict = pod_with_gpus(macros).await.report().await.verdict;
        assert_eq!((verdict.level, verdict.reason), (level, reason));
    }
}

#[tokio::test]
async fn nvml_is_found_in_the_folder_where_gke_mounts_the_driver() {
    let library = library("").await;
    let mut sample = command("weir-sidecar", "sample --count 1");
    sample.arg("--nvml-library").arg(library.path().file_name().unwrap());
    sample.arg("--driver-dir").arg(library.path().parent().unwrap());
    let output = sample.output().await.unwrap();
    assert_eq!(serde_json::from_slice::<Resources>(&output.stdout).unwrap().gpus.len(), 1);
}

#[tokio::test]
async fn the_engine_looks_in_that_folder_after_those_of_its_image() {
    let folder = tempfile::tempdir().unwrap();
    let driver = folder.path().display().to_string();
    for (driver_dir, of_image, expected) in [
        (driver.as_str(), "/app", format!("/app:{driver}")),
        (driver.as_str(), "", driver.clone()),
        (&format!("{driver}/missing"), "/app", "/app".into()),
    ] {
        let flags = format!("--resources-file {driver}/sample --driver-dir {driver_dir}");
        let mut launch = command("weir-sidecar", &format!("launch {flags} -- printenv LD_LIBRARY_PATH"));
        let output = launch.env("LD_LIBRARY_PATH", of_image).output().await.unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap().trim_end(), expected);
    }
}

#[tokio::test]
async fn llama_server_is_started_only_if_it_finds_a_gpu() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().display();
    let flags =
        format!("launch --resources-file {path}/sample --termination-log {path}/message --require-llamacpp-gpu --");

    let with_gpu = r#"[ "$1" = --list-devices ] && printf 'Available devices:\n  CUDA0: L4 (22478 MiB, 22285 MiB free)\n' || echo serving"#;
    let output = command("weir-sidecar", &flags).args(["sh", "-c", with_gpu, "llama-server"]).output().await.unwrap();
    assert_eq!(String::from_utf8(output.stdout).unwrap(), "serving\n");

    // The real one, which is built for CPUs.
    let output = command("weir-sidecar", &flags).args(["llama-server", "--model", "m.gguf"]).output().await.unwrap();
    assert!(!output.status.success());
    let message = std::fs::read_to_string(folder.path().join("message")).unwrap();
    assert_eq!(Failure::parse(&message).map(|failure| failure.reason), Some(Reason::GpuUnavailable), "{message}");
}
