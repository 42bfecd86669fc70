//! Another process on this host.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use foldhash::HashMap;

use crate::arena::{Block, Place};
use crate::door::{Address, visit};
use crate::mailbox::Presence;
use crate::segment::Segment;
use crate::slots::Sender;
use crate::spin::SpinLock;

/// How many mappings that nobody uses are kept, so that a new small window maps nothing.
const IDLE_MAPPINGS: usize = 16;

/// A process whose shared memory this one can map.
pub struct Neighbour {
    address: Address,
    pid: i32,
    file: Arc<OwnedFd>,
    presence: Arc<Presence>,
    mappings: SpinLock<Mappings>,
    cross_memory: AtomicBool,
}

#[derive(Default)]
struct Mappings {
    by_offset: HashMap<u64, Arc<Segment>>,
    kept_by_last_sweep: usize,
}

impl Neighbour {
    /// Visits the mailbox at `address`. Fails with `ConnectionRefused` if its process has gone.
    /// While it is stopped, `waiting` is told a few times a second for how long.
    pub fn visit(address: Address, mut waiting: impl FnMut(Duration)) -> io::Result<Self> {
        let welcome = visit(&address, 0, &[], &mut waiting)?;
        let file = Arc::new(welcome.file);
        let presence = Presence::new(Segment::map(&file, welcome.extent)?, welcome.doorbell)?;
        Ok(Self {
            address,
            pid: welcome.pid,
            file,
            presence: Arc::new(presence),
            mappings: SpinLock::default(),
            cross_memory: AtomicBool::new(true),
        })
    }

    /// The neighbour's presence.
    #[inline]
    pub fn presence(&self) -> &Arc<Presence> {
        &self.presence
    }

    /// Whether the process has ended, even if a child that it forked keeps its mailbox open.
    pub fn has_ended(&self) -> bool {
        self.address.is_closed()
    }

    /// Opens a ring to the neighbour. `capacity` is a power of two, and `waiting` is as for
    /// [`visit`](Self::visit).
    pub fn open_ring(
        &self,
        capacity: usize,
        introduction: &[u8],
        mut waiting: impl FnMut(Duration),
    ) -> io::Result<Sender> {
        let extent = visit(&self.address, capacity, introduction, &mut waiting)?.extent;
        Sender::new(Segment::map(&self.file, extent)?, capacity)
    }

    /// Maps the `len` bytes at `place`.
    pub fn map(&self, place: Place, len: usize) -> io::Result<Block> {
        let mut mappings = self.mappings.lock();
        let segment = match mappings.by_offset.get(&place.extent.offset) {
            Some(segment) => segment.clone(),
            None => {
                if mappings.by_offset.len() >= 2 * mappings.kept_by_last_sweep + IDLE_MAPPINGS {
                    mappings.by_offset.retain(|_, segment| Arc::strong_count(segment) > 1);
                    mappings.kept_by_last_sweep = mappings.by_offset.len();
                }
                let segment = Arc::new(Segment::map(&self.file, place.extent)?);
                mappings.by_offset.insert(place.extent.offset, segment.clone());
                segment
            }
        };
        let offset = place.offset as usize;
        segment.range(offset, len).ok_or(io::ErrorKind::InvalidData)?;
        Ok(Block { segment, offset })
    }

    /// False once the system has forbidden cross-memory attach.
    #[inline]
    pub fn allows_cross_memory(&self) -> bool {
        self.cross_memory.load(Ordering::Relaxed)
    }

    /// Copies to the neighbour's `address` by cross-memory attach. Returns whether all arrived.
    ///
    /// # Safety
    /// `local` is readable for `len` bytes, and the neighbour has exposed the range.
    pub unsafe fn write(&self, local: *const u8, address: usize, len: usize) -> bool {
        // SAFETY: the caller's obligations are passed on.
        unsafe { self.transfer(libc::process_vm_writev, local.cast_mut(), address, len) }
    }

    /// Copies from the neighbour's `address` by cross-memory attach. Returns whether all arrived.
    ///
    /// # Safety
    /// `local` is writable for `len` bytes.
    pub unsafe fn read(&self, local: *mut u8, address: usize, len: usize) -> bool {
        // SAFETY: the caller's obligations are passed on.
        unsafe { self.transfer(libc::process_vm_readv, local, address, len) }
    }

    /// # Safety
    /// As [`write`](Self::write) or [`read`](Self::read), whichever `call` does.
    unsafe fn transfer(&self, call: Transfer, local: *mut u8, address: usize, len: usize) -> bool {
        let mut done = 0;
        // One call moves at most 2 GiB.
        while done < len {
            let rest = |base: *mut u8| libc::iovec {
                iov_base: base.wrapping_add(done).cast(),
                iov_len: len - done,
            };
            let remote = std::ptr::without_provenance_mut(address);
            // SAFETY: the caller vouches for the local range, and the kernel checks the other.
            let moved = unsafe { call(self.pid, &rest(local), 1, &rest(remote), 1, 0) };
            if moved <= 0 {
                // A fault concerns this range alone, such as device memory.
                if io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT) {
                    self.cross_memory.store(false, Ordering::Relaxed);
                }
                return false;
            }
            done += moved as usize;
        }
        true
    }
}

type Transfer = unsafe extern "C" fn(
    libc::pid_t,
    *const libc::iovec,
    libc::c_ulong,
    *const libc::iovec,
    libc::c_ulong,
    libc::c_ulong,
) -> isize;
