//! Samples the CPU, memory and GPUs of the container that this process runs in.

mod gpu;

use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use weir_protocol::resources::Resources;
use weir_runtime::cgroup::Cgroup;

const PERIOD: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct SamplerArgs {
    /// NVIDIA's management library. Where it does not load, no GPU is reported
    #[arg(long, env = "WEIR_NVML_LIBRARY", value_name = "FILE", default_value = "libnvidia-ml.so.1")]
    nvml_library: PathBuf,
    /// Where else to look for the driver's libraries. The default is GKE's folder
    #[arg(long, env = "WEIR_DRIVER_DIR", value_name = "DIR", default_value = "/usr/local/nvidia/lib64")]
    pub driver_dir: PathBuf,
}

#[derive(clap::Args)]
pub struct SampleArgs {
    /// How many samples to print
    #[arg(long, env = "WEIR_COUNT", default_value_t = 2)]
    count: usize,
    #[command(flatten)]
    sampler: SamplerArgs,
}

/// The CPU time that the container had used at one moment.
#[derive(Clone, Copy)]
struct CpuReading {
    taken: Instant,
    seconds: Option<f64>,
}

impl CpuReading {
    fn cores_since(self, earlier: Self) -> Option<f64> {
        let used = (self.seconds? - earlier.seconds?).max(0.0);
        Some(used / (self.taken - earlier.taken).as_secs_f64())
    }
}

pub fn print(args: &SampleArgs) -> anyhow::Result<()> {
    for sample in samples(&args.sampler).take(args.count) {
        writeln!(std::io::stdout(), "{}", serde_json::to_string(&sample)?)?;
    }
    Ok(())
}

/// On a thread of its own, because a call to a failing GPU can hang.
pub fn sample_in_background(args: SamplerArgs, publish: impl FnMut(Resources) + Send + 'static) {
    std::thread::spawn(move || samples(&args).for_each(publish));
}

/// One sample at once, then one each [`PERIOD`].
fn samples(args: &SamplerArgs) -> impl Iterator<Item = Resources> {
    let cgroup = Cgroup::of_this_process();
    let gpus = gpu::Gpus::open(&args.nvml_library, &args.driver_dir);
    let cores = rustix::thread::sched_getaffinity(None).ok().map(|set| f64::from(set.count()));
    let mut previous: Option<CpuReading> = None;
    std::iter::repeat_with(move || {
        if previous.is_some() {
            std::thread::sleep(PERIOD);
        }
        let taken = Instant::now();
        let mut sample = cgroup.read();
        let reading = CpuReading { taken, seconds: sample.cpu_seconds };
        sample.cpu_cores = previous.and_then(|previous| reading.cores_since(previous));
        previous = Some(reading);
        sample.cpu_limit_cores = sample.cpu_limit_cores.or(cores);
        sample.gpus = gpus.as_ref().map(gpu::Gpus::read).unwrap_or_default();
        sample
    })
}
