//! Registered memory: keys, rights, bounds and pinning.

use std::collections::BTreeMap;

use rustix::io::Errno;
use rustix::mm::{Advice, MsyncFlags, madvise, msync};
use rustix::param::page_size;

use super::bus::Span;
use super::site::{Site, StationId};

/// What a region allows, as a set of the constants below.
pub type Rights = u8;
pub const LOCAL_READ: Rights = 1;
pub const LOCAL_WRITE: Rights = 2;
pub const REMOTE_READ: Rights = 4;
pub const REMOTE_WRITE: Rights = 8;

#[derive(Clone, Copy)]
pub struct Region {
    pub span: Span,
    pub rights: Rights,
    /// The address by which peers name the first byte.
    pub start: u64,
    /// Whether it counts against the locked-memory limit.
    pub pinned: bool,
}

/// One station's regions, by key.
#[derive(Default)]
pub struct Regions {
    live: BTreeMap<u64, Region>,
    closed: Vec<u64>,
    pinned: usize,
}

impl Regions {
    pub fn get_mut(&mut self, key: u64) -> Option<&mut Region> {
        self.live.get_mut(&key)
    }

    fn granting(&self, key: u64, rights: Rights) -> Result<&Region, String> {
        match self.live.get(&key) {
            Some(region) if region.rights & rights == rights => Ok(region),
            Some(_) => Err(format!("region {key:#x} lacks the rights {rights:#06b}")),
            None => Err(format!("no region has the key {key:#x}")),
        }
    }

    /// Checks a local buffer against the region that its descriptor names.
    pub fn local(&self, key: u64, buffer: Span, rights: Rights) -> Result<(), String> {
        let span = self.granting(key, rights)?.span;
        span.contains(buffer)
            .then_some(())
            .ok_or_else(|| format!("{buffer:x?} is not in {span:x?}"))
    }

    /// The bytes that a peer names.
    pub fn remote(&self, key: u64, at: u64, len: usize, rights: Rights) -> Result<Span, String> {
        let Region { span, start, .. } = self.granting(key, rights)?;
        span.part(at.wrapping_sub(*start) as usize, len).ok_or_else(|| {
            format!("{len} bytes at {at:#x} are not among the {} at {start:#x}", span.len())
        })
    }
}

impl Site {
    /// Registers a region under `key`, or else under one of 32 bits, often one just closed.
    pub fn register(
        &mut self,
        station: StationId,
        region: Region,
        key: Option<u64>,
    ) -> Result<u64, Errno> {
        let writable = region.rights & (LOCAL_WRITE | REMOTE_WRITE) != 0;
        if region.span.len() == 0 {
            return Err(Errno::INVAL);
        } else if !is_mapped(region.span) || (writable && is_read_only(region.span)) {
            return Err(Errno::FAULT);
        }
        let (dice, owner) = (&mut self.dice, &mut self.stations[station]);
        let regions = &mut owner.regions;
        if regions.pinned + region.pinned_bytes() > self.pinning_limit {
            return Err(Errno::NOMEM);
        }
        let key =
            key.or_else(|| regions.closed.pop().filter(|_| dice.bool())).unwrap_or_else(|| {
                let mut keys = std::iter::repeat_with(|| dice.u32(1..).into());
                keys.find(|key| !regions.live.contains_key(key)).expect("the keys never end")
            });
        if regions.live.contains_key(&key) {
            self.violation(station, format_args!("the key {key:#x} is in use already"));
            return Err(Errno::NOKEY);
        }
        regions.live.insert(key, region);
        regions.pinned += region.pinned_bytes();
        owner.counts.registrations += 1;
        owner.counts.registered_bytes += region.span.len() as u64;
        Ok(key)
    }

    /// Closes a region, once the writes that were acknowledged have landed in it.
    pub fn deregister(&mut self, station: StationId, key: u64) {
        let owner = &mut self[station];
        let region = owner.regions.live.remove(&key).expect("only open regions are closed");
        owner.regions.closed = vec![key];
        owner.regions.pinned -= region.pinned_bytes();
        owner.counts.registered_bytes -= region.span.len() as u64;
        if is_mapped(region.span) {
            owner.bus.end_atomic();
            owner.bus.land(|_, place| place.overlaps(region.span));
        } else {
            // An adapter would have gone on using the old pages.
            self.violation(
                station,
                format_args!("{:x?} was unmapped while registered", region.span),
            );
        }
    }
}

impl Region {
    /// Whole pages count, however many other regions share them.
    fn pinned_bytes(&self) -> usize {
        if self.pinned { pages(self.span).1 } else { 0 }
    }
}

fn pages(span: Span) -> (*mut std::ffi::c_void, usize) {
    let slack = span.address() % page_size();
    (span.base().wrapping_sub(slack).cast(), (slack + span.len()).next_multiple_of(page_size()))
}

fn is_mapped(span: Span) -> bool {
    let (base, len) = pages(span);
    // SAFETY: an asynchronous sync only looks the range up.
    unsafe { msync(base, len, MsyncFlags::ASYNC) != Err(Errno::NOMEM) }
}

/// Faults the first page in, as pinning would. Kernels before 5.14 know neither advice.
fn is_read_only(span: Span) -> bool {
    // SAFETY: populating changes no contents.
    let populates = |advice| unsafe { madvise(pages(span).0, 1, advice).is_ok() };
    !populates(Advice::LinuxPopulateWrite) && populates(Advice::LinuxPopulateRead)
}
