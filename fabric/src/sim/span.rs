//! The caller's memory, as a device sees it.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::AtomicU64;

use rustix::io::Errno;
use rustix::mm::{Advice, MsyncFlags, madvise, msync};
use rustix::param::page_size;

/// What fills a buffer whose contents are not yet defined.
const POISON: u8 = 0xdb;

/// Bytes of this process that a device may touch. It touches them in no other way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    address: usize,
    len: usize,
}

impl Span {
    /// # Safety
    /// The bytes are valid whenever this span, or a part of it, is loaded or stored.
    pub unsafe fn new(base: *const u8, len: usize) -> Self {
        Self { address: base.expose_provenance(), len }
    }

    pub fn address(self) -> usize {
        self.address
    }

    pub fn len(self) -> usize {
        self.len
    }

    pub fn base(self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.address)
    }

    /// `None` unless all of it lies within this span.
    pub fn part(self, offset: usize, len: usize) -> Option<Self> {
        (offset.checked_add(len)? <= self.len).then(|| Self { address: self.address + offset, len })
    }

    pub fn contains(self, other: Self) -> bool {
        self.part(other.address.wrapping_sub(self.address), other.len).is_some()
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.address.max(other.address) < (self.address + self.len).min(other.address + other.len)
    }

    pub fn load(self) -> Vec<u8> {
        let mut bytes = vec![0; self.len];
        // SAFETY: the promise of `new`.
        unsafe { self.base().copy_to_nonoverlapping(bytes.as_mut_ptr(), self.len) };
        bytes
    }

    /// Stores `bytes` at the start.
    pub fn store(self, bytes: &[u8]) {
        assert!(bytes.len() <= self.len);
        // SAFETY: the promise of `new`.
        unsafe { self.base().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    }

    pub fn poison(self) {
        // SAFETY: the promise of `new`.
        unsafe { self.base().write_bytes(POISON, self.len) };
    }

    pub fn word(&self) -> &AtomicU64 {
        assert!(self.len == 8 && self.address.is_multiple_of(8));
        // SAFETY: the promise of `new`, and the check above.
        unsafe { AtomicU64::from_ptr(self.base().cast()) }
    }

    /// The size of the whole pages that it touches.
    pub fn page_bytes(self) -> usize {
        (self.address % page_size() + self.len).next_multiple_of(page_size())
    }

    fn first_page(self) -> *mut c_void {
        self.base().wrapping_sub(self.address % page_size()).cast()
    }

    pub fn is_mapped(self) -> bool {
        // SAFETY: an asynchronous sync only looks the range up.
        unsafe {
            msync(self.first_page(), self.page_bytes(), MsyncFlags::ASYNC) != Err(Errno::NOMEM)
        }
    }

    /// Faults the first page in, as pinning would. Kernels before 5.14 know neither advice.
    pub fn is_read_only(self) -> bool {
        // SAFETY: populating changes no contents.
        let populates = |advice| unsafe { madvise(self.first_page(), 1, advice).is_ok() };
        !populates(Advice::LinuxPopulateWrite) && populates(Advice::LinuxPopulateRead)
    }
}
