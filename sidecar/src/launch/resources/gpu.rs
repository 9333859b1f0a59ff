//! GPU figures from NVML. Each query can fail alone, and then only its own figure is missing.

use std::path::Path;

use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::TemperatureSensor;
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use weir_protocol::resources::{Gpu, MAX_GPUS};

const HARMFUL_THROTTLING: ThrottleReasons = ThrottleReasons::HW_SLOWDOWN
    .union(ThrottleReasons::SW_THERMAL_SLOWDOWN)
    .union(ThrottleReasons::HW_THERMAL_SLOWDOWN)
    .union(ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN);

pub struct Gpus {
    nvml: Nvml,
    /// Counted once, so that a device that falls off the bus shows as lost and does not vanish.
    count: u32,
}

impl Gpus {
    pub fn open(library: &Path, driver_dir: &Path) -> Option<Self> {
        let load = |path: &Path| Nvml::builder().lib_path(path.as_os_str()).init();
        // The first error is the one to show, since most nodes have no such folder.
        let opened = load(library).or_else(|error| load(&driver_dir.join(library)).map_err(|_| error));
        let gpus = opened.and_then(|nvml| Ok(Self { count: nvml.device_count()?, nvml }));
        gpus.inspect_err(|error| tracing::info!(%error, "no GPU figures: NVML is not available")).ok()
    }

    /// One entry for each whole GPU, or for each visible slice of one that MIG divides.
    pub fn read(&self) -> Vec<Gpu> {
        let devices = (0..self.count).flat_map(|index| match self.nvml.device_by_index(index) {
            Ok(board) => {
                let slices = mig_slices(&board);
                if slices.is_empty() {
                    vec![read_device(&board, &board)]
                } else {
                    slices.iter().map(|slice| read_device(slice, &board)).collect()
                }
            }
            Err(error) if is_lost(&error) => vec![Gpu { lost: true, ..Gpu::default() }],
            // Another container's device.
            Err(_) => Vec::new(),
        });
        devices.take(MAX_GPUS).zip(0..).map(|(gpu, index)| Gpu { index, ..gpu }).collect()
    }
}

fn mig_slices<'nvml>(board: &Device<'nvml>) -> Vec<Device<'nvml>> {
    if !board.mig_mode().is_ok_and(|mode| mode.current == 1) {
        return Vec::new();
    }
    (0..board.mig_device_count().unwrap_or(0)).filter_map(|index| board.mig_device_by_index(index).ok()).collect()
}

/// Heat, power and clocks belong to the `board`, which a MIG slice shares with others.
fn read_device(device: &Device<'_>, board: &Device<'_>) -> Gpu {
    let memory = device.memory_info();
    let utilization = device.utilization_rates();
    let temperature = board.temperature(TemperatureSensor::Gpu);
    let errors = [memory.as_ref().err(), utilization.as_ref().err(), temperature.as_ref().err()];
    let lost = errors.into_iter().flatten().any(is_lost);
    Gpu {
        index: 0,
        lost,
        uuid: device.uuid().ok(),
        name: device.name().ok(),
        utilization_percent: utilization.ok().map(|rates| rates.gpu),
        memory_used_bytes: memory.as_ref().ok().map(|memory| memory.used),
        memory_free_bytes: memory.ok().map(|memory| memory.free),
        process_memory_bytes: process_memory(device),
        temperature_celsius: temperature.ok(),
        power_milliwatts: board.power_usage().ok(),
        throttled: board.current_throttle_reasons().ok().map(|reasons| reasons.intersects(HARMFUL_THROTTLING)),
    }
}

/// Process ids may come from the host's namespace, so none is matched. A container may be shown an empty list
/// while its engine runs, so that counts as unknown.
fn process_memory(device: &Device<'_>) -> Option<u64> {
    let processes = device.running_compute_processes().ok().filter(|processes| !processes.is_empty())?;
    processes.iter().try_fold(0_u64, |sum, process| match process.used_gpu_memory {
        UsedGpuMemory::Used(bytes) => sum.checked_add(bytes),
        UsedGpuMemory::Unavailable => None,
    })
}

fn is_lost(error: &NvmlError) -> bool {
    matches!(error, NvmlError::GpuLost | NvmlError::ResetRequired)
}
