//! Resolves `component.global.maxMemoryBytes`, whose default depends on the host's memory.

use std::path::Path;

use crate::config_types::Diagnostics;

const MIN_LIMIT_BYTES: u64 = 1 << 20;
/// The default if the host's memory size cannot be read. It suits a gateway with 512 MiB.
const FALLBACK_LIMIT_BYTES: u64 = 256 << 20;

/// Returns `configured_bytes`, or by default half of the host's memory. The other half is for the receive queues, the
/// commit batch, the sinks and the operating system.
pub fn resolve_memory_limit(configured_bytes: Option<u64>, diagnostics: &Diagnostics) -> usize {
    if configured_bytes.is_some_and(|limit_bytes| limit_bytes < MIN_LIMIT_BYTES) {
        diagnostics.report_error(format!("must be at least {MIN_LIMIT_BYTES}; the unit is bytes"));
    }
    let read_default = || read_memory_size(Path::new("/")).map_or(FALLBACK_LIMIT_BYTES, |size_bytes| size_bytes / 2);
    configured_bytes.unwrap_or_else(read_default).try_into().unwrap_or(usize::MAX)
}

/// Returns the smallest of the machine's memory and the limits of this process's cgroup and its ancestors.
fn read_memory_size(root: &Path) -> Option<u64> {
    let read_file = |path: &Path| std::fs::read_to_string(root.join(path)).unwrap_or_default();
    let meminfo = read_file(Path::new("proc/meminfo"));
    let total_kib =
        meminfo.lines().find_map(|line| line.strip_circumfix("MemTotal:", "kB")?.trim().parse::<u64>().ok());
    let mut sizes = Vec::from_iter(total_kib.map(|kib| kib << 10));

    for line in read_file(Path::new("proc/self/cgroup")).lines() {
        let (mount_point, file_name, cgroup) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", cgroup] => ("sys/fs/cgroup", "memory.max", cgroup),
            [_, "memory", cgroup] => ("sys/fs/cgroup/memory", "memory.limit_in_bytes", cgroup),
            _ => continue,
        };
        // A container may have its own cgroup at the mount point, which is the last ancestor.
        for directory in Path::new(cgroup.trim_start_matches('/')).ancestors() {
            let limit = read_file(&Path::new(mount_point).join(directory).join(file_name));
            sizes.extend(limit.trim().parse::<u64>().ok());
        }
    }
    sizes.into_iter().min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_size_is_the_smallest_of_the_machine_and_the_cgroup_limits() {
        for (cgroup, limits, expected) in [
            ("0::/a/b", &[("a/b/memory.max", "max\n")][..], 2048),
            ("0::/a/b", &[("a/b/memory.max", "900\n"), ("a/memory.max", "700\n")], 700),
            ("0::/", &[("memory.max", "4096\n")], 2048),
            ("3:cpu:/x\n4:memory:/docker/x\n0::/", &[("memory/memory.limit_in_bytes", "512\n")], 512),
        ] {
            let root = tempfile::tempdir().unwrap();
            let write_file = |path: &str, text: &str| {
                let path = root.path().join(path);
                std::fs::create_dir_all(path.parent().unwrap()).unwrap();
                std::fs::write(path, text).unwrap();
            };
            write_file("proc/meminfo", "MemTotal:       2 kB\nMemFree:       1 kB\n");
            write_file("proc/self/cgroup", cgroup);
            for (path, limit) in limits {
                write_file(&format!("sys/fs/cgroup/{path}"), limit);
            }
            assert_eq!(read_memory_size(root.path()), Some(expected), "{cgroup}");
        }
    }
}
