//! Measures and restricts the running process.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Signal, set_parent_process_death_signal};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use super::{Failure, Outcome};

/// A field of `/proc/meminfo` or `/proc/self/status`, in bytes.
pub(crate) fn memory_field(file: &str, field: &str) -> Outcome<usize> {
    fs::read_to_string(file)?
        .lines()
        .find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1))
        .and_then(|kib| Some(kib.parse::<usize>().ok()? << 10))
        .ok_or_else(|| Failure::new(format!("{file} has no {field}")))
}

/// The bytes that malloc has handed out.
#[cfg(feature = "trials")]
pub(crate) fn heap_in_use() -> usize {
    // SAFETY: the call has no preconditions.
    let heap = unsafe { libc::mallinfo2() };
    heap.uordblks + heap.hblkhd
}

/// What the process holds that could leak.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Footprint {
    pub resident: usize,
    pub descriptors: usize,
    pub mappings: usize,
}

impl Footprint {
    pub fn measure() -> Outcome<Self> {
        // What malloc keeps of freed blocks is no leak.
        #[cfg(target_env = "gnu")]
        // SAFETY: the call has no preconditions.
        let _ = unsafe { libc::malloc_trim(0) };
        Ok(Self {
            resident: memory_field("/proc/self/status", "VmRSS")?,
            descriptors: fs::read_dir("/proc/self/fd")?.count(),
            mappings: fs::read_to_string("/proc/self/maps")?.lines().count(),
        })
    }

    /// Whether nothing has grown by more than a late connection or a pool's next slab would add,
    /// or the probes of some `peers` that were slow.
    pub fn is_flat_since(&self, earlier: &Self, spare_bytes: usize, peers: usize) -> bool {
        self.resident <= earlier.resident + spare_bytes
            && self.descriptors <= earlier.descriptors + 8 + 4 * peers
            && self.mappings <= earlier.mappings + 32 + 4 * peers
    }
}

/// Makes cross-memory attach fail with `EPERM`, as containers do, in this thread and in the
/// threads it starts.
pub(crate) fn forbid_cross_memory() -> Outcome {
    let calls = [libc::SYS_process_vm_readv, libc::SYS_process_vm_writev];
    let filter = SeccompFilter::new(
        calls.map(|call| (call, Vec::new())).into(),
        SeccompAction::Allow,
        SeccompAction::Errno(libc::EPERM as u32),
        std::env::consts::ARCH.try_into()?,
    )?;
    seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?;
    match can_read(own_probe()) {
        true => Err(Failure::new("the filter let process_vm_readv through")),
        false => Ok(()),
    }
}

/// A process's id and the address of one of its bytes.
type Probe = [usize; 2];

pub(crate) fn own_probe() -> Probe {
    static BYTE: u8 = 1;
    [std::process::id() as usize, (&raw const BYTE).addr()]
}

/// Whether cross-memory attach reads a probe's byte.
pub(crate) fn can_read([pid, address]: Probe) -> bool {
    let mut byte = 0_u8;
    let local = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    let remote = libc::iovec { iov_base: std::ptr::without_provenance_mut(address), iov_len: 1 };
    // SAFETY: the call writes only `byte`.
    unsafe { libc::process_vm_readv(pid as i32, &local, 1, &remote, 1, 0) == 1 }
}

/// Has the kernel kill the child when the thread that spawns it ends.
pub(crate) fn tie_to_parent(command: &mut Command) {
    let hook = || Ok(set_parent_process_death_signal(Some(Signal::KILL))?);
    // SAFETY: the hook makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(hook) };
}

/// Exits without running destructors, which could wait for threads that hang.
pub(crate) fn exit_now(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}
