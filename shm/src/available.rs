//! How much memory the machine can still back.
//!
//! An anonymous file has no size limit, so asking for too much ends in the out-of-memory killer
//! rather than in an error. The only defence is to look first.

use std::fs::read_to_string;
use std::io;
use std::path::Path;

/// Smaller requests are not worth reading files for.
const UNCHECKED: usize = 32 << 20;

/// Left for the rest of the system, and for ranks that reserve at the same moment.
const MARGIN: u64 = 256 << 20;

/// Fails with [`io::ErrorKind::OutOfMemory`] unless `bytes` more fit the machine and the cgroup.
pub fn check_available(bytes: usize) -> io::Result<()> {
    if bytes < UNCHECKED {
        return Ok(());
    }
    let machine =
        read_to_string("/proc/meminfo").ok().and_then(|text| field(&text, "MemAvailable:"));
    let free = machine.map(|kib| kib << 10).into_iter().chain(cgroup_headroom()).min();
    match free.map(|free| free - MARGIN.min(free / 4)) {
        Some(free) if bytes as u64 > free => Err(io::Error::new(
            io::ErrorKind::OutOfMemory,
            format!("{bytes} bytes are needed, but only {free} are available"),
        )),
        _ => Ok(()),
    }
}

/// The least that any enclosing cgroup has left, counting its page cache as free.
fn cgroup_headroom() -> Option<u64> {
    let groups = read_to_string("/proc/self/cgroup").ok()?;
    let version_1 = groups.lines().find_map(|line| line.split_once(":memory:/"));
    let (root, path, [limit, usage, cache]) = match version_1 {
        Some((_, path)) => (
            "/sys/fs/cgroup/memory",
            path,
            ["memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"],
        ),
        None => (
            "/sys/fs/cgroup",
            groups.lines().find_map(|line| line.strip_prefix("0::/"))?,
            ["memory.max", "memory.current", "inactive_file"],
        ),
    };
    let headroom = |group: &Path| {
        let read = |name| read_to_string(Path::new(root).join(group).join(name)).ok();
        let number = |name| read(name)?.trim().parse::<u64>().ok();
        let used = number(usage)?.saturating_sub(field(&read("memory.stat")?, cache)?);
        Some(number(limit)?.saturating_sub(used))
    };
    Path::new(path).ancestors().filter_map(headroom).min()
}

fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}
