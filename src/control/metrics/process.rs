//! [`ProcessSampler`] measures the process's resource usage. Values from `/proc` are omitted on systems without it.

use std::fs;
use std::path::Path;

use rustix::time::{ClockId, clock_gettime};

use super::metric::MetricValues;
use crate::config::monitoring::ProcessMetricsConfig;
use crate::message::time::read_monotonic_ms;

const BYTES_PER_MEGABYTE: f64 = (1 << 20) as f64;
const BYTES_PER_GIGABYTE: f64 = (1 << 30) as f64;

#[derive(Default)]
pub struct ProcessSampler {
    /// The monotonic time in milliseconds and the CPU time in seconds at the previous sample.
    previous_sample: Option<(i64, f64)>,
}

impl ProcessSampler {
    /// Returns the values that `config` enables. The disk values describe the file system of `state_dir`.
    pub fn sample_values(&mut self, config: ProcessMetricsConfig, state_dir: &Path) -> MetricValues {
        let mut values = MetricValues::new();
        if config.cpu {
            values.push(("cpu_usage", self.sample_cpu_percent(), "Percent"));
        }
        if config.memory
            && let Some(bytes) = read_resident_bytes()
        {
            values.push(("memory_usage", bytes / BYTES_PER_MEGABYTE, "Megabytes"));
        }
        if config.disk
            && let Ok(disk) = rustix::fs::statvfs(state_dir)
        {
            let to_gigabytes = |block_count: u64| block_count as f64 * disk.f_frsize as f64 / BYTES_PER_GIGABYTE;
            values.push(("disk_total", to_gigabytes(disk.f_blocks), "Gigabytes"));
            values.push(("disk_used", to_gigabytes(disk.f_blocks - disk.f_bfree), "Gigabytes"));
            values.push(("disk_free", to_gigabytes(disk.f_bavail), "Gigabytes"));
        }
        if config.threads
            && let Some(count) = count_directory_entries("/proc/self/task", |_| true)
        {
            values.push(("threads", count, "Count"));
        }
        if config.files
            && let Some(count) = count_directory_entries("/proc/self/fd", Path::is_file)
        {
            values.push(("files", count, "Count"));
        }
        if config.fds
            && let Some(count) = count_file_descriptors()
        {
            values.push(("fds", count, "Count"));
        }
        values
    }

    /// Returns the CPU usage since the previous call, as a percentage of one core. The first call returns 0.
    fn sample_cpu_percent(&mut self) -> f64 {
        let now_ms = read_monotonic_ms();
        let cpu_secs = read_cpu_seconds();
        let Some((previous_ms, previous_cpu_secs)) = self.previous_sample.replace((now_ms, cpu_secs)) else {
            return 0.0;
        };
        let elapsed_secs = (now_ms - previous_ms).max(1) as f64 / 1000.0;
        100.0 * (cpu_secs - previous_cpu_secs) / elapsed_secs
    }
}

pub fn read_cpu_seconds() -> f64 {
    let cpu_time = clock_gettime(ClockId::ProcessCPUTime);
    cpu_time.tv_sec as f64 + cpu_time.tv_nsec as f64 / 1e9
}

pub fn read_resident_bytes() -> Option<f64> {
    let page_count: f64 = fs::read_to_string("/proc/self/statm").ok()?.split(' ').nth(1)?.parse().ok()?;
    Some(page_count * rustix::param::page_size() as f64)
}

pub fn count_file_descriptors() -> Option<f64> {
    count_directory_entries("/proc/self/fd", |_| true)
}

fn count_directory_entries(directory: &str, predicate: fn(&Path) -> bool) -> Option<f64> {
    Some(fs::read_dir(directory).ok()?.flatten().filter(|entry| predicate(&entry.path())).count() as f64)
}
