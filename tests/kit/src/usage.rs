//! What another process has used, from /proc.

use std::fs;
use std::time::Duration;

use anyhow::Context;

pub fn resident_bytes(pid: u32) -> anyhow::Result<u64> {
    bytes(pid, "smaps_rollup", "Rss:")
}

/// All that no file backs. In the resident size, idle pages of code that the kernel drops could hide a leak.
pub fn anonymous_bytes(pid: u32) -> anyhow::Result<u64> {
    Ok(bytes(pid, "smaps_rollup", "Anonymous:")? + bytes(pid, "smaps_rollup", "Swap:")?)
}

pub fn peak_resident_bytes(pid: u32) -> anyhow::Result<u64> {
    bytes(pid, "status", "VmHWM:")
}

fn bytes(pid: u32, file: &str, label: &str) -> anyhow::Result<u64> {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}"))?;
    let kibibytes = text.lines().find_map(|line| line.strip_prefix(label)?.trim().strip_suffix(" kB"));
    Ok(kibibytes.with_context(|| format!("no {label}"))?.parse::<u64>()? << 10)
}

/// User and system time of all its threads, to the nanosecond.
pub fn cpu_time(pid: u32) -> anyhow::Result<Duration> {
    let mut total = Duration::ZERO;
    for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
        let statistics = fs::read_to_string(thread?.path().join("schedstat"))?;
        total += Duration::from_nanos(statistics.split(' ').next().context("no schedstat")?.parse()?);
    }
    Ok(total)
}
