//! Registered memory: keys, rights, bounds and pinning.

use std::collections::BTreeMap;

use rustix::io::Errno;

use super::dice::Dice;
use super::span::Span;

/// What a region allows, as a set of the constants below.
pub type Rights = u8;
pub const LOCAL_READ: Rights = 1;
pub const LOCAL_WRITE: Rights = 2;
pub const REMOTE_READ: Rights = 4;
pub const REMOTE_WRITE: Rights = 8;
/// Only verbs tell this apart from reading and writing.
pub const REMOTE_ATOMIC: Rights = 16;

/// Translates a library's `access` flags. Each row gives a right, and the flags that it takes.
pub fn rights(access: u64, table: [(u64, Rights); 4]) -> Rights {
    let granted = table.into_iter().filter(|&(flags, _)| access & flags == flags);
    granted.fold(0, |all, (_, right)| all | right)
}

#[derive(Clone, Copy)]
pub struct Region {
    pub span: Span,
    pub rights: Rights,
    /// The address by which peers name the first byte.
    pub start: u64,
    /// Whether it counts against the locked-memory limit.
    pub pinned: bool,
}

impl Region {
    /// Whole pages count, however many other regions share them.
    fn pinned_bytes(&self) -> usize {
        if self.pinned { self.span.page_bytes() } else { 0 }
    }
}

/// One station's regions, by key.
#[derive(Default)]
pub struct Regions {
    live: BTreeMap<u64, Region>,
    last_closed: Option<u64>,
    pinned_bytes: usize,
}

impl Regions {
    /// Adds a region under `key`, or else under one of 32 bits, often the one just closed.
    pub fn insert(
        &mut self,
        dice: &mut Dice,
        region: Region,
        key: Option<u64>,
        pinning_limit: usize,
    ) -> Result<u64, Errno> {
        let writable = region.rights & (LOCAL_WRITE | REMOTE_WRITE) != 0;
        if region.span.len() == 0 {
            return Err(Errno::INVAL);
        } else if !region.span.is_mapped() || (writable && region.span.is_read_only()) {
            return Err(Errno::FAULT);
        } else if self.pinned_bytes + region.pinned_bytes() > pinning_limit {
            return Err(Errno::NOMEM);
        }
        let key = key.or_else(|| self.last_closed.take().filter(|_| dice.bool()));
        let key = key.unwrap_or_else(|| {
            let mut keys = std::iter::repeat_with(|| dice.u32(1..).into());
            keys.find(|key| !self.live.contains_key(key)).expect("the keys never end")
        });
        if self.live.contains_key(&key) {
            return Err(Errno::NOKEY);
        }
        self.live.insert(key, region);
        self.pinned_bytes += region.pinned_bytes();
        Ok(key)
    }

    pub fn remove(&mut self, key: u64) -> Region {
        let region = self.live.remove(&key).expect("only open regions are closed");
        self.last_closed = Some(key);
        self.pinned_bytes -= region.pinned_bytes();
        region
    }

    pub fn set_rights(&mut self, key: u64, rights: Rights) {
        self.live.get_mut(&key).expect("the region is open").rights = rights;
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
