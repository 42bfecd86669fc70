//! Explaining why memory could not be pinned.

use std::fs;

use rustix::process::{Resource, getrlimit};

use crate::Error;

/// The ways to raise the locked-memory limit.
pub const MEMLOCK_REMEDY: &str = "`ulimit -l unlimited`, `memlock` in /etc/security/limits.conf, \
                                  or LimitMEMLOCK= in the service that starts jobs";

/// The error for a call that ran out of memory while pinning `len` bytes, or queues if 0.
#[cold]
pub(crate) fn exhausted(cause: &str, len: usize) -> Error {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let limit = getrlimit(Resource::Memlock).current;
    Error::LockedMemory(explain(cause, len, pinned_kib(&status), limit))
}

fn pinned_kib(status: &str) -> Option<u64> {
    let line = status.lines().find_map(|line| line.strip_prefix("VmPin:"))?;
    line.split_whitespace().next()?.parse().ok()
}

fn explain(cause: &str, len: usize, pinned_kib: Option<u64>, limit: Option<u64>) -> String {
    let wanted = match len {
        0 => "room for queues".into(),
        _ => format!("{} KiB more", len.div_ceil(1024)),
    };
    let pinned = pinned_kib.map_or_default(|kib| format!("has {kib} KiB pinned and "));
    let advice = match limit {
        Some(limit) => format!(
            "its locked-memory limit is {} KiB. Raise that with {MEMLOCK_REMEDY}",
            limit / 1024
        ),
        None => "it has no locked-memory limit, so the machine or the adapter is full".into(),
    };
    format!("{cause}. This process {pinned}needs {wanted}; {advice}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_explanation_has_the_numbers_and_blames_only_a_limit_that_exists() {
        let pinned = pinned_kib("VmLck:\t       4 kB\nVmPin:\t      48 kB\n");
        let limited = explain("refused", 1 << 20, pinned, Some(64 << 10));
        for part in ["48 KiB pinned", "1024 KiB more", "limit is 64 KiB", "ulimit -l"] {
            assert!(limited.contains(part), "{limited}");
        }
        assert!(!explain("refused", 0, pinned, None).contains("ulimit"));
    }
}
